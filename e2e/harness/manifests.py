"""Builders of Kubernetes objects. By default, Ingress `app` sends HOST to Service `web`."""

import base64
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import yaml

from e2e.harness.credentials import Certificate

HOST = "app.example.com"
NAMESPACE = "demo"

Manifest = dict[str, Any]
Manifests = Manifest | str | Iterable["Manifests"]


class Endpoint(Protocol):
    host: str
    port: int


def to_yaml(*manifests: Manifests) -> str:
    """One file from objects, YAML text, and nested lists of either."""

    def documents(item: Manifests) -> Iterator[str]:
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            yield yaml.safe_dump(item)
        else:
            for part in item:
                yield from documents(part)

    return "\n---\n".join(documents(manifests))


def _object(api_version: str, kind: str, name: str, namespace: str, **rest: Any) -> Manifest:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}


def ingress(
    name: str = "app",
    host: str | None = HOST,
    paths: Mapping[str, str] | None = None,
    *,
    path_type: str = "Prefix",
    port: int = 80,
    tls: str | None = None,
    annotations: Mapping[str, str] | None = None,
    namespace: str = NAMESPACE,
) -> Manifest:
    """`paths` maps each path to a Service's name. `tls` names the host's Secret."""
    rule: Manifest = {"host": host} if host else {}
    rule["http"] = {
        "paths": [
            {
                "path": path,
                "pathType": path_type,
                "backend": {"service": {"name": backend, "port": {"number": port}}},
            }
            for path, backend in (paths or {"/": "web"}).items()
        ]
    }
    spec: Manifest = {"ingressClassName": "phasegate", "rules": [rule]}
    if tls:
        spec["tls"] = [{"hosts": [host], "secretName": tls}]
    manifest = _object("networking.k8s.io/v1", "Ingress", name, namespace, spec=spec)
    if annotations:
        manifest["metadata"]["annotations"] = dict(annotations)
    return manifest


def service(
    name: str, *endpoints: Endpoint, app_protocol: str | None = None, namespace: str = NAMESPACE
) -> list[Manifest]:
    """A Service on port 80, then one EndpointSlice for each endpoint."""
    port: Manifest = {"name": "http", "port": 80}
    if app_protocol:
        port["appProtocol"] = app_protocol
    return [
        _object("v1", "Service", name, namespace, spec={"ports": [port]}),
        *(endpoint_slice(name, endpoint, namespace=namespace) for endpoint in endpoints),
    ]


def external_service(name: str, external_name: str, namespace: str = NAMESPACE) -> Manifest:
    spec = {"type": "ExternalName", "externalName": external_name}
    return _object("v1", "Service", name, namespace, spec=spec)


def endpoint_slice(
    service: str,
    endpoint: Endpoint,
    *,
    name: str | None = None,
    namespace: str = NAMESPACE,
    **conditions: bool,
) -> Manifest:
    manifest = _object(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        name or f"{service}-{endpoint.port}",
        namespace,
        addressType="IPv6" if ":" in endpoint.host else "IPv4",
        ports=[{"name": "http", "port": endpoint.port}],
        endpoints=[{"addresses": [endpoint.host], "conditions": conditions or {"ready": True}}],
    )
    manifest["metadata"]["labels"] = {"kubernetes.io/service-name": service}
    return manifest


def policy(
    name: str = "app", target: str = "app", *, namespace: str = NAMESPACE, **spec: Any
) -> Manifest:
    spec = {"targetRefs": [{"kind": "Ingress", "name": target}], **spec}
    return _object("phasegate.dev/v1alpha1", "GatewayPolicy", name, namespace, spec=spec)


def platform_policy(name: str = "platform", **spec: Any) -> Manifest:
    return policy(name, namespace="phasegate", targetRefs=[{"kind": "IngressClass"}], **spec)


def secret(name: str, data: Mapping[str, bytes], namespace: str = NAMESPACE) -> Manifest:
    encoded = {key: base64.b64encode(value).decode() for key, value in data.items()}
    return _object("v1", "Secret", name, namespace, data=encoded)


def scripts(config_map: str = "scripts", /, **modules: str) -> Manifest:
    data = {f"{name}.py": textwrap.dedent(text).lstrip("\n") for name, text in modules.items()}
    manifest = _object("v1", "ConfigMap", config_map, "phasegate", data=data)
    manifest["metadata"]["labels"] = {"phasegate.dev/scripts": "true"}
    return manifest


def tls_secret(name: str, *chain: Certificate, namespace: str = NAMESPACE) -> Manifest:
    """The certificates in the order given, with the key of the one that is not an authority."""
    leaf = next(certificate for certificate in chain if not certificate.is_authority)
    data = {"tls.crt": b"".join(certificate.pem for certificate in chain), "tls.key": leaf.key_pem}
    return {**secret(name, data, namespace), "type": "kubernetes.io/tls"}
