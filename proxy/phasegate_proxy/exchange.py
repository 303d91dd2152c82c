"""One request's way through the phases, from its head to its line in the log."""

from collections.abc import Callable, Iterator
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from phasegate_proxy import grpc
from phasegate_proxy.body import RequestBody, Source
from phasegate_proxy.limiter.verdicts import superseded
from phasegate_proxy.pipeline import Pipeline
from phasegate_proxy.policies import Stage
from phasegate_proxy.pump import Pump
from phasegate_proxy.request import CLIENT_LEFT, REASONS, Reply, Request, refusal
from phasegate_proxy.stages import Progress, Wait, run_stages
from phasegate_proxy.upstream.relay import Relay
from phasegate_proxy.upstream.stand_ins import advice_in
from phasegate_proxy.wire.heads import SERVER, date_line

if TYPE_CHECKING:
    from phasegate_proxy.gateway import Gateway


_NOT_FOUND = refusal(404, "no rule matches this host and path")
_BODILESS = frozenset((204, 304))
_REASONS = {status: reason.encode() for status, reason in REASONS.items()}


class Downstream(Source, Protocol):
    """The way back to the client, whatever the protocol."""

    def send_head(
        self,
        status: int,
        reason: bytes,
        headers: bytes,
        length: int | None,
        data: bytes,
        ended: bool,
    ) -> None: ...

    def send_data(self, data: bytes) -> None: ...
    def send_end(self, trailers: bytes) -> None: ...

    def tunnel(self, body: RequestBody) -> None:
        """After a 101, give `body` all that the client sends."""

    def abort(self) -> None:
        """End the response so that the client can tell that it is incomplete."""


