"""The way to a release in a cluster. The user's own rights decide: see docs/observability.md."""

import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from typing import Any

import kubernetes.client
import kubernetes.config
import kubernetes.stream
import msgspec

from phasegate_cli.live import Link, LiveError, Target, dial
from phasegate_cli.options import address
from phasegate_core.inspection import ADDRESS_ANNOTATION

_SUFFIX = "-operator"
_PROXY_ADMIN_PORT = 9090
_OURS = "app.kubernetes.io/managed-by=phasegate"
_ADVICE = "; while no operator runs, ask one proxy with --pod NAME"
_SECONDS = 10

_kubernetes: Any = kubernetes


def cluster_link(target: Target) -> Link:
    with _trying("log in to Kubernetes"):
        configuration = _kubernetes.client.Configuration()
        if "KUBERNETES_SERVICE_HOST" in os.environ and not os.environ.get("KUBECONFIG"):
            _kubernetes.config.load_incluster_config(configuration)
        else:
            _kubernetes.config.load_kube_config(
                os.environ.get("KUBECONFIG"), target.context, configuration, persist_config=False
            )
        configuration.retries = False
        client = _kubernetes.client.ApiClient(configuration)
    lease = _find_lease(client, target)
    namespace, name = lease.metadata.namespace, lease.metadata.name.removesuffix(_SUFFIX)
    core = _kubernetes.client.CoreV1Api(client)
    with _trying(f"read Secret {namespace}/{name}-admin"):
        secret = core.read_namespaced_secret(f"{name}-admin", namespace, _request_timeout=_SECONDS)
        token = base64.b64decode(secret.data["token"])
    if target.pod:
        forward = partial(_forward, core, namespace, target.pod, _PROXY_ADMIN_PORT)
        return Link(f"pod {namespace}/{target.pod}", token, forward)
    if not lease.spec.holder_identity:
        raise LiveError(f"no operator of {namespace}/{name} leads just now{_ADVICE}")
    if not (where := (lease.metadata.annotations or {}).get(ADDRESS_ANNOTATION)):
        raise LiveError(f"the operator of {namespace}/{name} runs with --admin off")
    host, port = address(where)
    if (pod := host.removeprefix("pod/")) != host:
        forward = partial(_forward, core, namespace, pod, port)
        return Link(f"the operator in pod {namespace}/{pod}", token, forward, _ADVICE)
    return Link(f"the operator at {where}", token, dial(host, port))


def _find_lease(client: Any, target: Target) -> Any:
    api, namespace = _kubernetes.client.CoordinationV1Api(client), target.namespace or "phasegate"
    options = {"label_selector": _OURS, "_request_timeout": _SECONDS}

    def wanted(leases: Any) -> list[Any]:
        return [
            lease
            for lease in leases.items
            if lease.metadata.name.endswith(_SUFFIX)
            and target.release in (None, lease.metadata.name.removesuffix(_SUFFIX))
        ]

    with _trying(f"list the Leases of namespace {namespace}"):
        found = wanted(api.list_namespaced_lease(namespace, **options))
    if not found and not target.namespace:
        with suppress(LiveError), _trying("list Leases"):
            found = wanted(api.list_lease_for_all_namespaces(**options))
    if not found:
        raise LiveError(f"no Phasegate was found in namespace {namespace}; name its own with -n")
    if len(found) > 1:
        choices = ", ".join(
            f"-n {each.metadata.namespace} --name {each.metadata.name.removesuffix(_SUFFIX)}"
            for each in found
        )
        raise LiveError(f"there are several releases; choose one of: {choices}")
    return found[0]


def _forward(core: Any, namespace: str, pod: str, port: int) -> HTTPConnection:
    """Through the API server and the kubelet, so it is encrypted and no NetworkPolicy applies."""
    with _trying(f"forward a port to pod {namespace}/{pod}"):
        tunnel = _kubernetes.stream.portforward(
            core.connect_get_namespaced_pod_portforward, pod, namespace, ports=str(port)
        )
    connection = HTTPConnection("localhost", port)
    connection.sock = tunnel.socket(port)
    return connection


@contextmanager
def _trying(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The library lets parsers', plugins' and sockets' errors through.
        cause = str(getattr(error, "reason", None) or error)
        with suppress(msgspec.DecodeError, KeyError, TypeError):
            body = getattr(error, "body", None) or cause[cause.rfind('{"kind"') :].rstrip("'\\n")
            cause = msgspec.json.decode(body)["message"]
        raise LiveError(f"cannot {action}: {' '.join(cause.split())}") from None
