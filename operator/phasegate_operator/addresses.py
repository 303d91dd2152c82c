"""Phasegate's own addresses, read from the Services in the controller's namespace."""

from collections.abc import Mapping

from phasegate_core.networks import is_address
from phasegate_operator.options import Options
from phasegate_operator.render.interface import Manifest, ObjectKey

_NAME_LABEL = "app.kubernetes.io/name"
_SERVICE_LABEL = "kubernetes.io/service-name"


class Addresses:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._objects: dict[str, dict[str, Manifest]] = {"Service": {}, "EndpointSlice": {}}
        self.own: tuple[str, ...] = ()
        """Of the release's Services and pods, which tenants may not name as destinations."""
        self.published: list[dict[str, str]] = self._published()
        """Where clients reach the proxies, as an Ingress's status spells it."""

    def update(self, changes: Mapping[ObjectKey, Manifest | None]) -> None:
        namespace = self._options.namespace
        keys = [key for key in changes if key.namespace == namespace and key.kind in self._objects]
        for key in keys:
            if manifest := changes[key]:
                self._objects[key.kind][key.name] = manifest
            else:
                self._objects[key.kind].pop(key.name, None)
        if keys:
            self.own, self.published = self._own(), self._published()

    def _own(self) -> tuple[str, ...]:
        services = {
            name: service
            for name, service in self._objects["Service"].items()
            if _label(service, _NAME_LABEL) == "phasegate"
        }
        addresses = {ip for service in services.values() for ip in _cluster_ips(service)}
        for endpoint_slice in self._objects["EndpointSlice"].values():
            if _label(endpoint_slice, _SERVICE_LABEL) in services:
                for endpoint in endpoint_slice.get("endpoints") or ():
                    addresses.update(filter(is_address, endpoint["addresses"]))
        return tuple(sorted(addresses))

    def _published(self) -> list[dict[str, str]]:
        addresses = list(self._options.publish_addresses)
        service = self._objects["Service"].get(self._options.own("Service", "proxy").name)
        if service and not addresses:
            balancers = service.get("status", {}).get("loadBalancer", {}).get("ingress", ())
            addresses = [entry.get("ip") or entry.get("hostname") for entry in balancers]
            addresses += service["spec"].get("externalIPs", ())
            if not addresses and service["spec"].get("type") != "LoadBalancer":
                addresses = _cluster_ips(service)
        return [
            {"ip" if is_address(address) else "hostname": address}
            for address in sorted(set(filter(None, addresses)))
        ]


def _label(manifest: Manifest, name: str) -> object:
    return manifest["metadata"].get("labels", {}).get(name)


def _cluster_ips(service: Manifest) -> list[str]:
    return list(filter(is_address, service["spec"].get("clusterIPs", ())))
