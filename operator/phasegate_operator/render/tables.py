"""All that the renderer knows, and the questions that can be asked of it without changing it."""

from collections.abc import Iterable

from phasegate_core.spec.policy import SharedHost
from phasegate_operator.render.backends import Backends
from phasegate_operator.render.catalogue import Catalogue
from phasegate_operator.render.certificates import Certificates
from phasegate_operator.render.classes import Classes
from phasegate_operator.render.hosts import Assembly
from phasegate_operator.render.identity import Sighting
from phasegate_operator.render.interface import API_VERSIONS, Memory, ObjectKey, Problem, Settings
from phasegate_operator.render.links import Contributions, Links
from phasegate_operator.render.nginx.controller import ControllerConfig
from phasegate_operator.render.nginx.translate import Translation, translate
from phasegate_operator.render.objects import Data
from phasegate_operator.render.placement import Match, Part, Placement
from phasegate_operator.render.policies import Binding
from phasegate_operator.render.routes import DERIVED, DerivedPolicy, RouteSet
from phasegate_operator.render.scripts import Shelf
from phasegate_operator.render.targets import MatchKey, match_keys_of


class Tables:
    def __init__(self, settings: Settings, memory: Memory) -> None:
        self.settings = settings
        self.data: dict[ObjectKey, dict[str, bytes]] = {}
        self.classes = Classes(settings)
        self.shelf = Shelf(settings.namespace, memory.scripts)
        self.catalogue = Catalogue(settings.namespace, self.data, self.shelf, memory)
        self.backends = Backends(settings)
        self.certificates = Certificates(self.data)
        self.served: dict[ObjectKey, RouteSet] = {}
        self.match_keys: Links[ObjectKey, MatchKey] = Links()
        self.ordinary_services: Links[ObjectKey, ObjectKey] = Links()
        """Services that get ordinary traffic, which makes them no HTTP-01 solvers."""
        self.parts: Contributions[ObjectKey, str, Part] = Contributions()
        self.claims = dict(memory.claims)
        self.shares: dict[str, SharedHost] = {}
        self.nginx = ControllerConfig(settings, memory.nginx_config)
        self.keys: dict[str, set[ObjectKey]] = {kind: set() for kind in API_VERSIONS}
        self.waits: dict[ObjectKey, float] = {}
        """When each new route set is served, and each deleted policy is dropped."""
        self.hits: Links[ObjectKey, tuple[ObjectKey, int]] = Links()
        """The policy targets, by position, that select each route set."""
        self.problems: Contributions[ObjectKey | str, ObjectKey, list[Problem]] = Contributions()
        """What each object or host has to say about an object."""
        self.sightings: Contributions[str, ObjectKey, list[Sighting]] = Contributions()
        """Where on each host a policy reads claims that it has not set itself."""
        self.derived: dict[ObjectKey, dict[ObjectKey, DerivedPolicy]] = {}
        """The policies that stand for each object's annotations."""
        self.default_certificate = None
        if settings.default_certificate:
            namespace, _, name = settings.default_certificate.rpartition("/")
            self.default_certificate = ObjectKey("Secret", namespace or settings.namespace, name)

    def translate(self, routes: RouteSet, data: Data | None = None) -> Translation | None:
        """The route set with its annotations applied, if it is served."""
        if not self.classes.served_as(routes.class_name):
            return None
        return translate(routes, self.settings, self.nginx.values, data or self.data)

    def tenant_matches(self, routes: RouteSet) -> list[Match]:
        return matches_of(self.catalogue.candidates(match_keys_of(routes)), routes)

    def platform_matches(self, class_name: str | None) -> list[Match]:
        return [
            Match(binding, target)
            for binding in self.catalogue.platform.values()
            for target in binding.targets
            if target.kind == "IngressClass" and target.name in (None, class_name)
        ]

    def place(self, routes: RouteSet, tenant_matches: list[Match]) -> Placement:
        return Placement(
            routes,
            _without_copied(tenant_matches)
            + self.platform_matches(self.classes.served_as(routes.class_name)),
            is_solver=lambda port: port.service_key not in self.ordinary_services,
            is_usable=self.certificates.is_usable,
        )

    def assemble(self, host: str, parts: Iterable[Part]) -> Assembly:
        compat = self.settings.nginx.compat
        assembly = Assembly(host, parts, self.claims.get(host), self.shares.get(host), compat)
        if original := assembly.alias_of:
            claim, share = self.claims.get(original), self.shares.get(original)
            assembly.copy(Assembly(original, self.parts.to(original), claim, share, compat).host)
        return assembly


def matches_of(bindings: Iterable[Binding], routes: RouteSet) -> list[Match]:
    return [
        Match(binding, target)
        for binding in bindings
        for target in binding.targets
        if target.selects(routes)
    ]


def _without_copied(matches: list[Match]) -> list[Match]:
    """A policy from `migrate --emit` takes over from the annotations that it equals."""
    written = [m.binding.early_spec for m in matches if m.binding.key.kind != DERIVED]
    copies = list(filter(None, written))
    return [
        m for m in matches if m.binding.key.kind != DERIVED or m.binding.early_spec not in copies
    ]
