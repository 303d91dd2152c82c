"""What goes into the renderer and what comes out."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from phasegate_core.snapshot import ScriptRevision, Update

Manifest = Mapping[str, Any]

DEFAULT_CLASS = "phasegate"

API_VERSIONS = {
    "ConfigMap": "v1",
    "EndpointSlice": "discovery.k8s.io/v1",
    "GatewayPolicy": "phasegate.dev/v1alpha1",
    "Ingress": "networking.k8s.io/v1",
    "IngressClass": "networking.k8s.io/v1",
    "Secret": "v1",
    "Service": "v1",
}
"""The kinds that the renderer reads."""


class ObjectKey(NamedTuple):
    kind: str
    namespace: str
    """Empty for an IngressClass."""
    name: str

    @property
    def id(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def is_policy(self) -> bool:
        return self.kind == "GatewayPolicy"

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


class NginxSettings(Struct, frozen=True, kw_only=True):
    compat: bool = False
    """Serve class `nginx` too, with ingress-nginx's defaults and quirks."""
    config_map: ObjectKey = ObjectKey("ConfigMap", "ingress-nginx", "ingress-nginx-controller")
    """Read only in compatibility mode."""
    limit_scope: Literal["pod", "cluster"] = "pod"
    """Of `limit-rps`, `limit-rpm` and `limit-connections`."""


class Settings(Struct, frozen=True, kw_only=True):
    namespace: str = "phasegate"
    """The controller's own namespace, where platform policies live."""
    ingress_class: str | None = DEFAULT_CLASS
    """With None, every Ingress is served."""
    controller: str = "phasegate.dev/ingress-controller"
    cluster: bool = False
    """Wait for the rest of an apply, restrict tenants' destinations, and follow `controller`."""
    default_certificate: str | None = None
    """`NAMESPACE/NAME` of a TLS Secret."""
    backends: Mapping[str, tuple[tuple[str, int], ...]] = {}
    """Endpoints that stand in for a Service's, by `NAMESPACE/SERVICE` or `SERVICE`."""
    nginx: NginxSettings = NginxSettings()


Reason = Literal[
    "Invalid",
    "Unsupported",
    "Conflict",
    "HostTaken",
    "Closed",
    "LastGoodRevision",
    "NoClaims",
    "TargetNotFound",
    "RefNotFound",
    "InvalidRef",
]


class Problem(Struct, frozen=True, order=True):
    severity: Literal["error", "warning"]
    """What may only be waiting for another object to arrive is a warning."""
    reason: Reason
    field: str
    """As in `spec.access[1].jwt.secretRef`. Empty for the object as a whole."""
    message: str

    @property
    def is_own_error(self) -> bool:
        """No edit of an object that it refers to would put it right."""
        return self.severity == "error" and self.reason != "InvalidRef"

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class Status(Struct, frozen=True, kw_only=True):
    """The verdict on one revision of an object."""

    uid: str = ""
    generation: int = 0
    problems: tuple[Problem, ...] = ()
    applied: bool = True
    """This revision of a policy is in the snapshot, or this Ingress is being served."""

    @property
    def rejections(self) -> list[Problem]:
        """`Accepted` is true if there are none."""
        return [p for p in self.problems if p.is_own_error or p.reason == "TargetNotFound"]

    @property
    def cautions(self) -> list[Problem]:
        """They leave every condition true."""
        return [p for p in self.problems if p.reason == "NoClaims"]

    @property
    def unresolved(self) -> list[Problem]:
        """`ResolvedRefs` is true if there are none."""
        return [p for p in self.problems if p.reason in ("RefNotFound", "InvalidRef")]


class ScriptMemory(Struct, frozen=True, kw_only=True, omit_defaults=True):
    revisions: dict[str, tuple[ScriptRevision, ...]] = {}
    """The latest revisions of each script that passed the checks, newest first."""
    sources: dict[str, str] = {}


class Memory(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """What cannot be worked out from the objects, and so must outlive a restart."""

    claims: dict[str, str] = {}
    """The namespace that holds each host."""
    last_good: dict[str, dict[str, Any]] = {}
    """The last usable `spec` of each platform policy, by name. It holds no Secret's value."""
    last_lists: dict[str, dict[str, bytes]] = {}
    """The last usable address lists of each platform policy, by its name and `NetworksRef.id`."""
    nginx_config: dict[str, str] = {}
    """The last usable value of each key of ingress-nginx's ConfigMap."""
    scripts: ScriptMemory = msgspec.field(default_factory=ScriptMemory)


class Rendered(Struct, frozen=True, kw_only=True):
    """What one call changed."""

    update: Update
    """The first is `full`. The publisher sets `version` and `own_addresses`."""
    statuses: dict[ObjectKey, Status | None] = {}
    """None for an object that is gone or not ours."""
    wanted: dict[ObjectKey, bool] = {}
    """Secrets and ConfigMaps that are now needed (True) or no longer needed (False)."""
    memory_changed: bool = False
    retry_at: float | None = None
    """When to render again, even if nothing changes."""

    def then(self, later: "Rendered") -> "Rendered":
        """Both results as one, so that the state between them is never published."""
        first, second = self.update, later.update
        tables = {
            name: getattr(first, name) | getattr(second, name)
            for name in ("hosts", "policies", "backends", "certificates", "scripts", "switches")
        }
        if first.full:
            tables = {
                name: {key: entry for key, entry in table.items() if entry is not None}
                for name, table in tables.items()
            }
        return Rendered(
            update=replace(first, **tables),
            statuses=self.statuses | later.statuses,
            wanted=self.wanted | later.wanted,
            memory_changed=self.memory_changed or later.memory_changed,
            retry_at=later.retry_at,
        )
