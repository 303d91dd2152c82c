"""Gathers what the renderer's tables hold against one object."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from phasegate_operator.render.identity import claims_problems
from phasegate_operator.render.interface import ObjectKey, Problem, Status
from phasegate_operator.render.policies import Resolved
from phasegate_operator.render.routes import DerivedPolicy
from phasegate_operator.render.tables import Tables
from phasegate_operator.render.targets import Target


def status_of(tables: Tables, key: ObjectKey) -> Status | None:
    """None for an object that is gone or not ours, and for plain data with no problem."""
    found: list[Problem | None] = [p for problems in tables.problems.to(key) for p in problems]
    for policy_key, policy in tables.derived.get(key, {}).items():
        placing = [p for problems in tables.problems.to(policy_key) for p in problems]
        found += derived_problems(tables, policy, tables.catalogue.in_force[policy_key], placing)
    if routes := tables.served.get(key):
        found += routes.problems
        found += (tables.certificates.problem(*use) for use in routes.secrets())
        found += (tables.backends.problem(route.field, port) for route, port in routes.backends())
        applied = key not in tables.waits
        status = Status(uid=routes.uid, generation=routes.generation, applied=applied)
    elif key.is_policy:
        if key not in tables.keys[key.kind]:
            return None
        found += policy_problems(
            tables,
            tables.catalogue.in_force[key],
            lambda target: (key, target.index) in tables.hits,
        )
        found += claims_problems(each for seen in tables.sightings.to(key) for each in seen)
        status = tables.catalogue.status(key)
    else:
        if key == tables.default_certificate:
            found.append(tables.certificates.problem("default certificate", key))
        if key == tables.settings.nginx.config_map:
            found += tables.nginx.problems
        status = tables.shelf.status(key)
        found += status.problems
        if not any(found):
            return None
    return with_problems(status, found)


def derived_problems(
    tables: Tables, policy: DerivedPolicy, resolved: Resolved, placing: Iterable[Problem]
) -> Iterator[Problem]:
    found = (*placing, *policy_problems(tables, resolved, lambda _: True))
    return map(policy.blamed, filter(None, found))


def policy_problems(
    tables: Tables, resolved: Resolved, is_hit: Callable[[Target], bool]
) -> Iterator[Problem | None]:
    yield from resolved.problems
    yield from (tables.backends.problem(*use) for use in resolved.backends)
    binding = resolved.binding
    for target in binding.targets:
        if target.kind == "IngressClass":
            if not binding.platform or not target.name or tables.classes.serves(target.name):
                continue
            message = f"IngressClass {target.name} is not served"
        elif is_hit(target):
            continue
        elif target.name:
            ingress = ObjectKey("Ingress", binding.key.namespace, target.name)
            message = f"{ingress} was not found, or is not served"
        else:
            message = "selects no Ingress that is served"
        yield Problem("warning", "TargetNotFound", target.field, message)


def with_problems(status: Status, problems: Iterable[Problem | None]) -> Status:
    return replace(status, problems=tuple(sorted(set(filter(None, problems)))))
