"""All that the renderer knows, and the questions that can be asked of it without changing it."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from phasegate_core.spec.policy import SharedHost
from phasegate_operator.render.backends import Backends
from phasegate_operator.render.catalogue import Catalogue
from phasegate_operator.render.certificates import Certificates
from phasegate_operator.render.classes import Classes
from phasegate_operator.render.hosts import Assembly
from phasegate_operator.render.interface import Memory, ObjectKey, Problem, Settings, Status
from phasegate_operator.render.links import Contributions, Links
from phasegate_operator.render.nginx.controller import Controller
from phasegate_operator.render.nginx.translate import Translation, translate
from phasegate_operator.render.objects import Data
from phasegate_operator.render.placement import Match, Part, Placement
from phasegate_operator.render.policies import Binding, Resolved
from phasegate_operator.render.routes import DERIVED, DerivedPolicy, RouteSet
from phasegate_operator.render.scripts import Shelf
from phasegate_operator.render.targets import Hook, Target, hooks_of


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
        self.hooks: Links[ObjectKey, Hook] = Links()
        self.ordinary_services: Links[ObjectKey, ObjectKey] = Links()
        """Services that get ordinary traffic, which makes them no HTTP-01 solvers."""
        self.parts: Contributions[ObjectKey, str, Part] = Contributions()
        self.claims = dict(memory.claims)
        self.shares: dict[str, SharedHost] = {}
        self.nginx = Controller(settings, memory.nginx_config)

    def translate(self, routes: RouteSet, data: Data | None = None) -> Translation | None:
        """The route set with its annotations applied, if it is served."""
        if not self.classes.served_as(routes.class_name):
            return None
        return translate(routes, self.settings, self.nginx.values, data or self.data)

    def tenant_matches(self, routes: RouteSet) -> list[Match]:
        return matches_of(self.catalogue.candidates(hooks_of(routes)), routes)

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

    def derived_problems(
        self, policy: DerivedPolicy, resolved: Resolved, placing: Iterable[Problem]
    ) -> Iterator[Problem]:
        found = (*placing, *self.policy_problems(resolved, lambda _: True))
        return map(policy.blamed, filter(None, found))

    def policy_problems(
        self, resolved: Resolved, is_hit: Callable[[Target], bool]
    ) -> Iterator[Problem | None]:
        yield from resolved.problems
        yield from (self.backends.problem(*use) for use in resolved.backends)
        binding = resolved.binding
        for target in binding.targets:
            if target.kind == "IngressClass":
                if not binding.platform or not target.name or self.classes.serves(target.name):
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


def with_problems(status: Status, problems: Iterable[Problem | None]) -> Status:
    return replace(status, problems=tuple(sorted(set(filter(None, problems)))))
