"""Finds rewrites that take a request to a path which a sibling location guards.

A rewrite does not route again, so such a request passes none of the sibling's guards. Each
finding is an actual request, tried with the proxy's own router and `path` steps.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from phasegate_core.paths import BadPathError, read_path
from phasegate_core.patterns import GaveUpError
from phasegate_core.snapshot import Host, Location, Policy
from phasegate_core.spec.limits import Limit
from phasegate_core.spec.policy import STEP_TYPES
from phasegate_core.spec.rewrite import PathRewrite
from phasegate_proxy.explain.samples import samples
from phasegate_proxy.pipeline import Pipeline
from phasegate_proxy.request import Request
from phasegate_proxy.router import Route, Router
from phasegate_proxy.steps import path as path_step
from phasegate_proxy.steps.context import Action
from phasegate_proxy.telemetry.traffic import Tally

_MARK = "zqzq"
"""Stands for the part of a path that the client chooses, to see where a rewrite puts it."""
_MAX_TRIES = 100
"""For each location. A rewrite that can reach any path reaches the first one tried."""
_NO_CONTEXT: Any = None


class Detour(Struct, frozen=True):
    host: str
    location: Location
    sibling: Location
    asked: str
    reached: str
    skipped: list[str]
    """The sibling's guards that the request does not pass."""

    def __str__(self) -> str:
        return (
            f"{self.host}{self.asked} is rewritten to {self.reached}, which location "
            f"{self.sibling.path} of {self.sibling.source} guards, without passing its "
            f"{' or '.join(self.skipped)}; add the guard here, or narrow the rewrite"
        )


class _Steps(Struct):
    rewrites: list[PathRewrite] = []
    guards: dict[bytes, str] = {}
    """Their names, by what they check: two policies may hold the same guard."""
    answers: bool = False


def find_detours(hosts: Mapping[str, Host], policies: Mapping[str, Policy]) -> Iterator[Detour]:
    """At most one for each location."""
    steps_of = cache(lambda key: _read(policies[key]) if key in policies else _Steps())
    no_steps, tally = Pipeline(()), Tally("", "")
    router = Router(hosts, lambda _, host, at: Route(host, at, no_steps, None, tally))
    for name, host in hosts.items():
        by_backend = defaultdict(list)
        for at in (*host.locations, host.fallback):
            if at and at.backend and not (at.closed or at.redirect):
                place = _Place(
                    name.replace("*", "any"), at, list(map(steps_of, at.policies)), router
                )
                by_backend[at.backend].append(place)
        for places in by_backend.values():
            if len({frozenset(place.guards) for place in places}) > 1:
                yield from _among(name, [place for place in places if not place.answers])


def _read(policy: Policy) -> _Steps:
    found = _Steps()
    for entry in policy.steps:
        step = msgspec.convert(entry.spec, STEP_TYPES[entry.phase])
        if step.kind == "path" and not step.settings.redirect:
            found.rewrites.append(step.settings)
        elif step.is_guard:
            # A location with a limit of its own is meant to have that one.
            is_limit = isinstance(step.settings, Limit)
            checked = "limit" if is_limit else (step.when, step.kind, step.settings)
            found.guards[msgspec.json.encode(checked)] = step.name or step.kind
        elif step.kind in ("respond", "redirect") and not (step.when or policy.when):
            found.answers = True
    return found


class _Place:
    """A location, as a map from the paths that clients ask for to those that its backend sees."""

    def __init__(self, host: str, location: Location, steps: list[_Steps], router: Router) -> None:
        self.location = location
        self.rewrites = [rewrite for each in steps for rewrite in each.rewrites]
        self.guards = {check: name for each in steps for check, name in each.guards.items()}
        self.answers = any(each.answers for each in steps)
        self._host, self._router = host, router

    @cached_property
    def _actions(self) -> list[Action]:
        return [path_step.build(rewrite, _NO_CONTEXT) for rewrite in self.rewrites]

    def rewritten(self, asked: str) -> str | None:
        with suppress(BadPathError, GaveUpError):
            path = read_path(asked.encode())
            request = Request(b"GET", self._host, path, path, b"", b"", b"", "", "", b"", 0)
            if not any(action(request) for action in self._actions):
                return request.path.text
        return None

    def takes(self, asked: str) -> bool:
        return asked[:1] == "/" and self._router.find(self._host, asked).location is self.location

    @cached_property
    def probes(self) -> dict[str, str]:
        """Typical requests, some with the mark in them, and what each becomes."""
        at = self.location
        stems = list(samples(at.path, _MARK)) if at.match == "regex" else [at.path]
        for rewrite in self.rewrites:
            stems += samples(rewrite.regex, _MARK) if rewrite.regex else [rewrite.prefix or ""]
        stems += [at.path.rstrip("/") + stem for stem in stems[1:]]
        asked = (each for stem in stems for each in (stem, f"{stem.rstrip('/')}/{_MARK}"))
        pairs = ((each, self.rewritten(each)) for each in dict.fromkeys(asked) if self.takes(each))
        return {each: reached for each, reached in pairs if reached}

    def way_to(self, reached: str) -> str | None:
        """A request to this location that its backend sees as `reached`."""
        for asked, result in self.probes.items():
            head, mark, tail = result.partition(_MARK)
            if not reached.startswith(head):
                continue
            if mark:
                asked = asked.replace(_MARK, reached.removeprefix(head).removesuffix(tail))
            if self.takes(asked) and self.rewritten(asked) == reached:
                return asked
        return None


def _among(host: str, places: list[_Place]) -> Iterator[Detour]:
    owners: dict[str, dict[tuple[_Place, str], None]] = defaultdict(dict)
    for place in places:
        for reached in place.probes.values() if place.guards else ():
            owners[reached.partition(_MARK)[0]][place, reached.replace(_MARK, "x")] = None
    heads = sorted(owners)

    def overlaps(place: _Place) -> Iterator[tuple[_Place, str]]:
        """Siblings, each with a path that both it and `place` may lead to."""
        for result in dict.fromkeys(place.probes.values()):
            head, mark, _ = result.partition(_MARK)
            if mark:
                for inner in heads[
                    bisect_left(heads, head) : bisect_left(heads, f"{head}\U0010ffff")
                ]:
                    yield from owners[inner]
            for length in range(len(head), 0, -1):
                for sibling, _ in owners.get(head[:length], ()):
                    yield sibling, result.replace(_MARK, "x")

    def detours(place: _Place) -> Iterator[Detour]:
        stricter = (pair for pair in overlaps(place) if pair[0].guards.keys() - place.guards.keys())
        for sibling, reached in islice(stricter, _MAX_TRIES):
            asked = place.way_to(reached)
            if asked is None or asked == reached:
                continue
            # If the sibling would rewrite it alike, this location is an exception made on purpose.
            if sibling.rewritten(asked) != reached and sibling.way_to(reached):
                skipped = [n for check, n in sibling.guards.items() if check not in place.guards]
                yield Detour(host, place.location, sibling.location, asked, reached, skipped)

    for place in places:
        if place.rewrites:
            yield from islice(detours(place), 1)
