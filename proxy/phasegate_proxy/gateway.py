"""Where every protocol's requests come in: routes one, and says who sent it."""

from collections.abc import Callable, Sequence
from time import monotonic

from msgspec.structs import replace

from phasegate_core.paths import Path
from phasegate_proxy import fields, forwarded
from phasegate_proxy.body import RequestBody
from phasegate_proxy.conditions import AMBIGUOUS_PATH
from phasegate_proxy.configuration import Configuration
from phasegate_proxy.deadlines import Watch
from phasegate_proxy.exchange import Downstream, Exchange
from phasegate_proxy.forwarded import Network, Peer, read_host
from phasegate_proxy.pipeline import Pipeline
from phasegate_proxy.preconditions import check_conditions, leads_elsewhere
from phasegate_proxy.request import Request, refusal
from phasegate_proxy.upstream import stand_ins
from phasegate_proxy.upstream.backends import Backend
from phasegate_proxy.upstream.interfaces import Sink
from phasegate_proxy.upstream.mirror import Mirrors
from phasegate_proxy.upstream.pacing import PacedRelay
from phasegate_proxy.upstream.plan import Plan, can_serve
from phasegate_proxy.upstream.relay import Relay
from phasegate_proxy.wire.heads import MalformedError, RequestFields
from phasegate_proxy.wire.request_line import RequestLine

_without_host = fields.remover([b"host"])
_PAGE_PLAN = Plan(read_timeout=10.0)
_NO_PATH = Path(b"", "")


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
        self._router = configuration.router
        self._believe = forwarded.Believer(trusted_proxies).believe
        self._ids = forwarded.new_request_ids()

    def open(
        self,
        downstream: Downstream,
        peer: Peer,
        line: RequestLine,
        head: RequestFields,
        body: RequestBody | None,
    ) -> Exchange:
        """An exchange that is ready to start. Raises `MalformedError`."""
        if line.authority is not None or head.host is None:
            head = _with_host(line, head)
        path, host, client, scheme = line.path, head.host or b"", peer.address, peer.scheme
        try:
            name, asked_for = read_host(host, scheme)
        except ValueError as error:
            raise MalformedError(str(error)) from None
        route = self._router.find(name, path.text)
        pipeline = route.pipeline

        headers, passed_on, origin = head.headers, head.forwarded, peer.headers
        if strip := pipeline.strip_owned:
            headers, passed_on = strip(headers), passed_on and strip(passed_on)
        request_id = (passed_on and forwarded.request_id_in(passed_on)) or next(self._ids)
        if peer.trusted:
            client, scheme, origin = self._believe(peer, head.forwarded, passed_on, host)
            asked_for = b""
        headers = b"".join((headers, origin, asked_for, b"\r\nX-Request-ID: ", request_id))
        request = Request(
            line.method,
            name,
            path,
            path,
            line.query,
            headers,
            head.received,
            client,
            scheme,
            request_id,
            monotonic(),
            route,
            line.protocol,
            head.user_agent,
            body,
            line.target,
            headers,
        )
        if body:
            body.clean_trailers = pipeline.clean_trailers
        verdict = None
        if path.other_readings and leads_elsewhere(self._router, name, path, route):
            verdict = AMBIGUOUS_PATH
        elif route.has_conditions:
            verdict = check_conditions(route, request, peer, host)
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
        if plan.diverts:
            backend = self._divert(request, plan, backend)
        if backend is None:
            return None
        return (PacedRelay if plan.bandwidth else Relay)(sink, request, plan, backend, self.relays)

    def _divert(self, request: Request, plan: Plan, own: Backend | None) -> Backend | None:
        backends = self.configuration.backends
        backend = plan.divide(request, own, backends) if plan.split else own
        if backend is None:
            return None
        if backend is not own:
            request.diverted_to = backend.key
        if plan.fallback and not can_serve(backend):
            backend = backends.get(plan.fallback)
            request.headers = stand_ins.told(request, 503)
        if plan.mirror:
            self.mirrors.offer(request, plan, plan.mirror)
        return backend

    def page_relay(self, sink: Sink, request: Request, status: int, key: str) -> Relay | None:
        """A relay to the Service with the page for `status`, if that can serve."""
        if not can_serve(backend := self.configuration.backends.get(key)):
            return None
        return Relay(
            sink, stand_ins.page_request(request, status), _PAGE_PLAN, backend, self.relays
        )


def _with_host(line: RequestLine, head: RequestFields) -> RequestFields:
    if head.host is None and line.protocol != "HTTP/1.0":
        raise MalformedError("there is no Host header")
    host = line.authority or b""
    first = fields.line(b"Host", host)
    received, headers = first + _without_host(head.received), first + _without_host(head.headers)
    return replace(head, received=received, headers=headers, host=host)
