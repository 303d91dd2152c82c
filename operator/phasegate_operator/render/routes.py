"""The route model: what one object asks for, whichever API it was written in."""

from typing import Literal, NamedTuple

from msgspec import Struct

from phasegate_core.paths import read_path
from phasegate_core.snapshot import backend_key
from phasegate_operator.render.interface import ObjectKey, Problem


class ServicePort(NamedTuple):
    namespace: str
    service: str
    port: int | str

    @property
    def key(self) -> str:
        return backend_key(*self)

    @property
    def service_key(self) -> ObjectKey:
        return ObjectKey("Service", self.namespace, self.service)


class Route(Struct, frozen=True, kw_only=True):
    field: str
    """Where the object says this."""
    path: str = "/"
    match: Literal["exact", "prefix", "fallback"]
    backend: ServicePort | None
    closed: str | None = None
    challenge: bool = False
    """It has the form of an HTTP-01 solver's route."""


class TlsOffer(Struct, frozen=True):
    """A host speaks TLS, with this Secret or else the default certificate."""

    field: str
    secret: ObjectKey | None
    looseness: int
    """0 if it names the host, 1 if a wildcard covers it, 2 if it names no host at all."""


class HostRoutes(Struct, frozen=True, kw_only=True):
    field: str
    target_name: str
    """The `host` of a policy target that means this host."""
    routes: tuple[Route, ...] = ()
    tls: tuple[TlsOffer, ...] = ()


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
