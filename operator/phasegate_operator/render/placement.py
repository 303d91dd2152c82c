"""Puts policies on the routes of one route set, and so makes its part of each host."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from phasegate_core.snapshot import ANY_HOST, ClientAuthority, Handshake, Location
from phasegate_operator.render.ingress import REQUIRE_POLICY
from phasegate_operator.render.interface import ObjectKey, Problem
from phasegate_operator.render.policies import Binding
from phasegate_operator.render.routes import DERIVED, Route, RouteSet, ServicePort, TlsOffer
from phasegate_operator.render.targets import Target


class Match(NamedTuple):
    binding: Binding
    target: Target


class Placed(Struct, frozen=True, kw_only=True):
    """A location, before its host has had a say."""

    route: Route
    location: Location
    fallback: bool = False
    redirect: bool | None = None
    guarding: frozenset[str] = frozenset()
    """The keys of its tenants' policies that have guards."""
    written_guards: frozenset[ObjectKey] = frozenset()
    """Those of its policies with guards that stand for no annotation."""
    derived: tuple[str, ...] = ()
    """Those of its policies that its own annotations gave."""


class Part(Struct, frozen=True, kw_only=True):
    """What one route set brings to one host."""

    source: ObjectKey
    created: str
    field: str
    placed: tuple[Placed, ...] = ()
    tls: tuple[TlsOffer, ...] = ()
    authority: ClientAuthority | None = None
    platform_authority: ClientAuthority | None = None
    passthrough: bool = False
    claims: bool = True
    waiting: bool = False
    """It holds its claim, but is not served yet."""
    stands_in: bool = False
    alias_of: str | None = None
    canary: bool = False
    guards: frozenset[str] = frozenset()
    host_wide: dict[str, object] = {}
    """The policies that it puts on the host's other locations: what each key does."""
    reroutes: str | None = None
    host_closed: str | None = None
    handshake: Handshake | None = None
    platform_handshake: Handshake | None = None


def locate(route: Route, source: str, matches: list[Match], closed: str | None = None) -> Placed:
    """The location for `route`, under the policies that cover it."""
    # Of two equally narrow targets, the policy that runs later has the last word.
    ranked = sorted(matches, key=lambda m: (m.target.narrowness, m.binding.running_order))
    narrowest_first = list({m.binding.key: m.binding for m in reversed(ranked)}.values())
    usable = [binding for binding in narrowest_first if binding.usable]
    broken = [binding.key for binding in narrowest_first if not binding.usable and binding.guards]
    if broken:
        closed = closed or f"{_title(min(broken))} cannot be applied"
    if len({binding.authority for binding in usable} - {None}) > 1:
        closed = closed or "its policies ask for different client certificates"
    location = Location(
        path=route.path,
        match="prefix" if route.match == "fallback" else route.match,
        source=source,
        backend=route.backend.key if route.backend else None,
        policies=tuple(each.key.id for each in sorted(usable, key=lambda b: b.running_order)),
        content=tuple(each.key.id for each in reversed(usable) if each.has_content),
        https_redirection=next(filter(None, (each.redirection for each in usable)), None),
        redirect=route.redirect,
        closed=closed or route.closed,
    )
    return Placed(
        route=route,
        location=location,
        fallback=route.match == "fallback",
        redirect=next((each.redirect for each in usable if each.redirect is not None), None),
        guarding=frozenset(each.key.id for each in usable if each.guards and not each.platform),
        written_guards=frozenset(b.key for b in usable if b.guards and b.key.kind != DERIVED),
        derived=tuple(b.key.id for b in usable if b.key.kind == DERIVED and not b.platform),
    )


def _title(policy: ObjectKey) -> str:
    if policy.kind != DERIVED:
        return str(policy)
    return f"an annotation of {policy.id.rpartition(':')[0]}"


def authority_of(matches: Iterable[Match]) -> ClientAuthority | None:
    asking = [match.binding for match in matches if match.binding.authority]
    return min(asking, key=lambda binding: binding.running_order).authority if asking else None


def handshake_of(matches: Iterable[Match]) -> Handshake | None:
    asking = [match.binding for match in matches if match.binding.handshake]
    return max(asking, key=lambda binding: binding.running_order).handshake if asking else None


