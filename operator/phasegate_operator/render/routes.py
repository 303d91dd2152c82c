"""The route model: what one object asks for, whichever API it was written in."""

from enum import IntEnum
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from phasegate_core.paths import read_path
from phasegate_core.snapshot import Redirection, backend_key
from phasegate_operator.render.interface import ObjectKey, Problem

FIRST_PORT = "*"
DERIVED = "Annotations"
"""The kind in the key of a `DerivedPolicy`."""


class ServicePort(NamedTuple):
    namespace: str
    service: str
    port: int | str
    """A number, a name or `FIRST_PORT`."""
    cluster_ip: bool = False
    """The Service's own address stands in for its endpoints."""

    @property
    def key(self) -> str:
        return backend_key(*self[:3]) + ("/clusterIP" if self.cluster_ip else "")

    @property
    def service_key(self) -> ObjectKey:
        return ObjectKey("Service", self.namespace, self.service)


class Route(Struct, frozen=True, kw_only=True):
    field: str
    """Where the object says this."""
    path: str = "/"
    match: Literal["exact", "prefix", "start", "regex", "fallback"]
    written: str = ""
    """A rule's own path, which is its pattern if the host comes to use patterns."""
    open_ended: bool = False
    """The rule leaves it to the controller how that path is matched."""
    backend: ServicePort | None
    closed: str | None = None
    challenge: bool = False
    """It has the form of an HTTP-01 solver's route."""
    redirect: Redirection | None = None
    """In place of a backend. No rule spells such a route, so it is never in conflict with one."""
    yields: bool = False
    """Whether a rule for the same path comes before the redirect or fallback, or after it."""


class Looseness(IntEnum):
    """How a TLS offer comes to apply to a host. The lowest gives it its certificate."""

    NAMED = 0
    WILDCARD = 1
    UNNAMED = 2
    BORROWED = 3
    """It is for another host, which this one stands in for."""


class TlsOffer(Struct, frozen=True):
    """A host speaks TLS, with this Secret or else the default certificate."""

    field: str
    secret: ObjectKey | None
    looseness: Looseness


class HostRoutes(Struct, frozen=True, kw_only=True):
    field: str
    target_name: str
    """The `host` of a policy target that means this host."""
    routes: tuple[Route, ...] = ()
    tls: tuple[TlsOffer, ...] = ()
    stands_in: bool = False
    """These routes, or the alias, count only while the host has no rule of its own."""
    alias_of: str | None = None


class DerivedPolicy(Struct, frozen=True):
    """A GatewayPolicy spec that stands for annotations."""

    suffix: str
    """Tells apart those of one object."""
    spec: dict[str, Any]
    origins: dict[str, str]
    """For fields of the spec, where the object says what they came from."""
    host_wide: bool = False
    """Other objects' locations on the same hosts run it too."""

    def key(self, source: ObjectKey) -> ObjectKey:
        return ObjectKey(DERIVED, source.namespace, f"{source.name}:{self.suffix}")

    def blamed(self, problem: Problem) -> Problem:
        """A problem of the spec, as one of its source."""
        field = problem.field
        while field and field not in self.origins:
            field = field[: max(field.rfind("."), field.rfind("["), 0)]
        inside = (origin for at, origin in self.origins.items() if at.startswith(problem.field))
        return replace(problem, field=self.origins.get(field) or next(inside, ""))


class RouteSet(Struct, frozen=True, kw_only=True):
    key: ObjectKey
    uid: str
    generation: int
    created: str
    labels: dict[str, str]
    class_name: str | None
    hosts: dict[str, HostRoutes]
    last_resort: Route | None = None
    """Offered for hosts that nobody serves. Unlike a route of `ANY_HOST`, it claims nothing."""
    required_policies: tuple[str, ...] = ()
    closed: str | None = None
    problems: tuple[Problem, ...] = ()
    annotations: dict[str, str] = {}
    derived: tuple[DerivedPolicy, ...] = ()
    needs: tuple[ObjectKey, ...] = ()
    """The Secrets and ConfigMaps that `derived` was made from."""
    guards: frozenset[str] = frozenset()
    """The annotations that could refuse a request."""
    guards_host: bool = False
    """One of those guards whole hosts, which therefore close if it cannot be applied."""
    reroutes: str | None = None
    """The field with a rewrite after which nginx would choose the location again."""
    canary: bool = False
    """Its routes only add their derived policies to the same routes of another set."""

    def backends(self) -> list[tuple[Route, ServicePort]]:
        routes = (route for host in self.hosts.values() for route in host.routes)
        return [(route, route.backend) for route in routes if route.backend]

    def secrets(self) -> list[tuple[str, ObjectKey]]:
        offers = (offer for host in self.hosts.values() for offer in host.tls)
        return [(offer.field, offer.secret) for offer in offers if offer.secret]


def normal_path(path: str, *, prefix: bool) -> str:
    """`path` as the proxy will read it from a request. Raises `BadPathError`."""
    text = read_path(path.encode()).text
    return (text.rstrip("/") or "/") if prefix else text


def wildcard_of(host: str) -> str:
    return "*." + host.partition(".")[2]
