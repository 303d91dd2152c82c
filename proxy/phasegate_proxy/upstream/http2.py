"""HTTP/2 to a backend. Many clients' requests share a connection."""

import asyncio
import re
from time import monotonic

from phasegate_proxy import fields
from phasegate_proxy.addresses import spelled
from phasegate_proxy.deadlines import Watch
from phasegate_proxy.request import REASONS
from phasegate_proxy.upstream.interfaces import Attempt, Loss
from phasegate_proxy.upstream.pool import IDLE_TIMEOUT, Pool, Trust
from phasegate_proxy.wire.heads import MalformedError, date_line, read_response_fields
from phasegate_proxy.wire.http2 import (
    CANCEL,
    REFUSED_STREAM,
    Headers,
    Http2Connection,
    Http2Stream,
    as_block,
)

MAX_STREAMS = 256
_SUSPICIOUS_SILENCE = 1.0
_around_host = re.compile(rb"\r\n(?i:host):([^\r]*)").split


class Http2Call(Http2Stream):
    connection: "Http2Upstream"
    _attempt: Attempt | None = None
    _has_head: bool = False
    _is_head: bool = False
    _is_reused: bool = False
    _opened: float = 0.0

    def send_request(
        self,
        attempt: Attempt,
        method: bytes,
        target: bytes,
        headers: bytes,
        upgrade: bytes,
        length: int | None,
        data: bytes,
        ended: bool,
    ) -> None:
        self._attempt = attempt
        self._is_head = method == b"HEAD"
        self._is_reused = self.connection.has_answered
        self._opened = monotonic()
        connection = self.connection
        before, host, after = [*_around_host(headers, 1), b"", b""][:3]
        pseudo = [
            (b":method", method),
            (b":scheme", connection.scheme),
            (b":authority", host.strip() or connection.authority),
            (b":path", target),
        ]
        self.open(pseudo + fields.split(before + after), ended and not data)
        if data:
            self.send_data(data, ended)

    def abort(self) -> None:
        self._attempt = None
        self.reset(CANCEL)
        # A connection that has gone dead without closing must not take further requests.
        if self.connection.last_heard < self._opened < monotonic() - _SUSPICIOUS_SILENCE:
            self.connection.is_suspect = True

    def on_headers(self, headers: Headers, ended: bool) -> None:
        if not (attempt := self._attempt):
            return
        status = int(headers[0][1])  # a response's only pseudo-header
        try:
            block, length, _, is_dated = read_response_fields(as_block(headers[1:]))
        except MalformedError as error:
            self.abort()
            attempt.on_loss(Loss.BROKEN, f"the backend's answer is malformed: {error}")
            return
        if not is_dated:
            block += date_line()
        if status < 200:
            attempt.on_interim(status, block)
            return
        self._has_head = self.connection.has_answered = True
        if self._is_head or status in (204, 304):
            length, ended = 0, True
        if ended:
            self._detach()
        attempt.on_response(status, REASONS.get(status, "").encode(), block, length, b"", ended)

    def on_data(self, data: bytes) -> None:
        if self._attempt:
            self._attempt.on_response_data(data)

    def on_end(self, trailers: bytes) -> None:
        if attempt := self._attempt:
            self._detach()
            attempt.on_response_end(trailers)

    def on_closed(self, code: int | None) -> None:
        attempt, self._attempt = self._attempt, None
        if not attempt:
            return
        if code is None:
            loss = Loss.STALE if self._is_reused and not self._has_head else Loss.BROKEN
            attempt.on_loss(loss, "the backend closed the connection")
        else:
            loss = Loss.DECLINED if code == REFUSED_STREAM else Loss.BROKEN
            attempt.on_loss(loss, f"the backend reset the stream with code {code}")

    def on_blocked(self) -> None:
        if self._attempt:
            self._attempt.pause_request()

    def on_unblocked(self) -> None:
        if self._attempt:
            self._attempt.resume_request()

    def _detach(self) -> None:
        self._attempt = None
        if self.is_sending:
            self.reset(CANCEL)


class Http2Upstream(Http2Connection[Http2Call]):
    def __init__(self, pool: "Http2Pool") -> None:
        super().__init__(is_server=False)
        self.scheme = b"https" if pool.trust else b"http"
        self.authority = pool.label.encode()
        self.is_suspect = self.has_answered = False
        self.has_greeted = asyncio.Event()
        """Set once its settings have arrived, or never will."""
        self._max_streams = 0
        self.last_heard = 0.0
        self.idle_since = monotonic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.flush_soon()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self.has_greeted.set()

    def on_settings(self, max_streams: int | None) -> None:
        if max_streams is not None:
            self._max_streams = min(max_streams, MAX_STREAMS)
        elif not self.has_greeted.is_set():
            self._max_streams = MAX_STREAMS
        self.has_greeted.set()

    def can_open_stream(self) -> bool:
        has_room = len(self.streams) < self._max_streams and not self.is_suspect
        is_usable = self.is_open and not self.transport.is_closing()
        return has_room and is_usable and self.session.can_send_request

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self.last_heard = monotonic()

    def on_idle(self) -> None:
        self.idle_since = monotonic()


class Http2Pool(Pool):
    def __init__(self, host: str, port: int, trust: Trust | None, watch: Watch[Pool]) -> None:
        super().__init__(host, port, trust, watch)
        self.label = spelled((host, port))
        self._connections: list[Http2Upstream] = []
        self._connecting = asyncio.Lock()

    def take(self, repeatable: bool) -> Http2Call | None:
        for connection in self._connections:
            if connection.can_open_stream():
                return Http2Call(connection)
        return None

    async def connect(self) -> Http2Call:
        async with self._connecting:  # those who wait here will share what the first one opens
            if call := self.take(repeatable=True):
                return call
            connection = await self._open(lambda: Http2Upstream(self), "h2")
            try:
                await connection.has_greeted.wait()
                if not connection.can_open_stream():
                    raise ConnectionResetError("it does not speak HTTP/2, or takes no streams")
            except BaseException:
                connection.transport.abort()
                raise
            self._connections.append(connection)
            self.watch.add(self)
            return Http2Call(connection)

    def expire(self, now: float) -> None:
        for connection in self._connections:
            is_spent = self.is_retired or connection.is_suspect
            if not connection.streams and (is_spent or now - connection.idle_since > IDLE_TIMEOUT):
                connection.shut_down()
                connection.flush()
                connection.is_open = False
                connection.transport.abort()
        self._connections = [connection for connection in self._connections if connection.is_open]
        if not self._connections:
            self.watch.discard(self)