class Placement:
    """`parts` by host, and `problems` by the object that each is to be reported on."""

    def __init__(
        self,
        routes: RouteSet,
        matches: list[Match],
        is_solver: Callable[[ServicePort], bool],
        is_usable: Callable[[ObjectKey], bool],
    ) -> None:
        self._routes = routes
        self._is_solver = is_solver
        self.problems: dict[ObjectKey, list[Problem]] = {}
        self._by_scope: dict[tuple[str | None, str | None], list[Match]] = {}
        for match in matches:
            self._by_scope.setdefault((match.target.host, match.target.path), []).append(match)
        self._passthrough_allowed = any(match.binding.allow_passthrough for match in matches)
        astray, lacking = self._find_astray_guards(), self._find_lacking_policy(matches)
        self._closed = routes.closed or astray or lacking
        self.parts = {host: self._part(host, is_usable) for host in routes.hosts}
        # Were the last resort offered now, another Host header would get round a host's guard.
        by_host = (match for match in matches if not match.target.path)
        if routes.last_resort and not routes.canary and not any(map(_is_tied_to_host, by_host)):
            everywhere = self._by_scope.get((None, None), [])
            self.parts[ANY_HOST] = Part(
                source=routes.key,
                created=routes.created,
                field=routes.last_resort.field,
                placed=(locate(routes.last_resort, routes.key.id, everywhere, self._closed),),
                authority=authority_of(everywhere),
                platform_authority=authority_of(everywhere),
                claims=False,
            )

    def _report(self, subject: ObjectKey, problem: Problem) -> None:
        self.problems.setdefault(subject, []).append(problem)

    def _part(self, host: str, is_usable: Callable[[ObjectKey], bool]) -> Part:
        routes, given = self._routes, self._routes.hosts[host]
        whole_host = self._matches((None, None), (given.target_name, None))
        passing = [match.binding.key for match in whole_host if match.binding.passthrough]
        closed = self._closed
        if passing and (host == ANY_HOST or not self._passthrough_allowed):
            lack = "a host" if host == ANY_HOST else "a platform policy with `allowPassthrough`"
            for policy in passing:
                problem = Problem("error", "Unsupported", "spec.tls.passthrough", f"needs {lack}")
                if policy.kind == DERIVED:  # as in ingress-nginx without its flag, TLS ends here
                    problem = replace(problem, severity="warning")
                else:
                    closed = closed or f"TLS passthrough needs {lack}"
                self._report(policy, problem)
            passing = []
        host_wide = {each.key(routes.key): each.spec for each in routes.derived if each.host_wide}
        unusable = (m.binding.key for m in whole_host if not m.binding.usable)
        broken = next((f"{_title(k)} cannot be applied" for k in unusable if k in host_wide), None)
        return Part(
            source=routes.key,
            created=routes.created,
            field=given.field,
            placed=tuple(
                self._place(route, given.target_name, whole_host, closed) for route in given.routes
            ),
            tls=tuple(
                offer if offer.secret and is_usable(offer.secret) else replace(offer, secret=None)
                for offer in given.tls
            ),
            authority=authority_of(whole_host),
            platform_authority=authority_of(m for m in whole_host if m.binding.platform),
            passthrough=bool(passing) and not closed,
            stands_in=given.stands_in,
            alias_of=given.alias_of,
            canary=routes.canary,
            guards=routes.guards,
            host_wide={key.id: spec | {"targetRefs": None} for key, spec in host_wide.items()},
            reroutes=routes.reroutes,
            host_closed=(closed or broken) if routes.guards_host else None,
            handshake=handshake_of(m for m in whole_host if not m.binding.platform),
            platform_handshake=handshake_of(m for m in whole_host if m.binding.platform),
        )

    def _place(self, route: Route, host: str, wider: list[Match], closed: str | None) -> Placed:
        source = self._routes.key.id
        if route.challenge and route.backend and self._is_solver(route.backend):
            location = Location(
                path=route.path,
                match="exact",
                source=source,
                backend=route.backend.key,
                acme_challenge=True,
            )
            return Placed(route=route, location=location, redirect=False)
        return locate(route, source, wider + self._matches(*_path_scopes(host, route)), closed)

    def _matches(self, *scopes: tuple[str | None, str | None]) -> list[Match]:
        return [match for scope in scopes for match in self._by_scope.get(scope, ())]

    def _find_astray_guards(self) -> str | None:
        """Report targets that name a host or path which is not there. A guard among them closes."""
        narrowed = self._by_scope.keys() - {(None, None)}
        if not narrowed:
            return None
        for host in self._routes.hosts.values():
            narrowed.discard((host.target_name, None))
            for route in host.routes:
                narrowed.difference_update(_path_scopes(host.target_name, route))
        guards = []
        for binding, target in self._matches(*narrowed):
            named = (("host", target.host), ("path", target.path))
            rule = " and ".join(f"{name} {value}" for name, value in named if value)
            message = f"{self._routes.key} has no rule with {rule}"
            self._report(binding.key, Problem("error", "TargetNotFound", target.field, message))
            if binding.guards:
                guards.append(f"{binding.key} guards {rule}, which no rule has")
        return min(guards, default=None)

    def _find_lacking_policy(self, matches: list[Match]) -> str | None:
        key = self._routes.key
        bindings = {match.binding.key: match.binding for match in matches}
        closed = None
        for name in self._routes.required_policies:
            policy = ObjectKey("GatewayPolicy", key.namespace, name)
            if policy not in bindings:
                message = f"{policy} was not found, or does not target this {key.kind}"
                field = f"metadata.annotations.{REQUIRE_POLICY}"
                self._report(key, Problem("warning", "RefNotFound", field, message))
                closed = closed or f"the required {policy} is absent"
            elif not bindings[policy].usable:
                closed = closed or f"{policy} cannot be applied"
        return closed


def _path_scopes(host: str, route: Route) -> list[tuple[str | None, str | None]]:
    """The (host, path) of each target with a path that would cover `route`."""
    if route.match == "fallback" or route.redirect:
        return []
    slashed = [f"{route.path}/"] if route.match == "prefix" and route.path != "/" else []
    return [(name, path) for name in (None, host) for path in (route.path, *slashed)]


def _is_tied_to_host(match: Match) -> bool:
    binding = match.binding
    return not binding.platform and bool(
        match.target.host or binding.authority or binding.passthrough
    )
