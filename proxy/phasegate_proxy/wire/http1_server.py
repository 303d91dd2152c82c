"""HTTP/1.0 and 1.1 from a client: one request at a time, and pipelined ones wait their turn."""

import asyncio
import re
from collections.abc import Callable
from math import inf
from time import monotonic

from phasegate_proxy.body import RequestBody
from phasegate_proxy.exchange import Exchange
from phasegate_proxy.forwarded import Peer
from phasegate_proxy.memo import Memo, WideMemo
from phasegate_proxy.overload import REFUSAL
from phasegate_proxy.wire.clients import Clients
from phasegate_proxy.wire.connection import Connection
from phasegate_proxy.wire.framing import (
    BodyReader,
    ChunkedReader,
    OpenReader,
    SizedReader,
    chunk,
    last_chunk,
)
from phasegate_proxy.wire.heads import (
    MAX_HEAD_BYTES,
    MalformedError,
    RequestFields,
    read_request_fields,
)
from phasegate_proxy.wire.http2 import PREFACE
from phasegate_proxy.wire.http2_server import Http2Server
from phasegate_proxy.wire.request_line import METHOD, TARGET, RequestLine, read_request_line

MAX_DISCARDED_BYTES = 1024 * 1024
"""An unwanted body up to this size is read and dropped, to keep the connection."""
LINGER_SECONDS = 5.0
HALF_CLOSE_SECONDS = 1.0
DRAIN_IDLE_SECONDS = 1.0

_STATUS_STARTS = [b"HTTP/1.1 %d " % status for status in range(1000)]
_head_end = re.compile(rb"\r\n\r\n").search
_request_line = re.compile(rb"(%b) (%b) (HTTP/1\.[01])" % (METHOD, TARGET)).fullmatch
_never_in_head = re.compile(rb"(?<!\r)\n|[\0-\x08\x0e-\x1f]").search
_other_version = re.compile(rb"\S+ \S+ HTTP/\d\.\d\r").match


_request_fields = WideMemo(read_request_fields)


@Memo
def _request_lines(text: bytes) -> RequestLine | None:
    if not (found := _request_line(text)):
        return None
    method, target, protocol = found.groups()
    return read_request_line(method, target, protocol.decode())


