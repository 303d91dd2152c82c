"""What one Ingress's annotations do to the other Ingresses of its host."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from phasegate_core.patterns import location_pattern
from phasegate_operator.render.interface import ObjectKey, Problem
from phasegate_operator.render.placement import Part, Placed
from phasegate_operator.render.routes import Looseness

Report = Callable[[Part, Problem], None]
Winner = tuple[Part, Placed]
Slot = tuple[str, str, bool]

_PATTERN_MARKS = re.compile(r"[*(\[|^]")
_NOT_PLAIN = re.compile(r"[^\w/.~-]")


def slot_of(placed: Placed) -> Slot:
    """Two locations with the same slot are in conflict."""
    return placed.location.path, placed.location.match, placed.fallback


def without_needless_stand_ins(parts: list[Part]) -> list[Part]:
    """An alias or a `www` twin gives way to rules."""
    ruled = (each for part in parts if not part.stands_in for each in part.placed)
    if all(each.fallback or each.location.acme_challenge for each in ruled):
        return parts
    return [
        replace(
            part,
            placed=(),
            alias_of=None,
            tls=tuple(o for o in part.tls if o.looseness < Looseness.BORROWED),
        )
        if part.stands_in
        else part
        for part in parts
    ]


class Patterns:
    """One pattern makes patterns of all the paths that its namespace has on the host."""

    def __init__(self, parts: list[Part], report: Report) -> None:
        self._report = report
        self.namespaces = {
            part.source.namespace
            for part in parts
            if any(placed.route.match == "regex" for placed in part.placed)
        }

    def as_matched(self, part: Part, placed: Placed) -> Placed:
        route, location = placed.route, placed.location
        if not route.written or location.acme_challenge:
            return placed
        field = f"{route.field}.path"
        if part.source.namespace not in self.namespaces:
            if route.open_ended and _PATTERN_MARKS.search(route.written):
                message = "looks like a pattern, but is matched as a literal prefix"
                self._report(part, Problem("warning", "Unsupported", field, message))
            return placed
        path, closed = route.written, location.closed
        is_literal = route.match != "regex" and not (route.open_ended or part.canary)
        if is_literal and _NOT_PLAIN.search(path):  # or `/c++` would slip from under its guard
            path = re.escape(route.path)
        try:
            location_pattern(path)
        except ValueError as error:
            self._report(part, Problem("error", "Invalid", field, str(error)))
            # A guard must still cover all that the pattern might have meant.
            stem = re.split(r"[^\w/~-]", path)[0] if placed.guarding or closed else path
            path = re.escape(stem[:1000])
            closed = closed or f"{part.source} cannot be applied at {field}"
        return replace(placed, location=replace(location, path=path, match="regex", closed=closed))


def attach_canary(
    canary: Part, placed: Placed, slots: dict[Slot, Winner], taken: dict[Slot, ObjectKey]
) -> Problem | None:
    """Add the canary's policies to the location that it takes a share of, or say why not."""
    slot = slot_of(placed)
    part, main = slots.get(slot, (None, None))
    if not part or not main or part.source.namespace != canary.source.namespace:
        why = "no other Ingress of its namespace has this host, path and path type"
    elif slot in taken:
        why = f"{taken[slot]} is already the canary here"
    elif placed.location.closed or placed.fallback:
        why = placed.location.closed or "a default backend cannot be a canary"
    elif canary.guards - part.guards or placed.written_guards - main.written_guards:
        why = f"it has a guard that {part.source} lacks, and only that one's apply"
    else:
        at, taken[slot] = main.location, canary.source
        at = replace(at, policies=at.policies + placed.derived, content=at.content + placed.derived)
        slots[slot] = part, replace(main, location=at)
        return None
    message = f"this canary gets no requests: {why}"
    return Problem("warning", "Conflict", placed.route.field, message)


def under_host_wide(owner: str, parts: list[Part], winners: list[Winner]) -> list[Winner]:
    """The owner's host-wide policies cover the whole host, and a guest's its own paths."""
    oldest: dict[str, dict[str, str]] = {}
    closures: dict[str, str] = {}
    specs = {key: spec for part in parts for key, spec in part.host_wide.items()}
    for part in parts:
        for key in part.host_wide:
            oldest.setdefault(part.source.namespace, {}).setdefault(key.rpartition(":")[2], key)
        if part.host_closed:
            closures.setdefault(part.source.namespace, part.host_closed)
    if not (oldest or closures):
        return winners

    def covered(part: Part, placed: Placed) -> Placed:
        at, namespaces = placed.location, dict.fromkeys((owner, part.source.namespace))
        if at.acme_challenge:
            return placed
        keys = (key for each in namespaces for key in oldest.get(each, {}).values())
        added = [key for key in keys if specs[key] not in part.host_wide.values()]
        closed = at.closed or next(filter(None, map(closures.get, namespaces)), None)
        return replace(placed, location=replace(at, policies=(*added, *at.policies), closed=closed))

    return [(part, covered(part, placed)) for part, placed in winners]
