"""The settings of `content.proxy`, in the form that a relay uses."""

import random
from typing import Any

from msgspec import Struct

from phasegate_core.snapshot import backend_key
from phasegate_core.spec.fields import Secrets, ServiceRef, seconds, size_in_bytes
from phasegate_core.spec.upstream import Proxy, Retries
from phasegate_proxy.conditions import Test, compile_test
from phasegate_proxy.request import Request
from phasegate_proxy.upstream.balancing import Chooser, StickyCookie, chooser, round_robin
from phasegate_proxy.upstream.breaker import BreakerSettings
from phasegate_proxy.upstream.pool import Dial, Trust, shared_dial

PlanParts = dict[str, Any]
"""Some of a `Plan`'s fields."""


class Share(Struct, frozen=True):
    backend: str
    percent: int
    when: Test | None = None


class Plan(Struct, eq=False, kw_only=True):
    http2: bool | None = None
    trust: Trust | None = None
    connect_timeout: float = 5.0
    read_timeout: float = 60.0
    idle_timeout: float = 3600.0
    total_timeout: float | None = None
    retries: Retries = Retries()
    choose: Chooser = round_robin
    sticky: StickyCookie | None = None
    ejection_failures: int = 3
    ejection_seconds: float = 10.0
    ejects_on_server_errors: bool = False
    breaker: BreakerSettings | None = None
    split: tuple[Share, ...] = ()
    mirror: Share | None = None
    max_body_size: int | None = None
    dial: Dial = shared_dial(None, None)

    def __post_init__(self) -> None:
        self.dial = shared_dial(self.http2, self.trust)

    def dial_for(self, request: Request) -> Dial:
        """Only HTTP/1.1 can switch protocols, and only HTTP/2 can carry gRPC."""
        return shared_dial(not request.upgrade and self.http2 is not False, self.trust)

    def diverted_to(self, request: Request) -> str | None:
        """The backend that takes this request in place of the location's own."""
        for share in self.split:
            if share.when and share.when(request) and random.random() * 100 < share.percent:
                return share.backend
        draw = random.random() * 100
        for share in self.split:
            if not share.when and (draw := draw - share.percent) < 0:
                return share.backend
        return None


def plan_parts(settings: Proxy, namespace: str, secrets: Secrets) -> PlanParts:
    def key(service: ServiceRef) -> str:
        return backend_key(namespace, service.name, service.port)

    parts: PlanParts = {}
    if settings.protocol:
        parts["http2"] = settings.protocol == "http2"
    if tls := settings.tls:
        authorities = secrets[tls.ca_secret_ref.id] if tls.ca_secret_ref else None
        parts["trust"] = Trust(authorities, tls.server_name, not tls.insecure_skip_verify)
    for name in ("connect", "read", "idle", "total"):
        if duration := getattr(settings.timeouts, name, None):
            parts[f"{name}_timeout"] = seconds(duration)
    if settings.retries:
        parts["retries"] = settings.retries
    if settings.balancing:
        parts["choose"] = chooser(settings.balancing)
    if settings.affinity:
        parts["sticky"] = StickyCookie(settings.affinity)
    if ejection := settings.ejection:
        parts["ejection_failures"] = ejection.failures
        parts["ejection_seconds"] = seconds(ejection.duration)
        parts["ejects_on_server_errors"] = ejection.server_errors
    if breaker := settings.circuit_breaker:
        open_for = seconds(breaker.open_for)
        parts["breaker"] = BreakerSettings(breaker.failures, open_for, breaker.max_requests)
    if settings.split is not None:
        parts["split"] = tuple(
            Share(
                key(entry.service),
                100 if entry.weight is None else entry.weight,
                compile_test(entry.when, otherwise=False) if entry.when else None,
            )
            for entry in settings.split
        )
    if mirror := settings.mirror:
        parts["mirror"] = Share(key(mirror.service), mirror.percent)
    if settings.max_body_size is not None:
        parts["max_body_size"] = size_in_bytes(settings.max_body_size)
    return parts