class Http1Server(Connection):
    def __init__(self, clients: Clients, identify: Callable[[asyncio.Transport], Peer]) -> None:
        self.deadline = monotonic() + clients.limits.head_timeout
        self._clients = clients
        self._identify = identify
        self._exchange: Exchange | None = None
        self._reader: BodyReader | None = None
        self._body: RequestBody | None = None
        """None while a body is being discarded."""
        self._pending = bytearray()
        self._scanned = 0
        self._keep_alive = self._wants_more = self._is_first = True
        self._is_old = self._chunking = self._is_congested = False
        self._is_closing = self._has_hung_up = self._has_sent = False

    # From the transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._peer = self._identify(self.transport)
        clients = self._clients
        clients.add(self)
        if len(clients) > clients.limits.max_connections:
            clients.turned_away += 1
            self._refuse(MalformedError("too many connections", 503))
            self.deadline = 0.0

    def data_received(self, data: bytes) -> None:
        if self._reader is not None:
            self._read_body(self._reader, data)
        elif self._is_closing:
            return
        elif self._pending or self._exchange is not None or self._is_congested:
            self._pending += data
            self._read_pending()
        else:
            self._begin(data)

    def eof_received(self) -> bool:
        """A client that has left looks like one that has only finished sending, and now waits.

        The second kind gets its answers, unless they fall silent for `HALF_CLOSE_SECONDS`.
        """
        self.write_now()
        if isinstance(self._reader, OpenReader) and self._body:
            self._body.end(b"")
        elif self._reader or self._is_closing or not (self._exchange or self._pending):
            return False
        self._has_hung_up = self._has_sent = True
        self._check_half_close()
        return self.transport.can_write_eof()

    def connection_lost(self, error: Exception | None) -> None:
        self._clients.discard(self)
        exchange = self._exchange
        self._exchange = self._reader = self._body = None
        self._is_closing = True
        if exchange:
            exchange.on_client_gone()

    def pause_writing(self) -> None:
        self._is_congested = True
        self.deadline = monotonic() + self._clients.limits.send_timeout
        if self._exchange:
            self._exchange.pause_response()

    def resume_writing(self) -> None:
        self._is_congested = False
        if self._exchange:
            self.deadline = inf
            self._exchange.resume_response()
        elif not self._is_closing:
            self._await_request()

    # From the worker

    def expire(self, now: float) -> None:
        if self._is_congested or self.transport.is_closing():
            self.drop()
        elif self._pending and not self._is_closing:
            self._refuse(MalformedError("the request's head did not arrive in time", 408))
        else:
            self._close()

    def drain(self) -> None:
        """Closing at once could cross a request, so the next response announces the close."""
        if not (self._exchange or self._pending or self._is_congested or self._is_closing):
            self.deadline = min(self.deadline, monotonic() + DRAIN_IDLE_SECONDS)

    def shut_down(self) -> None:
        """Take no further request."""
        self._keep_alive = False
        if not (self._exchange or self._is_closing):
            self._close()

    def drop(self) -> None:
        self.write_now()
        self.transport.abort()

    # From the exchange

    def send_interim(self, status: int, headers: bytes) -> None:
        if not (self._is_old or self._is_congested):
            reason = b"Continue" if status == 100 else b"Informational"
            self.write(b"HTTP/1.1 %d %b%b\r\n\r\n" % (status, reason, headers))

    def send_head(
        self,
        status: int,
        reason: bytes,
        headers: bytes,
        length: int | None,
        data: bytes,
        ended: bool,
    ) -> None:
        self._chunking = False
        if length is None:
            if self._is_old or status == 101:
                self._keep_alive = False
            else:
                self._chunking = True
                headers += b"\r\nTransfer-Encoding: chunked"
                data = chunk(data) + last_chunk() if ended else chunk(data)
        if not self._clients.keeps_alive or (self._reader and ended and not self._can_discard()):
            self._keep_alive = False
        if not self._keep_alive:
            if status != 101:
                headers += b"\r\nConnection: close"
        elif self._is_old:
            headers += b"\r\nConnection: keep-alive"
        self._has_sent = True
        self.write_soon(b"".join((_STATUS_STARTS[status], reason, headers, b"\r\n\r\n", data)))
        if ended:
            self._finish()

    def send_data(self, data: bytes) -> None:
        self._has_sent = True
        self.write(chunk(data) if self._chunking else data)

    def send_end(self, trailers: bytes) -> None:
        if self._chunking:
            self.write(last_chunk(trailers))
        self._finish()

    def tunnel(self, body: RequestBody) -> None:
        self._reader, self._body = OpenReader(), body
        if data := self._take_pending():
            body.feed(data)

    def abort(self) -> None:
        self._exchange = self._reader = self._body = None
        if self._is_old:  # an orderly close would pass for the body's end
            self.reset()
        else:
            self._close()

    # Requests

    def _read_pending(self) -> None:
        if self._is_closing or self._reader:
            return
        if self._exchange is not None or self._is_congested:
            self._limit_pending()
        elif _head_end(self._pending, max(self._scanned - 3, 0)):
            self._begin(self._take_pending())
        else:
            self._await_head()

    def _limit_pending(self) -> None:
        if len(self._pending) > MAX_HEAD_BYTES:
            self.pause_reading()

    def _take_pending(self) -> bytes:
        data = bytes(self._pending)
        self._pending.clear()
        self._scanned = 0
        self.resume_reading()
        return data

    def _await_head(self) -> None:
        pending = self._pending
        if len(pending) >= MAX_HEAD_BYTES:
            status = 431 if b"\n" in pending[:MAX_HEAD_BYTES] else 414
            self._refuse(MalformedError(f"the head is larger than {MAX_HEAD_BYTES} bytes", status))
        elif _never_in_head(pending, self._scanned):
            self._refuse(MalformedError("this is not an HTTP/1 request"))
        elif self._has_hung_up:
            self._close()
        else:
            if pending and not self._scanned:
                self.deadline = monotonic() + self._clients.limits.head_timeout
            self._scanned = len(pending)
            self.resume_reading()

    def _begin(self, data: bytes) -> None:
        if data[0] in b"\r\n":
            data = data.lstrip(b"\r\n")
        end = data.find(b"\r\n\r\n", 0, MAX_HEAD_BYTES)
        if end < 0:
            self._pending += data
            self._await_head()
            return
        line_end = data.find(b"\r\n")
        try:
            if (line := _request_lines[data[:line_end]]) is None:
                self._begin_other(data)
                return
            self._is_first = False
            self._is_old = is_old = line.protocol == "HTTP/1.0"
            head = _request_fields[data[line_end:end]]
            options, clients = head.options, self._clients
            self._keep_alive = self._wants_more = not options.close and (
                not is_old or options.keep_alive
            )
            body = self._expect_body(head) if head.length or options.chunked else None
            if clients.overload.is_on and clients.overload.sheds():
                self._shed(data[end + 4 :])
                return
            exchange = clients.gateway.open(self, self._peer, line, head, body)
        except MalformedError as error:
            self._refuse(error)
            return
        if options.asks_to_upgrade and not (body or is_old):
            exchange.request.upgrade = options.upgrade
        self._exchange = exchange
        self.deadline = inf
        if len(data) > end + 4:
            self.data_received(data[end + 4 :])
        exchange.start()

    def _shed(self, rest: bytes) -> None:
        self._pending += rest
        self._limit_pending()
        if self._reader:  # reading its body would be work too
            self._keep_alive = False
        self.send_head(503, b"Overloaded", REFUSAL, 0, b"", True)

    def _begin_other(self, data: bytes) -> None:
        if self._is_first and data.startswith(PREFACE):
            self._clients.discard(self)
            self._is_closing = True
            successor = Http2Server(self._clients, self._peer)
            self.transport.set_protocol(successor)
            successor.connection_made(self.transport)
            successor.data_received(data)
        elif _other_version(data) and b"HTTP/1." not in data.partition(b"\r")[0]:
            self._refuse(MalformedError("this version of HTTP is not supported", 505))
        elif data.startswith(b"PROXY TCP"):
            self._refuse(
                MalformedError("a PROXY header needs --proxy-protocol and --trusted-proxy")
            )
        else:
            self._refuse(MalformedError("bad request line"))

    def _expect_body(self, head: RequestFields) -> RequestBody:
        if head.options.chunked and self._is_old:
            raise MalformedError("HTTP/1.0 has no transfer codings")
        self._reader = SizedReader(head.length) if head.length else ChunkedReader()
        self._body = RequestBody(self, head.length, head.options.expects_continue)
        return self._body

    def _read_body(self, reader: BodyReader, data: bytes) -> None:
        body = self._body
        try:
            payload, rest = reader.read(data)
        except MalformedError as error:
            self._reader = self._body = None
            self._keep_alive, self._wants_more = False, True
            if self._exchange:
                self._exchange.on_failure(error.status, str(error))
            return
        if rest is not None:
            self._reader = self._body = None
            self._pending += rest
        if body is None:
            if rest is not None:
                self._await_request()
            return
        body.expects_continue = False  # it has stopped waiting
        if payload:
            body.feed(payload)
        if rest is not None:
            body.end(reader.trailers)

    def _refuse(self, error: MalformedError) -> None:
        self._reader = self._body = None
        self._keep_alive, self._wants_more = False, True
        protocol = "HTTP/1.0" if self._is_old else "HTTP/1.1"
        self._exchange = self._clients.gateway.refuse(self, self._peer, protocol, error)
        self._exchange.start()

    # Between requests

    def _can_discard(self) -> bool:
        if self._body and self._body.expects_continue:  # it may or may not send the body now
            return False
        return isinstance(self._reader, SizedReader) and self._reader.left <= MAX_DISCARDED_BYTES

    def _finish(self) -> None:
        exchange, self._exchange = self._exchange, None
        if not self._keep_alive or (self._reader and not self._can_discard()):
            self._linger()
            return
        if exchange and exchange.request.body:
            self._body = None
            self.resume_reading()
        if not self._is_congested:
            self._await_request()

    def _await_request(self) -> None:
        clients = self._clients
        patience = DRAIN_IDLE_SECONDS if clients.is_draining else clients.limits.idle_timeout
        self.deadline = monotonic() + patience
        if self._pending or self._has_hung_up:
            asyncio.get_running_loop().call_soon(self._read_pending)

    def _linger(self) -> None:
        """Closing with input unread would reset the connection, and could destroy the response."""
        may_still_send = self._reader or self._pending
        is_tunnel = isinstance(self._reader, OpenReader)
        self._reader = self._body = None
        self._pending.clear()
        self._is_closing = True
        is_done = self._has_hung_up or not (may_still_send or self._wants_more)
        if is_done or not (self.write_eof() or (may_still_send and not is_tunnel)):
            self._close()
        elif not self._is_congested:
            self.deadline = monotonic() + LINGER_SECONDS
        self.resume_reading()

    def _close(self) -> None:
        self._is_closing = True
        self.deadline = monotonic() + self._clients.limits.send_timeout
        self.close()

    def _check_half_close(self) -> None:
        if self._has_sent or self._is_congested:
            self._has_sent = False
            if not self._is_closing:
                asyncio.get_running_loop().call_later(HALF_CLOSE_SECONDS, self._check_half_close)
        elif not self._is_closing:
            self._close()
