"""Finds steps that read `claims` where no earlier step can have set them.

Such a step runs without complaint: a limit, for one, then counts every caller together. Each policy
is summed up alone, and the summaries are then followed through each location in running order.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

from phasegate_core.expressions import use_of_claims
from phasegate_core.snapshot import Location
from phasegate_core.spec.access import Denylist
from phasegate_core.spec.limits import Limit
from phasegate_core.spec.policy import PolicySpec, Step
from phasegate_operator.render.interface import ObjectKey, Problem

_AUTHENTICATING = frozenset(("jwt", "apiKey", "basicAuth", "signature", "externalAuth"))
_ONE_COUNTER = ", so all requests share one counter"


class Reader(NamedTuple):
    """An expression that reads `claims` before its own policy has set any."""

    field: str
    step: str
    effect: str
    in_rewrite: bool
    everywhere: bool
    """If not, it may be meant for only some of its policy's locations."""


class ClaimsUse(Struct, frozen=True):
    platform: bool
    sets: bool
    readers: tuple[Reader, ...]


class Sighting(NamedTuple):
    """A reader on one location."""

    reader: Reader
    location: str
    has_claims: bool


def claims_use(spec: PolicySpec, platform: bool) -> ClaimsUse | None:
    """None for a policy that neither sets `claims` nor depends on another to do so."""
    first_setter = next((n for n, step in enumerate(spec.access) if _may_set(step)), None)
    authenticates = any(map(_authenticates, spec.access))
    readers = [
        reader
        for phase, steps in (("rewrite", spec.rewrite), ("access", spec.access[:first_setter]))
        for index, step in enumerate(steps)
        for reader in _readers(step, f"spec.{phase}[{index}]", spec.when, authenticates)
    ]
    if first_setter is None and not readers:
        return None
    return ClaimsUse(platform, first_setter is not None, tuple(readers))


def sightings(
    host: str, locations: Iterable[Location], uses: Mapping[str, tuple[ObjectKey, ClaimsUse]]
) -> dict[ObjectKey, list[Sighting]]:
    """By policy. `uses` is by the keys in `Location.policies`."""
    found: dict[ObjectKey, list[Sighting]] = {}
    for location in locations:
        if location.closed or location.redirect:
            continue
        policies = [uses[key] for key in location.policies if key in uses]
        set_by_platform = is_set = False
        for key, use in sorted(policies, key=lambda pair: not pair[1].platform):
            for reader in use.readers:
                # A tenant's rewrite steps follow the platform's access steps, and no others.
                has_claims = set_by_platform and not use.platform if reader.in_rewrite else is_set
                sighting = Sighting(reader, f"{host}{location.path}", has_claims)
                found.setdefault(key, []).append(sighting)
            is_set |= use.sets
            set_by_platform |= use.sets and use.platform
    return found


def claims_problems(found: Iterable[Sighting]) -> Iterator[Problem]:
    """One warning for each reader, however many locations it has."""
    lacking: dict[Reader, str] = {}
    supplied: set[Reader] = set()
    for reader, location, has_claims in found:
        if has_claims:
            supplied.add(reader)
        else:
            lacking[reader] = min(location, lacking.get(reader, location))
    for reader, location in lacking.items():
        if reader.everywhere or reader not in supplied:
            message = (
                f"{reader.step} reads `claims`, which no earlier step sets on {location}"
                f"{reader.effect}; put an authentication step before it"
            )
            yield Problem("warning", "NoClaims", reader.field, message)


def _authenticates(step: Step) -> bool:
    kind = step.kind
    return any(map(_authenticates, step.settings)) if kind == "anyOf" else kind in _AUTHENTICATING


def _may_set(step: Step) -> bool:
    return step.kind == "script" or _authenticates(step)


def _readers(step: Step, path: str, gate: str | None, is_misplaced: bool) -> Iterator[Reader]:
    """A step that provides for absent claims counts only if it `is_misplaced`: they come later."""
    is_wary = any(use_of_claims(when) == "tests" for when in (step.when, gate) if when)
    for field, source in _expressions(step):
        use = use_of_claims(source)
        if use and (is_misplaced or (use == "needs" and not is_wary)):
            is_key = isinstance(step.settings, Limit) and field.endswith(".key")
            yield Reader(
                field=f"{path}.{field}",
                step=f"step {step.name!r}" if step.name else f"this {step.kind} step",
                effect=_ONE_COUNTER if is_key and use == "needs" and not is_wary else "",
                in_rewrite=path.startswith("spec.rewrite"),
                everywhere=use == "needs" and not (gate or _is_optional(step)),
            )


def _is_optional(step: Step) -> bool:
    """Whether it has a sensible outcome on a location without claims."""
    lets_pass = isinstance(step.settings, Denylist) and step.settings.if_missing == "allow"
    return bool(step.when) or step.kind in ("set", "anyOf") or lets_pass


def _expressions(step: Step) -> Iterator[tuple[str, str]]:
    """Those that a guard's verdict can rest on, each with its field."""
    kind, settings = step.kind, step.settings
    if kind == "set":
        yield from ((f"set.{name}", source) for name, source in settings.items())
    if step.when and (step.is_guard or kind == "set"):
        yield "when", step.when
    if kind == "require":
        yield "require", settings
    elif kind == "anyOf":
        for index, alternative in enumerate(settings):
            for field, source in _expressions(alternative):
                yield f"anyOf[{index}].{field}", source
    elif isinstance(settings, Limit | Denylist):
        for field in ("key", "requests", "cost"):
            if isinstance(written := getattr(settings, field, None), str):
                yield f"{kind}.{field}", written
