"""The backend table: each Service port in use, with the endpoints to send to."""

from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from phasegate_core.networks import is_address
from phasegate_core.snapshot import Backend
from phasegate_operator.render.interface import Manifest, ObjectKey, Problem, Settings
from phasegate_operator.render.links import Contributions, Links, store
from phasegate_operator.render.objects import Metadata, Partial, invalid, read
from phasegate_operator.render.routes import FIRST_PORT, ServicePort

_HTTP2 = frozenset(("kubernetes.io/h2c", "h2c", "http2", "grpc", "h2", "grpcs"))
_TLS = frozenset(("https", "kubernetes.io/wss", "wss", "h2", "grpcs"))


class _Port(Partial, frozen=True, kw_only=True):
    name: str = ""
    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    protocol: str = "TCP"
    app_protocol: str = ""


class _Service(Partial, frozen=True, kw_only=True):
    type: str = ""
    external_name: str = ""
    cluster_ip: str = msgspec.field(default="", name="clusterIP")
    ip_families: list[str] = []
    ports: list[_Port] = []


class _Conditions(Partial, frozen=True, kw_only=True):
    ready: bool = True
    serving: bool = True
    terminating: bool = False


class _Endpoint(Partial, frozen=True, kw_only=True):
    addresses: list[str] = []
    conditions: _Conditions = _Conditions()


class _SliceManifest(Partial, frozen=True, kw_only=True):
    metadata: Metadata = Metadata()
    address_type: Literal["IPv4", "IPv6", "FQDN"] = "IPv4"
    ports: list[_Port] = []
    endpoints: list[_Endpoint] = []


class _Slice(Struct, frozen=True):
    family: str
    ports: dict[str, int]
    ready: tuple[str, ...]
    draining: tuple[str, ...]
    """Terminating but still serving: used only while nothing is ready."""


class Backends:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._services: dict[ObjectKey, _Service] = {}
        self._slices: Contributions[ObjectKey, ObjectKey, _Slice] = Contributions()
        self._uses: Links[ObjectKey, ServicePort] = Links()
        self._service_of: Links[ServicePort, ObjectKey] = Links()
        self._missing: dict[ServicePort, str] = {}
        self._stale: set[ServicePort] = set()

    def set_service(
        self, key: ObjectKey, manifest: Manifest | None, problems: list[Problem]
    ) -> None:
        service = None
        if manifest is not None:
            service = read(_Service, manifest.get("spec"), "spec", problems)
        if store(self._services, key, service):
            self._stale.update(self._service_of.users(key))

    def set_slice(self, key: ObjectKey, manifest: Manifest | None, problems: list[Problem]) -> None:
        given = {} if manifest is None else _read_slice(key, manifest, problems)
        for service in self._slices.replace(key, given):
            self._stale.update(self._service_of.users(service))

    def use(self, user: ObjectKey, ports: Iterable[ServicePort]) -> None:
        for port in self._uses.link(user, ports):
            self._service_of.link(port, [port.service_key] if port in self._uses else [])
            self._stale.add(port)

    def problem(self, field: str, port: ServicePort) -> Problem | None:
        found = self._missing.get(port) if port in self._uses else self._resolve(port)
        return Problem("warning", "RefNotFound", field, found) if isinstance(found, str) else None

    def refresh(self, restate: set[ObjectKey]) -> dict[str, Backend | None]:
        """The entries that may have changed. Users whose problems changed join `restate`."""
        entries: dict[str, Backend | None] = {}
        for port in self._stale:
            found = self._resolve(port) if port in self._uses else None
            entries[port.key] = found if isinstance(found, Backend) else None
            if store(self._missing, port, found if isinstance(found, str) else None):
                restate.update(self._uses.users(port))
        self._stale = set()
        return entries

    def _resolve(self, wanted: ServicePort) -> Backend | str:
        """The backend, or what is missing."""
        key, overrides = wanted.service_key, self._settings.backends
        service = self._services.get(key)
        ports = (port for port in service.ports if port.protocol == "TCP") if service else ()
        port = next(
            (port for port in ports if wanted.port in (port.name, port.port, FIRST_PORT)), None
        )
        server_name, named = f"{key.name}.{key.namespace}.svc", False
        if override := overrides.get(key.id) or overrides.get(key.name):
            endpoints = override
        elif service is None:
            return f"{key} was not found"
        elif service.type == "ExternalName" and (port or isinstance(wanted.port, int)):
            if not service.external_name:
                return f"{key} has no externalName"
            server_name, named = service.external_name.removesuffix("."), True
            endpoints = ((service.external_name, port.port if port else int(wanted.port)),)
        elif port is None:
            return f"{key} has no TCP port {wanted.port}"
        elif wanted.cluster_ip and is_address(service.cluster_ip):
            endpoints = ((service.cluster_ip, port.port),)
        else:
            endpoints, named = self._endpoints(key, service, port.name)
        protocol = port.app_protocol.lower() if port else ""
        return Backend(
            endpoints=endpoints,
            http2=protocol in _HTTP2,
            tls=protocol in _TLS,
            server_name=server_name,
            restricted=named and self._settings.cluster,
        )

    def _endpoints(
        self, key: ObjectKey, service: _Service, port: str
    ) -> tuple[tuple[tuple[str, int], ...], bool]:
        """The endpoints to use, and whether some are names."""
        slices = [each for each in self._slices.to(key) if port in each.ports]
        live = [(each, each.ready) for each in slices if each.ready]
        live = live or [(each, each.draining) for each in slices if each.draining]
        # A dual-stack Service lists each pod once for each family.
        live = [pair for pair in live if pair[0].family in service.ip_families[:1]] or live
        endpoints = {(host, each.ports[port]) for each, hosts in live for host in hosts}
        return tuple(sorted(endpoints)), any(each.family == "FQDN" for each, _ in live)


def _read_slice(
    key: ObjectKey, manifest: Manifest, problems: list[Problem]
) -> dict[ObjectKey, _Slice]:
    """The slice, under the key of its Service."""
    found = read(_SliceManifest, manifest, "", problems)
    ready, draining = [], []
    for index, endpoint in enumerate(found.endpoints):
        for address in endpoint.addresses[:1]:  # Kubernetes gives the others no meaning
            if found.address_type != "FQDN" and not is_address(address):
                message = f"{address[:300]!r} is not an IP address; a name needs addressType: FQDN"
                problems += invalid([(f"endpoints[{index}].addresses[0]", message)])
            elif endpoint.conditions.ready:
                ready.append(address)
            elif endpoint.conditions.serving and endpoint.conditions.terminating:
                draining.append(address)
    service = found.metadata.labels.get("kubernetes.io/service-name")
    if not service:
        return {}
    ports = {port.name: port.port for port in found.ports if port.port and port.protocol == "TCP"}
    slim = _Slice(found.address_type, ports, tuple(ready), tuple(draining))
    return {ObjectKey("Service", key.namespace, service): slim}
