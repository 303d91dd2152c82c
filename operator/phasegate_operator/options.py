"""How one operator is set up, and the names of the objects that it keeps."""

from pathlib import Path

from msgspec import Struct

from phasegate_operator.render.interface import NginxSettings, ObjectKey, Settings

Address = tuple[str, int]
"""An empty host means every address."""


class StartupError(Exception):
    """The operator cannot run as it was set up. The message names the cause."""


class Options(Struct, frozen=True, kw_only=True):
    name: str
    namespace: str
    ingress_class: str
    watch_namespaces: tuple[str, ...]
    """Empty for the whole cluster."""
    default_certificate: str | None
    publish_addresses: tuple[str, ...]
    shadow: bool = False
    """Another controller is in charge of the same Ingresses: leave no mark on them."""
    nginx: NginxSettings = NginxSettings()
    feed: Address
    webhook: Address | None
    admin: Address | None
    credentials: Path | None

    @property
    def namespaces(self) -> frozenset[str]:
        """The namespaces to watch. The empty name stands for all of them."""
        return frozenset(
            [*self.watch_namespaces, self.namespace] if self.watch_namespaces else [""]
        )

    def watches(self, namespace: str) -> bool:
        return not self.namespaces.isdisjoint(("", namespace))

    @property
    def render_settings(self) -> Settings:
        return Settings(
            namespace=self.namespace,
            ingress_class=self.ingress_class,
            cluster=True,
            default_certificate=self.default_certificate,
            nginx=self.nginx,
        )

    def own(self, kind: str, role: str) -> ObjectKey:
        return ObjectKey(kind, self.namespace, f"{self.name}-{role}")
