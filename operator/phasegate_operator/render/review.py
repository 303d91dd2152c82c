"""The verdict that an object would get if it were applied now. Nothing is changed."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from phasegate_core.snapshot import Update
from phasegate_operator.render.catalogue import match_keys_of_binding
from phasegate_operator.render.certificates import check_certificate
from phasegate_operator.render.ingress import read_ingress
from phasegate_operator.render.interface import Manifest, ObjectKey, Problem, Rendered, Status
from phasegate_operator.render.objects import Data, read_data, read_envelope
from phasegate_operator.render.policies import Resolved, Revision
from phasegate_operator.render.routes import DERIVED, RouteSet
from phasegate_operator.render.statuses import derived_problems, policy_problems, with_problems
from phasegate_operator.render.tables import Tables, matches_of


def review(
    tables: Tables, key: ObjectKey, manifest: Manifest, fetched: Mapping[ObjectKey, Manifest | None]
) -> Rendered:
    found = {k: read_data(k.kind, each, []) for k, each in fetched.items() if each is not None}
    data = ChainMap(found, tables.data)
    if key.is_policy:
        outside: list[Problem] = []
        read_envelope(manifest, outside)
        revision = Revision(key, manifest.get("spec"), outside, tables.settings.namespace)
        wanted, problems = revision.wanted(), _revision_problems(tables, revision, data)
    else:
        translation = tables.translate(read_ingress(key, manifest), data)
        if translation is None:
            return Rendered(update=Update())
        routes, namespace = translation.routes, tables.settings.namespace
        revisions = [Revision(each.key(key), each.spec, [], namespace) for each in routes.derived]
        wanted = [secret for _, secret in routes.secrets()]
        wanted += [*routes.needs, *(each for revision in revisions for each in revision.wanted())]
        derived = [each.resolve(data, tables.shelf) for each in revisions]
        problems = _route_problems(tables, routes, derived, data)
    return Rendered(
        update=Update(),
        statuses={key: with_problems(Status(applied=False), problems)},
        wanted={each: True for each in wanted if each not in data and each not in fetched},
    )


def _revision_problems(tables: Tables, revision: Revision, data: Data) -> Iterator[Problem | None]:
    resolved = revision.resolve(data, tables.shelf)
    binding = resolved.binding
    hit: set[int] = set()
    for key in {
        key for each in match_keys_of_binding(binding) for key in tables.match_keys.users(each)
    }:
        if matches := matches_of([binding], tables.served[key]):
            hit.update(match.target.index for match in matches)
            placement = tables.place(tables.served[key], matches)
            yield from _as_warnings(placement.problems.get(binding.key, ()))
    yield from policy_problems(tables, resolved, lambda target: target.index in hit)


def _route_problems(
    tables: Tables, routes: RouteSet, derived: list[Resolved], data: Data
) -> Iterator[Problem | None]:
    key = routes.key
    yield from routes.problems
    yield from (tables.backends.problem(route.field, port) for route, port in routes.backends())
    yield from (check_certificate(field, secret, data) for field, secret in set(routes.secrets()))
    matches = [m for m in tables.tenant_matches(routes) if m.binding.key.kind != DERIVED]
    placement = tables.place(routes, matches + matches_of((r.binding for r in derived), routes))
    for policy, resolved in zip(routes.derived, derived, strict=True):
        placing = placement.problems.get(resolved.binding.key, ())
        yield from derived_problems(tables, policy, resolved, placing)
    yield from placement.problems.get(key, ())
    for host, part in placement.parts.items():
        others = [other for other in tables.parts.to(host) if other.source != key]
        # An Ingress that is already locked out of a host must stay open to other edits.
        entering = len(others) == len(tables.parts.to(host))
        alone = tables.assemble(host, [part]).problems.get(key, ())
        for problem in tables.assemble(host, [*others, part]).problems.get(key, ()):
            is_own_fault = problem.reason == "Invalid" and problem in alone
            refuse = is_own_fault or (entering and problem.reason == "HostTaken")
            yield from [problem] if refuse else _as_warnings([problem])


def _as_warnings(problems: Iterable[Problem]) -> Iterator[Problem]:
    """For what the next object of the same `kubectl apply` may put right."""
    return (replace(problem, severity="warning") for problem in problems)
