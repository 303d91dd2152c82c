"""The renderer's stages, and the bookkeeping that lets it redo only what a change touches.

    objects -> policies -> route sets -> hosts -> statuses
                   \\           \\-> certificates
                    \\-----------\\-> backends

Each stage marks what the later ones must redo. Given the same objects and the same `Memory`, the
result is the same in whatever order the objects came.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from phasegate_core.snapshot import (
    ANY_HOST,
    UNMATCHED,
    Certificate,
    Host,
    Policy,
    Snapshot,
    Update,
)
from phasegate_core.spec.policy import SharedHost
from phasegate_operator.render.backends import Backends
from phasegate_operator.render.catalogue import Catalogue, hooks_of_binding
from phasegate_operator.render.certificates import Certificates
from phasegate_operator.render.classes import Classes
from phasegate_operator.render.hosts import Assembly
from phasegate_operator.render.ingress import read_ingress
from phasegate_operator.render.interface import (
    API_VERSIONS,
    Manifest,
    Memory,
    ObjectKey,
    Problem,
    Rendered,
    Settings,
    Status,
)
from phasegate_operator.render.links import Contributions, Links, store
from phasegate_operator.render.objects import read_class, read_data
from phasegate_operator.render.placement import Match, Part, Placement, authority_of, locate
from phasegate_operator.render.routes import Route, RouteSet, ServicePort
from phasegate_operator.render.targets import Hook, Target, hooks_of

APPLY_WAIT = 1.0
"""Seconds that a change which could open a location waits for the rest of its `kubectl apply`."""

_SETTINGS = ObjectKey("Settings", "", "")
"""Stands for the settings, as the user of the default certificate."""


class _Work:
    """What one call has yet to redo, and what it has found."""

    def __init__(self) -> None:
        self.policies: set[ObjectKey] = set()
        self.route_sets: set[ObjectKey] = set()
        self.hosts: set[str] = set()
        self.statuses: set[ObjectKey] = set()
        self.data: set[ObjectKey] = set()
        self.claims_changed = False


class Renderer:
    def __init__(self, settings: Settings, memory: Memory | None = None) -> None:
        memory = memory or Memory()
        self._settings = settings
        self._started = False
        self._keys: dict[str, set[ObjectKey]] = {kind: set() for kind in API_VERSIONS}
        self._data: dict[ObjectKey, dict[str, bytes]] = {}
        self._classes = Classes(settings)
        self._catalogue = Catalogue(settings.namespace, self._data, memory.last_good)
        self._backends = Backends(settings)
        self._certificates = Certificates(self._data)
        self._route_sets: dict[ObjectKey, RouteSet] = {}
        self._served: dict[ObjectKey, RouteSet] = {}
        self._claims = dict(memory.claims)
        self._shares: dict[str, SharedHost] = {}
        self._waits: dict[ObjectKey, float] = {}
        """When each new route set is served, and each deleted policy is dropped. Oldest first."""

        self._needs: Links[ObjectKey, ObjectKey] = Links()
        self._wanted: dict[ObjectKey, bool] = {}
        self._hooks: Links[ObjectKey, Hook] = Links()
        self._hits: Links[ObjectKey, tuple[ObjectKey, int]] = Links()
        self._ordinary_services: Links[ObjectKey, ObjectKey] = Links()
        self._solver_services: Links[ObjectKey, ObjectKey] = Links()
        self._parts: Contributions[ObjectKey, str, Part] = Contributions()
        self._problems: Contributions[ObjectKey | str, ObjectKey, list[Problem]] = Contributions()

        self._snapshot = Snapshot()
        self._statuses: dict[ObjectKey, Status] = {}
        self._default_certificate = None
        if settings.default_certificate:
            namespace, _, name = settings.default_certificate.rpartition("/")
            self._default_certificate = ObjectKey("Secret", namespace or settings.namespace, name)

    def keys(self, kind: str) -> list[ObjectKey]:
        return list(self._keys[kind])

    def memory(self) -> Memory:
        return Memory(claims=dict(self._claims), last_good=self._catalogue.last_good)

    def render(self, changes: Mapping[ObjectKey, Manifest | None], now: float) -> Rendered:
        """Take in `changes`, where None is a deletion. The first call must bring every object."""
        work, last_good = _Work(), self._catalogue.last_good
        if not self._started:
            self._start(work)
        for key, manifest in changes.items():
            self._take(key, manifest, now, work)
        self._end_waits(now, work)
        policies = self._redo_policies(work)
        certificates = self._redo_route_sets(work)
        update = Update(
            hosts={name: self._host(name, work) for name in sorted(work.hosts)},
            policies=policies,
            backends=dict(sorted(self._backends.refresh(work.statuses).items())),
            certificates=dict(sorted(certificates.items())),
        )
        update = replace(self._snapshot.apply(update), full=not self._started)
        self._started = True
        statuses = {key: self._status(key) for key in sorted(work.statuses)}
        return Rendered(
            update=update,
            statuses={
                k: status for k, status in statuses.items() if store(self._statuses, k, status)
            },
            wanted=self._redo_wanted(work),
            memory_changed=work.claims_changed or last_good is not self._catalogue.last_good,
            retry_at=min(self._waits.values(), default=None),
        )

    def _start(self, work: _Work) -> None:
        work.hosts |= {UNMATCHED, ANY_HOST, *self._claims}
        namespace = self._settings.namespace
        work.policies |= {
            ObjectKey("GatewayPolicy", namespace, n) for n in self._catalogue.last_good
        }
        if self._default_certificate:
            self._certificates.use(_SETTINGS, [self._default_certificate])
            work.data.update(self._needs.link(_SETTINGS, [self._default_certificate]))
            work.statuses.add(self._default_certificate)

    def _take(self, key: ObjectKey, manifest: Manifest | None, now: float, work: _Work) -> None:
        known = key in self._keys[key.kind]
        if manifest is not None:
            self._keys[key.kind].add(key)
        elif known:
            self._keys[key.kind].remove(key)
        else:
            return
        may_wait = self._settings.cluster and self._started
        problems: list[Problem] = []
        match key.kind:
            case "Ingress":
                old = self._route_sets.get(key)
                new = None if manifest is None else read_ingress(key, manifest)
                if new and may_wait and (old is None or old.uid != new.uid):
                    self._waits[key] = now + APPLY_WAIT
                if store(self._route_sets, key, new):
                    work.route_sets.add(key)
                return
            case "GatewayPolicy":
                if manifest is None and may_wait:
                    self._waits[key] = now + APPLY_WAIT
                    work.statuses.add(key)
                else:
                    self._waits.pop(key, None)
                    self._catalogue.read(key, manifest)
                    work.policies.add(key)
                return
            case "IngressClass":
                found = None if manifest is None else read_class(manifest, problems)
                if store(self._classes.known, key.name, found):
                    work.route_sets.update(self._route_sets)
                    work.statuses.update(self._catalogue.platform)
            case "Service":
                self._backends.set_service(key, manifest, problems)
            case "EndpointSlice":
                self._backends.set_slice(key, manifest, problems)
            case _:
                data = None if manifest is None else read_data(key.kind, manifest, problems)
                if store(self._data, key, data):
                    self._certificates.secret_changed(key)
                    work.policies.update(u for u in self._needs.users(key) if _is_policy(u))
                work.data.add(key)
        work.statuses.update(self._problems.replace(key, {key: problems} if problems else {}))

    def _end_waits(self, now: float, work: _Work) -> None:
        for key in [key for key, deadline in self._waits.items() if deadline <= now]:
            del self._waits[key]
            if _is_policy(key):
                self._catalogue.read(key, None)
                work.policies.add(key)
            else:
                work.route_sets.add(key)

    def _redo_policies(self, work: _Work) -> dict[str, Policy | None]:
        catalogue, entries = self._catalogue, {}
        hooks: set[Hook] = set()
        platform = dict(catalogue.platform)
        for key in sorted(work.policies):
            old = catalogue.in_force.get(key)
            work.data.update(self._needs.link(key, catalogue.resolve(key)))
            new = catalogue.in_force.get(key)
            entries[key.id] = new.entry if new else None
            ports = [port for _, port in new.backends] if new else []
            self._backends.use(key, ports)
            self._note_ordinary(key, ports, work)
            work.statuses.add(key)
            before, after = (each.binding if each else None for each in (old, new))
            if before != after:
                hooks.update(hooks_of_binding(before), hooks_of_binding(after))
        work.route_sets.update(key for hook in hooks for key in self._hooks.users(hook))
        if platform != catalogue.platform:
            bindings = sorted(catalogue.platform.values(), key=lambda b: b.running_order)
            listed = [share for binding in bindings for share in binding.shared_hosts]
            shares = {share.host.lower(): share for share in reversed(listed)}
            work.hosts.update(self._shares, shares, [UNMATCHED])
            work.route_sets.update(self._served)
            self._shares = shares
        return entries

    def _note_ordinary(self, user: ObjectKey, ports: list[ServicePort], work: _Work) -> None:
        """Note Services that get ordinary traffic, which makes them no HTTP-01 solvers."""
        for service in self._ordinary_services.link(user, (port.service_key for port in ports)):
            work.route_sets.update(self._solver_services.users(service))

    def _redo_route_sets(self, work: _Work) -> dict[str, Certificate | None]:
        for key in list(work.route_sets):
            routes = self._route_sets.get(key)
            if routes and not self._classes.served_as(routes.class_name):
                routes = None
            if store(self._served, key, routes):
                self._link(key, routes, work)
        certificates = self._certificates.refresh(work.route_sets)
        if _SETTINGS in work.route_sets and self._default_certificate:
            work.route_sets.remove(_SETTINGS)
            work.hosts.add(ANY_HOST)
            work.statuses.add(self._default_certificate)
        for key in work.route_sets:
            self._place(key, work)
        return certificates

    def _link(self, key: ObjectKey, routes: RouteSet | None, work: _Work) -> None:
        backends = routes.backends() if routes else []
        secrets = [secret for _, secret in routes.secrets()] if routes else []
        self._hooks.link(key, hooks_of(routes) if routes else ())
        self._backends.use(key, (port for _, port in backends))
        self._certificates.use(key, secrets)
        work.data.update(self._needs.link(key, secrets))
        solvers = (port.service_key for route, port in backends if route.challenge)
        self._solver_services.link(key, solvers)
        self._note_ordinary(key, [port for route, port in backends if not route.challenge], work)

    def _place(self, key: ObjectKey, work: _Work) -> None:
        parts: dict[str, Part] = {}
        problems: dict[ObjectKey, list[Problem]] = {}
        matches = []
        if routes := self._served.get(key):
            matches = [
                Match(binding, target)
                for binding in self._catalogue.candidates(self._hooks.used_by(key))
                for target in binding.targets
                if target.selects(routes)
            ]
            placement = Placement(
                routes,
                matches + self._platform_matches(self._classes.served_as(routes.class_name)),
                is_solver=lambda port: port.service_key not in self._ordinary_services,
                is_usable=self._certificates.is_usable,
            )
            parts, problems = placement.parts, placement.problems
        if matches or key not in self._route_sets:
            self._waits.pop(key, None)
        elif key in self._waits:
            parts = {host: replace(part, waiting=True) for host, part in parts.items()}
        hits = ((binding.key, target.index) for binding, target in matches)
        work.statuses.update(policy for policy, _ in self._hits.link(key, hits))
        work.statuses.update(self._problems.replace(key, problems), [key])
        work.hosts.update(self._parts.replace(key, parts))

    def _platform_matches(self, class_name: str | None) -> list[Match]:
        return [
            Match(binding, target)
            for binding in self._catalogue.platform.values()
            for target in binding.targets
            if target.kind == "IngressClass" and target.name in (None, class_name)
        ]

    def _host(self, name: str, work: _Work) -> Host | None:
        if name == UNMATCHED:
            matches = self._platform_matches(None)
            placed = locate(Route(field="", match="fallback", backend=None), "", matches)
            fallback = replace(placed.location, https_redirect=bool(placed.redirect))
            return Host(fallback=fallback, client_authority=authority_of(matches))
        parts = self._parts.to(name)
        assembly = Assembly(name, parts, self._claims.get(name), self._shares.get(name))
        work.claims_changed |= store(self._claims, name, assembly.claim)
        work.statuses.update(self._problems.replace(name, assembly.problems))
        default = self._default_certificate
        if name == ANY_HOST and default and self._certificates.is_usable(default):
            return replace(assembly.host or Host(), certificate=default.id)
        return assembly.host

    def _redo_wanted(self, work: _Work) -> dict[ObjectKey, bool]:
        changed = {}
        for key in sorted(work.data):
            needed = key in self._needs
            if store(self._wanted, key, needed or None):
                changed[key] = needed
                if not needed and self._settings.cluster:  # nobody will say when it changes
                    self._data.pop(key, None)
                    self._keys[key.kind].discard(key)
        return changed

    def _status(self, key: ObjectKey) -> Status | None:
        found: list[Problem | None] = [p for problems in self._problems.to(key) for p in problems]
        if routes := self._served.get(key):
            found += routes.problems
            found += (self._certificates.problem(*use) for use in routes.secrets())
            found += (
                self._backends.problem(route.field, port) for route, port in routes.backends()
            )
            applied = key not in self._waits
            status = Status(uid=routes.uid, generation=routes.generation, applied=applied)
        elif _is_policy(key):
            if key not in self._keys[key.kind]:
                return None
            resolved = self._catalogue.in_force[key]
            found += (self._backends.problem(*use) for use in resolved.backends)
            found += (self._target_problem(key, target) for target in resolved.binding.targets)
            status = self._catalogue.status(key)
        else:
            if key == self._default_certificate:
                found.append(self._certificates.problem("default certificate", key))
            if not any(found):
                return None
            status = Status()
        return replace(status, problems=tuple(sorted({*status.problems, *filter(None, found)})))

    def _target_problem(self, policy: ObjectKey, target: Target) -> Problem | None:
        if target.kind == "IngressClass":
            name = target.name
            if policy not in self._catalogue.platform or not name or self._classes.serves(name):
                return None
            message = f"IngressClass {name} is not served"
        elif (policy, target.index) in self._hits:
            return None
        elif target.name:
            message = f"Ingress {policy.namespace}/{target.name} was not found, or is not served"
        else:
            message = "selects no Ingress that is served"
        return Problem("warning", "TargetNotFound", target.field, message)


def _is_policy(key: ObjectKey) -> bool:
    return key.kind == "GatewayPolicy"
