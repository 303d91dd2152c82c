"""Where every protocol's requests come in: routes one, and says who sent it."""

import re
from collections.abc import Callable, Sequence
from time import monotonic

from phasegate_core.paths import BadPathError, Path, read_path
from phasegate_proxy import fields, forwarded
from phasegate_proxy.body import RequestBody
from phasegate_proxy.conditions import AMBIGUOUS_PATH
from phasegate_proxy.configuration import Configuration
from phasegate_proxy.deadlines import Watch
from phasegate_proxy.exchange import Downstream, Exchange
from phasegate_proxy.forwarded import Network, Peer, read_host
from phasegate_proxy.memo import Memo
from phasegate_proxy.overload import Overload
from phasegate_proxy.pipeline import Pipeline
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.router import Route
from phasegate_proxy.steps.redirect import redirect_by
from phasegate_proxy.upstream import stand_ins
from phasegate_proxy.upstream.interfaces import Sink
from phasegate_proxy.upstream.mirror import Mirrors
from phasegate_proxy.upstream.pacing import PacedRelay
from phasegate_proxy.upstream.plan import Plan, can_serve
from phasegate_proxy.upstream.relay import Relay
from phasegate_proxy.wire.heads import MalformedError, RequestHead

_ABSOLUTE_TARGET = re.compile(rb"(?i:https?)://([^/?]+)/?(.*)")
_without_host = fields.remover([b"host"])
_PAGE_PLAN = Plan(read_timeout=10.0)
_NO_PATH = Path(b"", "")
_MISDIRECTED = refusal(421, "connect with this host's name as the TLS server name")


class Gateway:
    def __init__(
        self,
        configuration: Configuration,
        trusted_proxies: Sequence[Network],
        record: Callable[[Request], None],
    ) -> None:
        self.configuration = configuration
        self.trusted_proxies = trusted_proxies
        self.record = record
        self.relays: Watch[Relay] = Watch()
        self.mirrors = Mirrors(configuration.backends, self.relays)
        self.overload = Overload()
        self._router = configuration.router
        self._believe = forwarded.Believer(trusted_proxies).believe
        self._ids = forwarded.new_request_ids()

    def open(
        self, downstream: Downstream, peer: Peer, head: RequestHead, body: RequestBody | None
    ) -> Exchange:
        """An exchange that is ready to start. Raises `MalformedError`."""
        if head.target[0] != 0x2F or head.host is None:
            _to_origin_form(head)
        host, client, scheme = head.host or b"", peer.address, peer.scheme
        try:
            path, query = _targets[head.target]
            name, asked_for = read_host(host, scheme)
        except (BadPathError, ValueError) as error:
            raise MalformedError(str(error)) from None
        route = self._router.find(name, path.text)
        pipeline = route.pipeline

        headers = pipeline.strip_owned(head.headers) if pipeline.strip_owned else head.headers
        request_id = (head.is_forwarded and forwarded.request_id_in(headers)) or next(self._ids)
        origin = peer.headers
        if peer.trusted:
            client, scheme, headers = self._believe(peer, head.headers, headers, host)
            origin = asked_for = b""
        elif head.is_forwarded:
            headers = forwarded.strip(headers)
        headers = b"".join((headers, origin, asked_for, b"\r\nX-Request-ID: ", request_id))
        request = Request(
            head.method,
            name,
            path,
            path,
            query,
            headers,
            head.headers,
            client,
            scheme,
            request_id,
            monotonic(),
            route,
            head.protocol,
            head.user_agent,
            body,
            head.target,
            headers,
        )
        if body:
            body.clean_trailers = pipeline.clean_trailers
        verdict = None
        if request.started > self.overload.sheds_after:
            verdict = self.overload.refuse()
        elif path.other_readings and self._leads_elsewhere(name, path, route):
            verdict = AMBIGUOUS_PATH
        elif route.has_conditions:
            verdict = _check_conditions(route, request, peer, host)
        return Exchange(request, self, downstream, pipeline, verdict)

    def refuse(
        self, downstream: Downstream, peer: Peer, protocol: str, error: MalformedError
    ) -> Exchange:
        """An exchange for what could not be read as a request, so that it is logged like one."""
        route = self._router.unmatched
        client, scheme, request_id = peer.address, peer.scheme, next(self._ids)
        request = Request(
            b"", "", _NO_PATH, _NO_PATH, b"", b"", b"", client, scheme, request_id, monotonic(),
            route, protocol, failure=str(error),
        )  # fmt: skip
        return Exchange(
            request, self, downstream, route.pipeline, refusal(error.status, str(error))
        )

    def relay(self, sink: Sink, request: Request, pipeline: Pipeline) -> Relay | None:
        """A relay to the request's backend that is ready to start, unless it has no backend."""
        plan = pipeline.fixed_plan or pipeline.plan(request)
        backend = request.route.backend if request.route else None
        if plan.split:
            backend = plan.divide(request, backend, self.configuration.backends)
            if backend and request.route and backend is not request.route.backend:
                request.diverted_to = backend.key
        if backend is None:
            return None
        if plan.fallback and not can_serve(backend):
            backend = self.configuration.backends.get(plan.fallback)
            request.headers = stand_ins.told(request, 503)
        if plan.mirror:
            self.mirrors.offer(request, plan, plan.mirror)
        return (PacedRelay if plan.bandwidth else Relay)(sink, request, plan, backend, self.relays)

    def page_relay(self, sink: Sink, request: Request, status: int, key: str) -> Relay | None:
        """A relay to the Service with the page for `status`, if that can serve."""
        if not can_serve(backend := self.configuration.backends.get(key)):
            return None
        return Relay(
            sink, stand_ins.page_request(request, status), _PAGE_PLAN, backend, self.relays
        )

    def _leads_elsewhere(self, name: str, path: Path, route: Route) -> bool:
        """Whether a backend could read the path as one that this route's guards do not cover."""
        others = {self._router.find(name, reading) for reading in path.other_readings} - {route}
        return any(
            path.hides_dots
            or other.closed
            or other.pipeline.guards - route.pipeline.guards
            or (other.host.client_authority and other.host is not route.host)
            for other in others
        )


