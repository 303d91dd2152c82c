"""The settings of `content.proxy`, in the form that a relay uses."""

import random
from math import inf
from typing import Any

from msgspec import Struct

from phasegate_core.snapshot import Certificate, Handshake, backend_key
from phasegate_core.spec.fields import Secrets, ServiceRef, seconds, size_in_bytes
from phasegate_core.spec.upstream import ErrorPages, Proxy, Retries, body_limit
from phasegate_proxy.conditions import Test, compile_test
from phasegate_proxy.request import Request
from phasegate_proxy.upstream import rewrites
from phasegate_proxy.upstream.backends import Backend, Backends, Endpoint, Members
from phasegate_proxy.upstream.balancing import (
    Chooser,
    StickyCookie,
    chooser,
    ewma,
    note_latency,
    round_robin,
)
from phasegate_proxy.upstream.breaker import BreakerSettings
from phasegate_proxy.upstream.copying import Copying
from phasegate_proxy.upstream.pool import Dial, Trust, Wording, shared_dial

PlanParts = dict[str, Any]
"""Some of a `Plan`'s fields."""


class Share(Struct, frozen=True):
    backend: str
    percent: float
    when: Test | None = None
    sticky: bool = True


class Plan(Struct, eq=False, kw_only=True):
    http2: bool | None = None
    trust: Trust | None = None
    connect_timeout: float = 5.0
    read_timeout: float = 60.0
    idle_timeout: float = 3600.0
    send_timeout: float | None = None
    total_timeout: float | None = None
    is_http10: bool = False
    connection: str | None = None
    retries: Retries = Retries()
    retry_window: float = inf
    choose: Chooser = round_robin
    sticky: StickyCookie | None = None
    ejection_failures: int = 3
    ejection_seconds: float = 10.0
    ejects_on_server_errors: bool = False
    breaker: BreakerSettings | None = None
    split: tuple[Share, ...] = ()
    mirror: Copying | None = None
    fallback: str | None = None
    error_pages: tuple[str, ErrorPages] | None = None
    """With their backend's key."""
    bandwidth: tuple[int, int] | None = None
    """Bytes a second, and bytes before that applies."""
    max_body_size: float | None = None
    location_rewrite: rewrites.Rewrite | None = None
    cookie_domain_rewrite: rewrites.Rewrite | None = None
    cookie_path_rewrite: rewrites.Rewrite | None = None
    dial: Dial = shared_dial(None, None)
    diverts: bool = False
    """Whether a request, or a copy of it, may go to a backend other than its location's."""
    amends_head: bool = False

    def __post_init__(self) -> None:
        self.dial = shared_dial(self.http2, self.trust, Wording(self.is_http10, self.connection))
        self.diverts = bool(self.split or self.fallback or self.mirror)
        self.amends_head = bool(self.sticky or self.choose is ewma or any(self._rewrites()))

    def _rewrites(self) -> tuple[rewrites.Rewrite | None, ...]:
        return self.location_rewrite, self.cookie_domain_rewrite, self.cookie_path_rewrite

    def amended(
        self, headers: bytes, endpoint: Endpoint, members: Members, request: Request
    ) -> bytes:
        if self.choose is ewma:
            note_latency(endpoint, request)
        for rewrite in filter(None, self._rewrites()):
            headers = rewrite(headers, request)
        return headers + self.sticky.header(endpoint, members, request) if self.sticky else headers

    def dial_for(self, request: Request) -> Dial:
        """Only HTTP/1.1 can switch protocols, and only HTTP/2 can carry gRPC."""
        return shared_dial(not request.upgrade and self.http2 is not False, self.trust)

    def divide(self, request: Request, own: Backend | None, backends: Backends) -> Backend | None:
        """The backend that `split` gives this request. One with no endpoints gets none."""
        offers = [
            (share, backend)
            for share in self.split
            if share.percent
            and can_serve(backend := backends.get(share.backend))
            and (not share.when or share.when(request))
        ]
        # Conditions that leave nothing to chance outrank the cookie, which outranks chance.
        certain = (backend for share, backend in offers if share.when and share.percent == 100)
        if self.sticky:
            candidates = [backend for share, backend in offers if share.sticky]
            if own and sum(share.percent for share, _ in offers if not share.when) < 100:
                candidates.append(own)
            known = (each for each in candidates if self.sticky.endpoint(each.members, request))
            if chosen := next(certain, None) or next(known, None):
                return chosen
        for share, backend in offers:
            if share.when and random.random() * 100 < share.percent:
                return backend
        draw = random.random() * 100
        for share, backend in offers:
            if not share.when and (draw := draw - share.percent) < 0:
                return backend
        return own


def can_serve(backend: Backend) -> bool:
    return bool(backend.members.endpoints) or backend.resolved_until < inf


def plan_parts(settings: Proxy, namespace: str, secrets: Secrets) -> PlanParts:
    def key(service: ServiceRef) -> str:
        return backend_key(namespace, service.name, service.port)

    parts: PlanParts = {}
    if settings.protocol:
        parts["http2"] = settings.protocol == "http2"
        parts["is_http10"] = settings.protocol == "http1.0"
    if settings.connection:
        parts["connection"] = settings.connection
    if tls := settings.tls:
        authorities = secrets[tls.ca_secret_ref.id] if tls.ca_secret_ref else None
        identity = None
        if tls.client_secret_ref:
            chain, private_key = tls.client_secret_ref.chain_and_key(secrets)
            identity = Certificate(chain=chain, key=private_key)
        parts["trust"] = Trust(
            authorities,
            tls.server_name,
            not tls.insecure_skip_verify,
            identity,
            Handshake(versions=tuple(tls.versions), ciphers=tls.ciphers),
            tls.send_server_name,
            tls.verify_depth,
        )
    for name in ("connect", "read", "idle", "send", "total"):
        if duration := getattr(settings.timeouts, name, None):
            parts[f"{name}_timeout"] = seconds(duration)
    if retries := settings.retries:
        parts["retries"] = retries
        parts["retry_window"] = seconds(retries.within) if retries.within else inf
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
                entry.sticky,
            )
            for entry in settings.split
        )
    if mirror := settings.mirror:
        parts["mirror"] = Copying(mirror, key(mirror.service) if mirror.service else None)
    if settings.fallback:
        parts["fallback"] = key(settings.fallback)
    if pages := settings.error_pages:
        parts["error_pages"] = key(pages.service), pages
    if bandwidth := settings.bandwidth:
        parts["bandwidth"] = size_in_bytes(bandwidth.rate), size_in_bytes(bandwidth.after)
    for name, replacements, build in (
        ("location", settings.rewrite_location, rewrites.of_locations),
        ("cookie_domain", settings.rewrite_cookie_domain, rewrites.of_cookie_domains),
        ("cookie_path", settings.rewrite_cookie_path, rewrites.of_cookie_paths),
    ):
        if replacements is not None:
            parts[f"{name}_rewrite"] = build(replacements)
    if settings.max_body_size is not None:
        parts["max_body_size"] = body_limit(settings.max_body_size)
    return parts
