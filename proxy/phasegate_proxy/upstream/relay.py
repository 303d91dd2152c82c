"""Carries one request to a backend and its answer back, over as many attempts as are safe.

A request is repeated only if the backend cannot have started on it, or if its method is safe.
"""

import asyncio
import errno
import random
from math import inf
from time import monotonic

from msgspec import Struct
from msgspec.structs import replace

from phasegate_proxy.body import RequestBody
from phasegate_proxy.deadlines import Watch
from phasegate_proxy.request import Request
from phasegate_proxy.upstream.backends import Backend, Endpoint
from phasegate_proxy.upstream.breaker import Breaker
from phasegate_proxy.upstream.interfaces import Loss, Sink, Upstream
from phasegate_proxy.upstream.plan import Plan
from phasegate_proxy.upstream.pool import Pool

_SAFE_METHODS = frozenset((b"GET", b"HEAD", b"OPTIONS", b"TRACE"))
_MAX_RECONNECTS = 2
_OWN_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
"""These say nothing of the endpoint, and no other would do better."""


class Relay(Struct, eq=False):
    sink: Sink
    request: Request
    plan: Plan
    backend: Backend
    watch: "Watch[Relay]"

    deadline: float = inf
    patience: float = 0.0
    """The longest silence allowed just now."""
    endpoint: Endpoint | None = None
    upstream: Upstream | None = None
    waiting: asyncio.Task[None] | None = None
    tried: tuple[Endpoint, ...] = ()
    reconnects: int = 0
    breaker: Breaker | None = None
    total_timer: asyncio.TimerHandle | None = None
    has_answered: bool = False
    is_response_paused: bool = False
    is_request_paused: bool = False

    def start(self) -> None:
        plan, backend, now = self.plan, self.backend, monotonic()
        self.request.relayed = now
        if self.request.body and self._is_too_large(self.request.body):
            return
        if plan.breaker:
            breaker = backend.breakers.setdefault(plan.breaker, Breaker(plan.breaker))
            if not breaker.admit(now):
                self._fail(503, "the circuit breaker is open")
                return
            self.breaker = breaker
        if plan.total_timeout:
            self.total_timer = asyncio.get_running_loop().call_later(
                plan.total_timeout, self._time_out
            )
        self.watch.add(self)
        if backend.resolved_until <= now and not backend.refresh_in_background(now):
            self.deadline = now + plan.connect_timeout
            self.waiting = asyncio.create_task(self._resolve())
        else:
            self._begin()

    def abort(self) -> None:
        """Stop, and tell the sink nothing more."""
        self._drop_attempt()
        self._finish()

    def open_tunnel(self, body: RequestBody) -> None:
        body.kept = None
        body.reader = self
        self.plan = replace(self.plan, max_body_size=None)

    def pause_response(self) -> None:
        self.is_response_paused = True
        if self.upstream:
            self.upstream.pause_reading()

    def resume_response(self) -> None:
        self.is_response_paused = False
        if self.upstream:
            self.deadline = monotonic() + self.patience
            self.upstream.resume_reading()

    def expire(self, now: float) -> None:
        body = self.request.body
        if self.upstream is None and self.endpoint:
            self.on_loss(Loss.UNREACHED, "connecting to the backend timed out", 504)
        elif self.is_response_paused:  # the client is the slow one, and has its own deadline
            self.deadline = now + self.patience
        elif body and body.reader and body.trailers is None and not self.is_request_paused:
            self._fail(408, "the request's body stopped arriving")
        elif self.upstream and self.plan.retries.on_timeout and not self.has_answered:
            self.upstream.abort()
            self.on_loss(Loss.BROKEN, "the backend timed out", 504)
        else:
            self._time_out()

    # From the client

    def on_request_data(self, data: bytes) -> None:
        body = self.request.body
        if body and self.upstream and not self._is_too_large(body):
            self.deadline = monotonic() + self.patience
            self.upstream.send_data(data)

    def on_request_end(self, trailers: bytes) -> None:
        if self.upstream:
            self.deadline = monotonic() + self.patience
            self.upstream.send_end(trailers)

    # From the backend

    def pause_request(self) -> None:
        self.is_request_paused = True
        if self.plan.send_timeout and not self.has_answered:
            self.deadline = monotonic() + self.plan.send_timeout
        if self.request.body:
            self.request.body.source.pause_reading()

    def resume_request(self) -> None:
        self.is_request_paused = False
        self.deadline = monotonic() + self.patience
        if self.request.body:
            self.request.body.source.resume_reading()

    def on_interim(self, status: int, headers: bytes) -> None:
        self.deadline = monotonic() + self.patience
        if status != 100:  # the client has had that from us
            self.sink.on_interim(status, headers)

    def on_response(
        self,
        status: int,
        reason: bytes,
        headers: bytes,
        length: int | None,
        data: bytes,
        ended: bool,
    ) -> None:
        plan, endpoint = self.plan, self.endpoint
        assert endpoint
        if status >= 500 and plan.ejects_on_server_errors:
            self._blame(endpoint)
        else:
            endpoint.failures = 0
        if status >= 400 and status in plan.retries.statuses and self._may_repeat(Loss.BROKEN):
            if ended:
                self.upstream = None  # it is back in its pool
            self._retry(endpoint, f"answered {status}")
            return
        if self.breaker:
            self.breaker.record(status < 500, monotonic())
        if plan.amends_head:
            headers = plan.amended(headers, endpoint, self.backend.members, self.request)
        self.has_answered = True
        if ended:
            self._finish()
        else:
            self.patience = plan.idle_timeout
            self.deadline = monotonic() + self.patience
        self.sink.on_response(status, reason, headers, length, data, ended)

    def on_response_data(self, data: bytes) -> None:
        self.deadline = monotonic() + self.patience
        self.sink.on_response_data(data)

    def on_response_end(self, trailers: bytes) -> None:
        self._finish()
        self.sink.on_response_end(trailers)

    def on_loss(self, loss: Loss, cause: str, status: int = 502) -> None:
        endpoint = self.endpoint
        assert endpoint
        self.upstream = None
        # Neither of these says that the endpoint is unwell, only that one connection was ending.
        if loss in (Loss.STALE, Loss.DECLINED) and self.reconnects < _MAX_RECONNECTS:
            if self._can_resend(loss):
                self.reconnects += 1
                self._drop_attempt()
                self.request.retried += (f"{endpoint.label}: {cause}",)
                self._attempt(endpoint, reuse=False)
                return
        elif not self.has_answered:
            self._blame(endpoint)
        others = any(
            other not in (*self.tried, endpoint) for other in self.backend.members.endpoints
        )
        if others and self._may_repeat(loss):
            self._retry(endpoint, cause)
        else:
            self._give_up(status, cause)

    # Attempts

    async def _resolve(self) -> None:
        await asyncio.shield(self.backend.refresh())
        self.waiting = None
        self._begin()

    def _begin(self) -> None:
        plan, members = self.plan, self.backend.members
        if not members.endpoints:
            self._fail(503, "the backend has no ready endpoint")
            return
        remembered = plan.sticky and plan.sticky.endpoint(members, self.request)
        self._attempt(remembered or plan.choose(members, self.request))

    def _attempt(self, endpoint: Endpoint, reuse: bool = True) -> None:
        request, plan = self.request, self.plan
        self.endpoint = endpoint
        endpoint.in_flight += 1
        request.endpoint = endpoint.label
        request.attempts += 1
        dial = plan.dial_for(request) if request.grpc or request.upgrade else plan.dial
        pool = endpoint.pools.get(dial) or self.backend.new_pool(endpoint, dial)
        if upstream := reuse and pool.take(request.method in _SAFE_METHODS):
            self._send(upstream)
        else:
            self.deadline = inf  # time in line is not the endpoint's fault
            self.waiting = asyncio.create_task(self._connect(pool, reuse))

    async def _connect(self, pool: Pool, reuse: bool) -> None:
        try:
            upstream = await pool.wait_in_line() if reuse else None
            self.deadline = monotonic() + self.plan.connect_timeout
            upstream = upstream or await pool.connect()
        except OSError as error:
            self.waiting = None
            if error.errno in _OWN_SHORTAGES:
                self._fail(503, f"the proxy cannot open a connection: {error.strerror}")
            else:
                self.on_loss(Loss.UNREACHED, f"cannot connect to the backend: {error}")
        else:
            self.waiting = None
            self._send(upstream)

    def _send(self, upstream: Upstream) -> None:
        request, body = self.request, self.request.body
        self.upstream = upstream
        # A gRPC stream may rightly be silent before its head.
        self.patience = self.plan.idle_timeout if request.grpc else self.plan.read_timeout
        self.deadline = monotonic() + self.patience
        method, target, headers = request.method, request.path.raw + request.query, request.headers
        if body is None:
            upstream.send_request(self, method, target, headers, request.upgrade, 0, b"", True)
        elif not self._is_too_large(body):
            data, ended = bytes(body.kept or b""), body.trailers == b""
            if body.trailers is None:
                body.reader = self
                body.invite()
            upstream.send_request(self, method, target, headers, b"", body.length, data, ended)
            if body.trailers:
                upstream.send_end(body.trailers)

    def _can_resend(self, loss: Loss) -> bool:
        request = self.request
        is_harmless = loss in (Loss.UNREACHED, Loss.DECLINED) or request.method in _SAFE_METHODS
        is_whole = request.body is None or request.body.kept is not None
        return is_harmless and is_whole and not self.has_answered

    def _may_repeat(self, loss: Loss) -> bool:
        plan = self.plan
        if plan.sticky and plan.sticky.forbids_retry(self.backend.members, self.request):
            return False
        is_in_time = monotonic() < self.request.started + plan.retry_window
        return len(self.tried) + 1 < plan.retries.attempts and is_in_time and self._can_resend(loss)

    def _retry(self, failed: Endpoint, cause: str) -> None:
        self._drop_attempt()
        self.request.retried += (f"{failed.label}: {cause}",)
        self.tried += (failed,)
        members = self.backend.members.endpoints
        self._attempt(
            random.choice([e for e in members if e not in self.tried] or members or [failed])
        )

    def _blame(self, endpoint: Endpoint) -> None:
        endpoint.failures += 1
        if endpoint.failures >= self.plan.ejection_failures:
            self.backend.eject(endpoint, self.plan.ejection_seconds)

    def _is_too_large(self, body: RequestBody) -> bool:
        limit = self.plan.max_body_size
        if limit is None or (body.length or body.size) <= limit:
            return False
        self._fail(413, f"the body is larger than {limit} bytes")
        return True

    # Endings

    def _time_out(self) -> None:
        if self.waiting and self.deadline == inf:  # in line, so the backend has not been tried
            self._fail(504, "the time ran out before the request's turn to connect")
            return
        if self.endpoint and not self.has_answered:
            self._blame(self.endpoint)
        self._give_up(504, "the backend timed out")

    def _give_up(self, status: int, cause: str) -> None:
        if self.breaker and not self.has_answered:
            self.breaker.record(False, monotonic())
        self._fail(status, cause)

    def _fail(self, status: int, cause: str) -> None:
        self.abort()
        self.sink.on_failure(status, cause)

    def _drop_attempt(self) -> None:
        if self.waiting:
            self.waiting.cancel()
        if self.upstream:
            self.upstream.abort()
        if self.endpoint:
            self.endpoint.in_flight -= 1
        if self.request.body and self.request.body.reader is self:
            self.request.body.reader = None
        self.waiting = self.upstream = self.endpoint = None
        self.is_request_paused = False

    def _finish(self) -> None:
        self.watch.discard(self)
        self.upstream = None
        if self.endpoint:
            self.endpoint.in_flight -= 1
            self.endpoint = None
        if self.breaker:
            self.breaker.in_flight -= 1
            self.breaker = None
        if self.total_timer:
            self.total_timer.cancel()
