"""The renderer's stages, and the bookkeeping that lets it redo only what a change touches.

    objects -> annotations -> policies -> route sets -> hosts -> statuses
                                  \\           \\-> certificates
                                   \\-----------\\-> backends

Each stage marks what the later ones must redo. Given the same objects and the same `Memory`, the
result is the same in whatever order the objects came.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from phasegate_core.inspection import ScriptFailure
from phasegate_core.snapshot import (
    ANY_HOST,
    UNMATCHED,
    Certificate,
    Host,
    Policy,
    Snapshot,
    Update,
)
from phasegate_operator.render.catalogue import match_keys_of_binding
from phasegate_operator.render.identity import sightings
from phasegate_operator.render.ingress import read_ingress
from phasegate_operator.render.interface import (
    Manifest,
    Memory,
    ObjectKey,
    Problem,
    Rendered,
    Settings,
    Status,
)
from phasegate_operator.render.links import Links, store
from phasegate_operator.render.objects import read_class, read_data
from phasegate_operator.render.placement import Part, authority_of, handshake_of, locate
from phasegate_operator.render.review import review
from phasegate_operator.render.routes import DERIVED, DerivedPolicy, Route, RouteSet, ServicePort
from phasegate_operator.render.statuses import status_of
from phasegate_operator.render.tables import Tables
from phasegate_operator.render.targets import MatchKey, match_keys_of

APPLY_WAIT = 1.0
"""Seconds that a change which could open a location waits for the rest of its `kubectl apply`."""

_SETTINGS = ObjectKey("Settings", "", "")
"""Stands for the settings, as the user of the default certificate."""


class _Work:
    """What one call has yet to redo, and what it has found."""

    def __init__(self) -> None:
        self.annotated: set[ObjectKey] = set()
        self.policies: set[ObjectKey] = set()
        self.route_sets: set[ObjectKey] = set()
        self.hosts: set[str] = set()
        self.identity_hosts: set[str] = set()
        """Hosts on which a policy has changed its use of `claims`."""
        self.statuses: set[ObjectKey] = set()
        self.data: set[ObjectKey] = set()
        self.claims_changed = False


class Renderer:
    def __init__(self, settings: Settings, memory: Memory | None = None) -> None:
        self._settings = settings
        self._tables = Tables(settings, memory or Memory())
        self._started = False
        self._route_sets: dict[ObjectKey, RouteSet] = {}
        self._needs: Links[ObjectKey, ObjectKey] = Links()
        """The Secrets and ConfigMaps that each object names."""
        self._wanted: dict[ObjectKey, bool] = {}
        self._solver_services: Links[ObjectKey, ObjectKey] = Links()
        self._sources: dict[ObjectKey, ObjectKey] = {}
        """The object whose annotations each derived policy stands for."""
        self._aliases: Links[str, str] = Links()
        """The host that each alias copies."""
        self._host_policies: Links[str, str] = Links()
        self._snapshot = Snapshot()
        self._statuses: dict[ObjectKey, Status] = {}

    def keys(self, kind: str) -> list[ObjectKey]:
        """The objects of this kind that it holds."""
        return list(self._tables.keys[kind])

    def memory(self) -> Memory:
        tables = self._tables
        return Memory(
            claims=dict(tables.claims),
            last_good=tables.catalogue.last_good,
            last_lists=tables.catalogue.lists_to_save(),
            nginx_config=tables.nginx.last_good,
            scripts=tables.shelf.memory,
        )

    def note_script_failures(self, failures: Mapping[str, ScriptFailure]) -> None:
        """What the proxies report. The next `render` takes it in."""
        self._tables.shelf.note_failures(failures)

    def render(self, changes: Mapping[ObjectKey, Manifest | None], now: float) -> Rendered:
        """Take in `changes`, where None is a deletion. The first call must bring every object."""
        tables = self._tables
        work, last_good = _Work(), self._last_good()
        if not self._started:
            self._start(work)
        for key, manifest in changes.items():
            self._take(key, manifest, now, work)
        self._end_waits(now, work)
        shelved = tables.shelf.settle(work.statuses, tables.catalogue.vital_hooks())
        if shelved.scripts:
            work.policies.update(tables.catalogue.may_run_scripts())
        # A policy on its way out is left as it is, since its Secret may have gone with it.
        work.policies = {key for key in work.policies if key not in tables.waits}
        self._redo_annotations(work)
        policies = self._redo_policies(work)
        certificates = self._redo_route_sets(work)
        work.hosts.update([alias for name in work.hosts for alias in self._aliases.users(name)])
        update = Update(
            hosts={name: self._host(name, work) for name in sorted(work.hosts)},
            policies=policies,
            backends=dict(sorted(tables.backends.refresh(work.statuses).items())),
            certificates=dict(sorted(certificates.items())),
            scripts=shelved.scripts,
            switches=shelved.switches,
        )
        update = replace(self._snapshot.apply(update), full=not self._started)
        self._started = True
        for name in work.identity_hosts.union(update.hosts):
            self._follow_identity(name, work)
        subjects = {self._sources.get(key, key) for key in work.statuses}
        statuses = {key: status_of(tables, key) for key in sorted(subjects)}
        return Rendered(
            update=update,
            statuses={
                k: status for k, status in statuses.items() if store(self._statuses, k, status)
            },
            wanted=self._redo_wanted(work),
            memory_changed=work.claims_changed or last_good != self._last_good(),
            retry_at=min(tables.waits.values(), default=None),
        )

    def review(
        self, key: ObjectKey, manifest: Manifest, fetched: Mapping[ObjectKey, Manifest | None]
    ) -> Rendered:
        """The status that an Ingress or policy would get, with nothing changed.

        `wanted` lists what to bring as `fetched` for a fuller answer.
        """
        return review(self._tables, key, manifest, fetched)

    def _last_good(self) -> tuple[object, ...]:
        """All of the memory but the claims. Each part is replaced when it changes."""
        tables, catalogue = self._tables, self._tables.catalogue
        return (
            catalogue.last_good,
            catalogue.last_lists,
            tables.nginx.last_good,
            tables.shelf.memory,
        )

    def _start(self, work: _Work) -> None:
        tables = self._tables
        work.hosts |= {UNMATCHED, ANY_HOST, *tables.claims}
        namespace = self._settings.namespace
        work.policies |= {
            ObjectKey("GatewayPolicy", namespace, n) for n in tables.catalogue.last_good
        }
        if self._settings.nginx.compat:
            work.annotated.add(self._settings.nginx.config_map)
        if tables.default_certificate:
            tables.certificates.use(_SETTINGS, [tables.default_certificate])
            work.data.update(self._needs.link(_SETTINGS, [tables.default_certificate]))
            work.statuses.add(tables.default_certificate)

    def _take(self, key: ObjectKey, manifest: Manifest | None, now: float, work: _Work) -> None:
        tables = self._tables
        if key.kind == "ConfigMap":
            tables.shelf.read(key, manifest)
        known = key in tables.keys[key.kind]
        if manifest is not None:
            tables.keys[key.kind].add(key)
        elif known:
            tables.keys[key.kind].remove(key)
        else:
            return
        may_wait = self._settings.cluster and self._started
        problems: list[Problem] = []
        match key.kind:
            case "Ingress":
                old = self._route_sets.get(key)
                new = None if manifest is None else read_ingress(key, manifest)
                if new and may_wait and (old is None or old.uid != new.uid):
                    tables.waits[key] = now + APPLY_WAIT
                if store(self._route_sets, key, new):
                    work.annotated.add(key)
                return
            case "GatewayPolicy":
                if manifest is None and may_wait:
                    tables.waits[key] = now + APPLY_WAIT
                    work.statuses.add(key)
                else:
                    tables.waits.pop(key, None)
                    tables.catalogue.read(key, manifest)
                    work.policies.add(key)
                return
            case "IngressClass":
                found = None if manifest is None else read_class(manifest, problems)
                if store(tables.classes.known, key.name, found):
                    work.annotated.update(self._route_sets)
                    work.statuses.update(tables.catalogue.platform)
            case "Service":
                tables.backends.set_service(key, manifest, problems)
            case "EndpointSlice":
                tables.backends.set_slice(key, manifest, problems)
            case _:
                data = None if manifest is None else read_data(key.kind, manifest, problems)
                if store(tables.data, key, data):
                    tables.certificates.secret_changed(key)
                    for user in self._needs.users(key):
                        if user.is_policy or user.kind == DERIVED:
                            work.policies.add(user)
                        elif user.kind == "ConfigMap" or (
                            user in tables.served and key in tables.served[user].needs
                        ):
                            work.annotated.add(user)
                work.data.add(key)
        work.statuses.update(tables.problems.replace(key, {key: problems} if problems else {}))

    def _end_waits(self, now: float, work: _Work) -> None:
        for key in [key for key, deadline in self._tables.waits.items() if deadline <= now]:
            del self._tables.waits[key]
            if key.is_policy:
                self._tables.catalogue.read(key, None)
                work.policies.add(key)
            else:
                work.route_sets.add(key)

    def _redo_annotations(self, work: _Work) -> None:
        tables, config_map = self._tables, self._settings.nginx.config_map
        if config_map in work.annotated:
            work.annotated.remove(config_map)
            if tables.nginx.read(tables.data):
                work.annotated.update(self._route_sets)
            work.data.update(self._needs.link(config_map, tables.nginx.needs))
            home = config_map._replace(namespace=self._settings.namespace, name="")
            self._derive(config_map, {tables.nginx.policy.key(home): tables.nginx.policy}, work)
        for key in work.annotated:
            written = self._route_sets.get(key)
            translation = tables.translate(written) if written else None
            routes = translation.routes if translation else None
            if store(tables.served, key, routes):
                self._link(key, routes, work)
                self._derive(key, {p.key(key): p for p in routes.derived} if routes else {}, work)
        work.route_sets |= work.annotated

    def _derive(self, source: ObjectKey, new: dict[ObjectKey, DerivedPolicy], work: _Work) -> None:
        old = self._tables.derived.get(source, {})
        for key in old.keys() | new.keys():
            if old.get(key) != new.get(key):
                self._tables.catalogue.read(key, {"spec": new[key].spec} if key in new else None)
                store(self._sources, key, source if key in new else None)
                work.policies.add(key)
        store(self._tables.derived, source, new or None)
        work.statuses.add(source)

    def _redo_policies(self, work: _Work) -> dict[str, Policy | None]:
        tables = self._tables
        catalogue, entries = tables.catalogue, {}
        match_keys: set[MatchKey] = set()
        platform = dict(catalogue.platform)
        for key in sorted(work.policies):
            old = catalogue.in_force.get(key)
            work.data.update(self._needs.link(key, catalogue.resolve(key)))
            new = catalogue.in_force.get(key)
            entries[key.id] = new.entry if new else None
            ports = [port for _, port in new.backends] if new else []
            tables.backends.use(key, ports)
            self._note_ordinary(key, ports, work)
            work.statuses.add(key)
            if (old and old.claims) != (new and new.claims):
                work.identity_hosts.update(self._host_policies.users(key.id))
            before, after = (each.binding if each else None for each in (old, new))
            if before != after:
                match_keys.update(match_keys_of_binding(before), match_keys_of_binding(after))
        work.route_sets.update(key for each in match_keys for key in tables.match_keys.users(each))
        if platform != catalogue.platform:
            bindings = sorted(catalogue.platform.values(), key=lambda b: b.running_order)
            listed = [share for binding in bindings for share in binding.shared_hosts]
            shares = {share.host.lower(): share for share in reversed(listed)}
            work.hosts.update(tables.shares, shares, [UNMATCHED])
            work.route_sets.update(tables.served)
            tables.shares = shares
        return entries

    def _note_ordinary(self, user: ObjectKey, ports: list[ServicePort], work: _Work) -> None:
        for service in self._tables.ordinary_services.link(
            user, (port.service_key for port in ports)
        ):
            work.route_sets.update(self._solver_services.users(service))

    def _redo_route_sets(self, work: _Work) -> dict[str, Certificate | None]:
        tables = self._tables
        certificates = tables.certificates.refresh(work.route_sets)
        if _SETTINGS in work.route_sets and tables.default_certificate:
            work.route_sets.remove(_SETTINGS)
            work.hosts.add(ANY_HOST)
            work.statuses.add(tables.default_certificate)
        for key in work.route_sets:
            self._place(key, work)
        return certificates

    def _link(self, key: ObjectKey, routes: RouteSet | None, work: _Work) -> None:
        tables = self._tables
        backends = routes.backends() if routes else []
        secrets = [secret for _, secret in routes.secrets()] if routes else []
        tables.match_keys.link(key, match_keys_of(routes) if routes else ())
        tables.backends.use(key, (port for _, port in backends))
        tables.certificates.use(key, secrets)
        work.data.update(self._needs.link(key, [*secrets, *(routes.needs if routes else ())]))
        solvers = (port.service_key for route, port in backends if route.challenge)
        self._solver_services.link(key, solvers)
        self._note_ordinary(key, [port for route, port in backends if not route.challenge], work)

    def _place(self, key: ObjectKey, work: _Work) -> None:
        tables = self._tables
        parts: dict[str, Part] = {}
        problems: dict[ObjectKey, list[Problem]] = {}
        matches = []
        if routes := tables.served.get(key):
            matches = tables.tenant_matches(routes)
            placement = tables.place(routes, matches)
            parts, problems = placement.parts, placement.problems
        if any(match.binding.key.is_policy for match in matches) or key not in self._route_sets:
            tables.waits.pop(key, None)
        elif key in tables.waits:
            parts = {host: replace(part, waiting=True) for host, part in parts.items()}
        hits = ((binding.key, target.index) for binding, target in matches)
        work.statuses.update(policy for policy, _ in tables.hits.link(key, hits))
        work.statuses.update(tables.problems.replace(key, problems), [key])
        work.hosts.update(tables.parts.replace(key, parts))

    def _host(self, name: str, work: _Work) -> Host | None:
        tables = self._tables
        if name == UNMATCHED:
            matches = tables.platform_matches(None)
            placed = locate(Route(field="", match="fallback", backend=None), "", matches)
            fallback = replace(placed.location, https_redirect=bool(placed.redirect))
            return Host(
                fallback=fallback,
                client_authority=authority_of(matches),
                handshake=handshake_of(matches),
            )
        assembly = tables.assemble(name, tables.parts.to(name))
        self._aliases.link(name, filter(None, [assembly.alias_of]))
        work.claims_changed |= store(tables.claims, name, assembly.claim)
        work.statuses.update(tables.problems.replace(name, assembly.problems))
        return self._finish_catch_all(assembly.host) if name == ANY_HOST else assembly.host

    def _follow_identity(self, name: str, work: _Work) -> None:
        """From the finished host, since other Ingresses' annotations can add policies to it."""
        tables = self._tables
        host = self._snapshot.hosts.get(name) if name != UNMATCHED else None
        locations = [*host.locations, *filter(None, [host.fallback])] if host else []
        self._host_policies.link(name, (key for each in locations for key in each.policies))
        found = sightings(name, locations, tables.catalogue.claims_uses)
        work.statuses.update(tables.sightings.replace(name, found))

    def _finish_catch_all(self, host: Host | None) -> Host | None:
        # The platform's own catch-all also takes what tenants' hosts leave unmatched.
        if host and host.owner == self._settings.namespace and ANY_HOST not in self._tables.shares:
            host = replace(host, owner="")
        default = self._tables.default_certificate
        if default and self._tables.certificates.is_usable(default):
            host = replace(host or Host(), certificate=default.id)
        return host

    def _redo_wanted(self, work: _Work) -> dict[ObjectKey, bool]:
        changed = {}
        for key in sorted(work.data):
            needed = key in self._needs
            if store(self._wanted, key, needed or None):
                changed[key] = needed
                if not needed and self._settings.cluster:  # nobody will say when it changes
                    self._tables.data.pop(key, None)
                    self._tables.keys[key.kind].discard(key)
        return changed