class Exchange(Struct, eq=False):
    request: Request
    gateway: "Gateway"
    downstream: Downstream
    pipeline: Pipeline
    verdict: Reply | None = None
    """An answer that was settled before any step."""
    wait: Wait | None = None
    producer: Relay | Pump | None = None
    held: list[Callable[[], None]] | None = None
    """What the producer said while a response step was waiting."""
    has_sent_head: bool = False
    is_grpc_refusal: bool = False
    is_over: bool = False
    has_asked_for_page: bool = False

    def start(self) -> None:
        if self.request.status:  # it failed while its first bytes were being read
            return
        if self.verdict is None and (stages := self.pipeline.request_stages):
            self._answer(run_stages(self.request, iter(stages)))
        else:
            self._answer(self.verdict)

    # From the client

    def pause_response(self) -> None:
        if self.producer:
            self.producer.pause_response()

    def resume_response(self) -> None:
        if self.producer and self.held is None:
            self.producer.resume_response()

    def on_client_gone(self) -> None:
        if not self.is_over:
            self._stop()
            if not self.has_sent_head:
                self.request.status = CLIENT_LEFT
            self._finish()

    def on_failure(self, status: int, cause: str) -> None:
        """Either side has broken off the exchange."""
        if self.is_over:
            return
        self._stop()
        self.request.failure = cause
        # What went wrong behind the proxy is for its log, not for strangers.
        reply = refusal(status, cause if status not in (500, 502) else "")
        if not self.has_sent_head:
            self._reply(reply)
        elif self.request.grpc:
            self.on_response_end(grpc.trailers(reply))
        else:
            self.downstream.abort()
            self._finish()

    # From the producer

    def on_interim(self, status: int, headers: bytes) -> None:
        self.downstream.send_interim(status, headers)

    def on_response(
        self,
        status: int,
        reason: bytes,
        headers: bytes,
        length: int | None,
        data: bytes,
        ended: bool,
    ) -> None:
        request, pipeline = self.request, self.pipeline
        if pipeline.has_error_pages and self._turn_to_page(status, headers):
            return
        request.status = status
        if added := request.added_response_headers:
            headers = superseded(headers, added) + added
        request.response_headers = headers
        request.response_length = length
        if pipeline.response_stages:
            request.body_filter = None
            progress = run_stages(request, iter(pipeline.response_stages))
            self._send_changed_head(status, reason, data, ended, progress)
        else:
            self._send_head(reason, data, ended)

    def on_response_data(self, data: bytes) -> None:
        if self.held is not None:
            self.held.append(partial(self.on_response_data, data))
            return
        if self.request.body_filter:
            data = self.request.body_filter.feed(data)
        self.request.bytes_sent += len(data)
        self.downstream.send_data(data)

    def on_response_end(self, trailers: bytes) -> None:
        if self.held is not None:
            self.held.append(partial(self.on_response_end, trailers))
            return
        if body_filter := self.request.body_filter:
            self.request.body_filter = None
            self.on_response_data(body_filter.finish())
        self.downstream.send_end(trailers)
        self._finish()

    # Content

    def _answer(self, progress: Progress) -> None:
        if progress is None:
            if relay := self.gateway.relay(self, self.request, self.pipeline):
                self.producer = relay
                relay.start()
            else:
                self._reply(_NOT_FOUND)
        elif isinstance(progress, Reply):
            self._reply(progress)
        else:
            self.wait = progress
            progress.then(self._answer)

    def _turn_to_page(self, status: int, headers: bytes) -> bool:
        """Have the error page answer instead, if there is one for this response."""
        request = self.request
        found = self.pipeline.plan(request).error_pages
        if not found or self.has_asked_for_page or self.verdict or request.grpc:
            return False
        key, pages = found
        if isinstance(self.producer, Relay):
            is_covered = pages.from_backend
        else:  # a tenant's Service must not hear from a client that the platform turned away
            is_covered = bool(request.failure) or request.refused_by in self.pipeline.tenant_guards
        if not (is_covered and status in pages.statuses):
            return False
        if not (relay := self.gateway.page_relay(self, request, status, key)):
            return False
        self._stop()
        self.has_asked_for_page = True
        request.added_response_headers += advice_in(headers)
        self.producer = relay
        relay.start()
        return True

    def _reply(self, reply: Reply) -> None:
        request, status, headers = self.request, reply.status, reply.headers
        body = b""
        length: int | None = 0
        if request.grpc and status >= 300:
            self.is_grpc_refusal = True
            headers = grpc.only_trailers(reply)
        elif status in _BODILESS:
            pass
        elif reply.stream is None:
            size = len(reply.body)
            headers += b"\r\nContent-Length: %d" % size
            if request.method != b"HEAD":
                body, length = reply.body, size
        elif request.method != b"HEAD":
            length = None
            self.producer = Pump(reply.stream, self)
        headers += date_line() + SERVER
        reason = _REASONS.get(status, b"")
        self.on_response(status, reason, headers, length, body, length is not None)

    # Response

    def _send_changed_head(
        self, status: int, reason: bytes, data: bytes, ended: bool, progress: Progress
    ) -> None:
        """`status` and `reason` are from before the response steps."""
        request = self.request
        if progress is not None:
            if isinstance(progress, Reply):
                self._stop()
                request.body_filter = None
                self.pipeline = self.pipeline.without_response_stages()
                self._reply(progress)
            else:
                self.wait = progress
                progress.then(partial(self._send_changed_head, status, reason, data, ended))
                self.pause_response()
                self.held = self.held or []
            return
        if request.body_filter:
            data = request.body_filter.feed(data)
            if ended:
                data += request.body_filter.finish()
        if request.status != status:
            reason = _REASONS.get(request.status, b"")
        if (held := self.held) is None:
            self._send_head(reason, data, ended)
            return
        self.held = None
        self.resume_response()
        self._send_head(reason, data, ended)
        for call in held:
            if not self.is_over:
                call()

    def _send_head(self, reason: bytes, data: bytes, ended: bool) -> None:
        request, downstream = self.request, self.downstream
        self.has_sent_head = True
        request.bytes_sent = len(data)
        status = 200 if self.is_grpc_refusal else request.status
        downstream.send_head(
            status, reason, request.response_headers, request.response_length, data, ended
        )
        if ended:
            self._finish()
        elif status == 101 and isinstance(self.producer, Relay):
            request.body = RequestBody(downstream, None, False)
            self.producer.open_tunnel(request.body)
            downstream.tunnel(request.body)

    # Log

    def _stop(self) -> None:
        if self.wait:
            self.wait.stop()
        self.held = None
        if self.producer:
            self.producer.abort()
            self.producer = None

    def _finish(self) -> None:
        request = self.request
        self.is_over = True
        self.producer = None
        request.ended = monotonic()
        if request.finishers:
            for finish in request.finishers:
                finish(request)
        if request.body:
            request.body = None
        if self.pipeline.log_stages:
            stages = iter(self.pipeline.log_stages)
            self._log(stages, run_stages(request, stages))
        else:
            self.gateway.record(request)

    def _log(self, stages: Iterator[Stage], progress: Progress) -> None:
        if progress is None:
            self.gateway.record(self.request)
        elif isinstance(progress, Reply):  # a step's fault must not keep the others from running
            self._log(stages, run_stages(self.request, stages))
        else:
            progress.then(partial(self._log, stages))