@Memo
def _targets(target: bytes) -> tuple[Path, bytes]:
    path, mark, query = target.partition(b"?")
    return read_path(path), mark + query


def _to_origin_form(head: RequestHead) -> None:
    if head.host is None:
        if head.protocol != "HTTP/1.0":
            raise MalformedError("there is no Host header")
        head.host = b""
    if head.method == b"CONNECT":
        raise MalformedError("this is not a forward proxy", 405)
    if head.target == b"*" and head.method == b"OPTIONS":
        raise MalformedError("", 200)
    if absolute := _ABSOLUTE_TARGET.fullmatch(head.target):
        head.host, head.target = absolute[1], b"/" + absolute[2]
    elif not head.target.startswith(b"/"):
        raise MalformedError("the target must start with a slash")
    head.headers = fields.line(b"Host", head.host) + _without_host(head.headers)


def _check_conditions(route: Route, request: Request, peer: Peer, host: bytes) -> Reply | None:
    if route.location.https_redirect and request.scheme != "https":
        if route.location.https_redirection:
            return redirect_by(route.location.https_redirection, request)
        name = host.partition(b"]")[0] + b"]" if b"]" in host else host.partition(b":")[0]
        location = b"https://%b%b%b" % (name, request.path.raw, request.query)
        return Reply(308, fields.line(b"Location", location))
    if route.closed or route.location.acme_challenge:
        request.failure = "the location is closed" if route.closed else None
        return route.closed
    if route.host.passthrough:
        return _MISDIRECTED
    # The host decides, not the handshake: a client may name one host in TLS and another here.
    if authority := route.host.client_authority:
        if peer.authority == authority:
            request.client_cert = peer.certificate
        elif peer.scheme == "https":
            return _MISDIRECTED
        if not (request.client_cert or authority.optional):
            elsewhere = authority.deny_location
            return refusal(
                authority.deny_status or (302 if elsewhere else 403),
                "a client certificate is required",
                fields.line(b"Location", elsewhere.encode()) if elsewhere else b"",
            )
    return redirect_by(route.location.redirect, request) if route.location.redirect else None
