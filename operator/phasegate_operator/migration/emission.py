"""GatewayPolicies that take the place of annotations.

They are the specs that the renderer itself derives. Each Ingress is then rendered both ways, and
its policies are withheld unless every location of its hosts comes out the same.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from phasegate_core.snapshot import Host, Location, Update
from phasegate_core.spec.fields import PHASES
from phasegate_operator.migration.estate import Estate, Objects, Outcome
from phasegate_operator.migration.shares import as_policy, needed_shares, share_policy
from phasegate_operator.render import Manifest, ObjectKey
from phasegate_operator.render.ingress import read_ingress
from phasegate_operator.render.nginx.paths import has_patterns
from phasegate_operator.render.nginx.row import PREFIX
from phasegate_operator.render.nginx.table import ROWS
from phasegate_operator.render.routes import RouteSet

_MAX_NAME = 253
_REGEX = f"{PREFIX}use-regex"
_ENTANGLED = (
    "they work together with another Ingress's, or with the controller's ConfigMap, in a way "
    "that a policy would change"
)


class _WithheldError(Exception):
    pass


class Conversion(Struct, frozen=True):
    policies: dict[ObjectKey, Manifest]
    ingress: Manifest
    """Without the annotations that the policies replace."""
    removed: list[str]
    added: dict[str, str]


class Emission(Struct, frozen=True):
    grants: dict[ObjectKey, Manifest]
    conversions: dict[ObjectKey, Conversion]
    withheld: dict[ObjectKey, str]
    """The Ingresses that must keep their annotations, and why."""


def emit(estate: Estate) -> Emission:
    shares = [
        share
        for route_sets in estate.classes.values()
        for share in needed_shares(estate, route_sets.values(), estate.render(route_sets))
    ]
    emission = Emission(share_policy(estate, shares), {}, {})
    for route_sets in estate.classes.values():
        _emit_class(estate, route_sets, emission)
    return emission


def changes_of(conversions: Mapping[ObjectKey, Conversion]) -> Objects:
    changes = {key: conversion.ingress for key, conversion in conversions.items()}
    return changes | {k: p for each in conversions.values() for k, p in each.policies.items()}


def _emit_class(estate: Estate, route_sets: dict[ObjectKey, RouteSet], emission: Emission) -> None:
    before = estate.render(route_sets, emission.grants)
    conversions: dict[ObjectKey, Conversion] = {}
    for key, routes in route_sets.items():
        try:
            if conversion := _convert(estate, routes, before):
                conversions[key] = conversion
        except _WithheldError as error:
            emission.withheld[key] = str(error)
    while conversions:
        after = estate.render(route_sets, {**emission.grants, **changes_of(conversions)})
        changed = _changed_hosts(before, after)
        if not changed:
            break
        suspects = [key for key in conversions if not changed.isdisjoint(route_sets[key].hosts)]
        for key in suspects or list(conversions):
            del conversions[key]
            emission.withheld[key] = _ENTANGLED
    emission.conversions.update(conversions)


def _convert(estate: Estate, routes: RouteSet, before: Outcome) -> Conversion | None:
    translation = estate.translate(routes)
    errors = [
        each.field for each in before.problems.get(routes.key, ()) if each.severity == "error"
    ]
    if faults := errors + [each.name for each in translation.findings if each.closes]:
        raise _WithheldError(f"it needs attention first, at {faults[0]}")
    names = (name.removeprefix(PREFIX) for name in routes.annotations if name.startswith(PREFIX))
    removed = [PREFIX + name for name in names if name in ROWS and not ROWS[name].routing]
    if not removed or translation.routes.canary:
        return None
    # How a rule's path is matched is not for a policy to say.
    is_regex_implied = has_patterns(translation.routes) and routes.annotations.get(_REGEX) != "true"
    added = {_REGEX: "true"} if is_regex_implied else {}
    annotations = {name: value for name, value in routes.annotations.items() if name not in removed}
    manifest = estate.objects[routes.key]
    ingress = {**manifest, "metadata": {**manifest["metadata"], "annotations": annotations | added}}
    still_derived = estate.translate(read_ingress(routes.key, ingress)).routes.derived
    policies = {}
    for derived in translation.routes.derived:
        if all(derived.spec != other.spec for other in still_derived):
            name = f"{routes.key.name[: _MAX_NAME - 20]}-{derived.suffix}"
            key = ObjectKey("GatewayPolicy", routes.key.namespace, name)
            if key in estate.objects and estate.objects[key].get("spec") != derived.spec:
                raise _WithheldError(f"{key} exists already, and differs")
            policies[key] = as_policy(key, derived.spec)
    # A guard from the ConfigMap, such as global-auth-url, would remain beside the policy's own.
    # Rendering would not show that where a Secret is not at hand.
    if policies and any("access" in each.spec for each in still_derived if not each.host_wide):
        raise _WithheldError(_ENTANGLED)
    return Conversion(policies, ingress, removed, added) if policies else None


def _changed_hosts(before: Outcome, after: Outcome) -> set[str]:
    return {
        name
        for name in before.update.hosts.keys() | after.update.hosts.keys()
        if _behaviour(before.update, name) != _behaviour(after.update, name)
    }


def _behaviour(update: Update, name: str) -> object:
    """All that a host does, without the names of the policies that make it so."""
    host = update.hosts.get(name) or Host()
    locations = [_location(update, each) for each in (*host.locations, host.fallback) if each]
    if host.locations and all(each.closed for each in host.locations):  # for want of a Secret
        return locations
    return replace(host, locations=(), fallback=None), locations


def _location(update: Update, location: Location) -> object:
    def steps(keys: Iterable[str], phase: str) -> list[dict[str, Any]]:
        policies = filter(None, map(update.policies.get, keys))
        return [step.spec for policy in policies for step in policy.steps if step.phase == phase]

    if location.closed:
        return location.path, location.match, location.source
    content: dict[str, Any] = {}
    for step in steps(location.content, "content"):
        content |= step.get("proxy") or step
    bare = replace(location, policies=(), content=())
    return bare, content, [steps(location.policies, p) for p in PHASES if p != "content"]
