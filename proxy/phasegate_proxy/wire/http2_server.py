"""HTTP/2 from a client. Each stream becomes the same kind of exchange as an HTTP/1 request."""

import asyncio
import re
from time import monotonic

from msgspec.structs import replace

from phasegate_proxy import fields, grpc
from phasegate_proxy.body import RequestBody
from phasegate_proxy.exchange import Exchange
from phasegate_proxy.forwarded import Peer
from phasegate_proxy.memo import Memo, WideMemo
from phasegate_proxy.overload import REFUSAL
from phasegate_proxy.wire.clients import Clients
from phasegate_proxy.wire.heads import (
    MAX_HEAD_BYTES,
    MalformedError,
    RequestFields,
    read_request_fields,
)
from phasegate_proxy.wire.http2 import (
    CANCEL,
    INTERNAL_ERROR,
    NO_ERROR,
    Headers,
    Http2Connection,
    Http2Stream,
    as_block,
)
from phasegate_proxy.wire.request_line import METHOD, TARGET, RequestLine, read_request_line

WIDE_WINDOW = 1024 * 1024
MAX_WIDE_STREAMS = 8
"""So many uploads on a connection get `WIDE_WINDOW`. The others keep the standard 64 KiB."""
MAX_DISCARDED_BYTES = 1024 * 1024
ABANDONED_BURST, ABANDONED_PER_SECOND = 1000, 33
SHUTDOWN_NOTICE_SECONDS = 1.0
GRPC_SEND_TIMEOUT = 3600.0
"""A gRPC client stops reading a stream whenever its application does."""

_PROTOCOL = "HTTP/2"
_WIDEN_AFTER_BYTES = 16 * 1024
_HAVE_BODIES = frozenset((b"POST", b"PUT", b"PATCH"))
_NO_BODY = b"\r\ncontent-length: 0"
_STATUSES = [[(b":status", b"%d" % status)] for status in range(1000)]
_response_fields = Memo(fields.split)
_is_method = re.compile(METHOD).fullmatch
_is_target = re.compile(TARGET).fullmatch
_pseudo_header = re.compile(rb"\r\n:(\w+): ([^\r]*)").match
_is_grpc_type = re.compile(rb"%b(?![^+;])" % grpc.CONTENT_TYPE).match
_without_length = fields.remover([b"content-length"])
_cookies = re.compile(rb"\r\ncookie: ([^\r]*)")
_hosts = re.compile(rb"\r\nhost: ([^\r]*)")


class Http2Request(Http2Stream):
    connection: "Http2Server"
    exchange: Exchange | None = None
    body: RequestBody | None = None
    is_grpc: bool = False
    _discarded: int = 0
    _progress: tuple[int, float] = (0, 0.0)
    """How much the client had taken when last looked at, and since when."""

    def send_head(
        self,
        status: int,
        reason: bytes,
        headers: bytes,
        length: int | None,
        data: bytes,
        ended: bool,
    ) -> None:
        if status == 204:  # HTTP/2 clients take a length here for a fault
            headers = _without_length(headers)
        self.respond(_STATUSES[status] + _response_fields[headers], data, ended)
        if ended:
            self._finish()

    def send_end(self, trailers: bytes) -> None:
        super().send_end(trailers)
        self._finish()

    def tunnel(self, body: RequestBody) -> None:
        raise AssertionError("an HTTP/2 request never asks to switch protocol")

    def abort(self) -> None:
        self._finish()
        # After the flush that is due, or the reset would overtake what did arrive.
        asyncio.get_running_loop().call_soon(self.reset, INTERNAL_ERROR)

    def on_data(self, data: bytes) -> None:
        if body := self.body:
            body.expects_continue = False  # it has stopped waiting
            wide = self.connection.wide
            if (
                body.size + len(data) > _WIDEN_AFTER_BYTES
                and len(wide) < MAX_WIDE_STREAMS
                and self not in wide
            ):
                wide.add(self)
                self.widen(WIDE_WINDOW)
            body.feed(data)
        else:
            self._discarded += len(data)
            if self._discarded > MAX_DISCARDED_BYTES and not (self.exchange or self.unsent()):
                self.reset(NO_ERROR)

    def on_end(self, trailers: bytes) -> None:
        if self.body:
            self.body.end(trailers)

    def on_closed(self, code: int | None) -> None:
        self.connection.wide.discard(self)
        exchange, self.exchange, self.body = self.exchange, None, None
        if exchange:
            exchange.on_client_gone()
            self.connection.note_abandoned()

    def on_blocked(self) -> None:
        if self.exchange:
            self.exchange.pause_response()

    def on_unblocked(self) -> None:
        if self.exchange:
            self.exchange.resume_response()

    def check(self, now: float, send_timeout: float) -> None:
        """Reset the stream if the client neither takes its response nor ends its request."""
        unsent = self.unsent()
        taken, since = self._progress
        if not since or self.bytes_queued - unsent != taken or (self.exchange and not unsent):
            self._progress = (self.bytes_queued - unsent, now)
        elif not unsent:
            self.reset(NO_ERROR)
        elif now - since > (GRPC_SEND_TIMEOUT if self.is_grpc else send_timeout):
            self.reset(CANCEL)

    def _finish(self) -> None:
        self.exchange = None
        if self.body:
            self.body = None
            self.resume_reading()


class Http2Server(Http2Connection[Http2Request]):
    def __init__(self, clients: Clients, peer: Peer) -> None:
        super().__init__(is_server=True)
        self.deadline = 0.0
        self.wide: set[Http2Request] = set()
        self._clients = clients
        self._peer = peer
        self._arrived: list[Http2Request] = []
        self._forgiven_at = 0.0
        self._idle_since = self._congested_since = monotonic()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._clients.add(self)
        if self._clients.is_draining:
            self.drain()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # Only now, so that a stream that was reset at once costs the backend nothing.
        arrived, self._arrived = self._arrived, []
        for stream in arrived:
            if stream.exchange:
                stream.exchange.start()

    def connection_lost(self, error: Exception | None) -> None:
        self._clients.discard(self)
        super().connection_lost(error)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._congested_since = monotonic()

    def on_idle(self) -> None:
        self._idle_since = monotonic()

    def note_abandoned(self) -> None:
        """The library limits the client's resets, but not those that it provokes from us."""
        now = monotonic()
        self._forgiven_at = max(self._forgiven_at, now) + 1 / ABANDONED_PER_SECOND
        if self._forgiven_at > now + ABANDONED_BURST / ABANDONED_PER_SECOND:
            self.shut_down()

    def on_request(self, stream_id: int, headers: Headers, ended: bool) -> None:
        stream = self.streams[stream_id] = Http2Request(self, stream_id)
        gateway, overload = self._clients.gateway, self._clients.overload
        if overload.is_on and overload.sheds():
            stream.send_head(503, b"", REFUSAL, 0, b"", True)
            return
        try:
            line, head = _read_head(headers, ended)
            if not ended:
                stream.body = RequestBody(stream, head.length, head.options.expects_continue)
            stream.exchange = gateway.open(stream, self._peer, line, head, stream.body)
        except MalformedError as error:
            stream.exchange = gateway.refuse(stream, self._peer, _PROTOCOL, error)
        if not ended:
            stream.exchange.request.grpc = stream.is_grpc = _is_grpc(headers)
        self._arrived.append(stream)

    def expire(self, now: float) -> None:
        limits = self._clients.limits
        self.deadline = now + min(limits.send_timeout, limits.idle_timeout) / 8
        idle_for = 0 if self.streams else now - self._idle_since
        is_stuck = self.is_congested and now - self._congested_since > limits.send_timeout
        if is_stuck or idle_for > limits.idle_timeout + limits.send_timeout:
            self.drop()
        elif idle_for > limits.idle_timeout:
            self.shut_down()
        elif not self.streams:
            self.flush()  # the library holds on to its last output until it is asked again
        for stream in list(self.streams.values()):
            stream.check(now, limits.send_timeout)

    def drain(self) -> None:
        self.announce_shutdown()
        asyncio.get_running_loop().call_later(SHUTDOWN_NOTICE_SECONDS, self.shut_down)

    def drop(self) -> None:
        self.transport.abort()


def _is_grpc(headers: Headers) -> bool:
    return _is_grpc_type(dict(headers).get(b"content-type", b"")) is not None


def _read_head(headers: Headers, ended: bool) -> tuple[RequestLine, RequestFields]:
    """The head as HTTP/1 would have it, with a length if that is zero."""
    before, _, after = as_block(headers).partition(b"\r\n:path: ")
    target = after.partition(b"\r")[0]
    method, head = _request_fields[before + after[len(target) :]]
    if ended and head.length is None and method in _HAVE_BODIES:
        received, sent_on = head.received + _NO_BODY, head.headers + _NO_BODY
        head = replace(head, received=received, headers=sent_on)
    return _request_lines[b" ".join((method, target or b"*"))], head


@Memo
def _request_lines(text: bytes) -> RequestLine:
    method, _, target = text.partition(b" ")
    if not _is_target(target):
        raise MalformedError("bad path")
    return read_request_line(method, target, _PROTOCOL)


@WideMemo
def _request_fields(block: bytes) -> tuple[bytes, RequestFields]:
    """The method, and the other fields with one Host and one Cookie."""
    pseudo = {}
    while found := _pseudo_header(block):
        pseudo[found[1]], block = found[2], block[found.end() :]
    if len(block) > MAX_HEAD_BYTES:
        raise MalformedError(f"the head is larger than {MAX_HEAD_BYTES} bytes", 431)
    if not _is_method(method := pseudo[b"method"]):
        raise MalformedError("bad method")
    if block.count(b"\ncookie: ") > 1:
        crumbs = _cookies.findall(block)
        block = _cookies.sub(b"", block) + fields.line(b"cookie", b"; ".join(crumbs))
    if (authority := pseudo.get(b"authority")) is not None:
        if b"\nhost: " in block:
            if {host.lower() for host in _hosts.findall(block)} != {authority.lower()}:
                raise MalformedError("Host differs from :authority")
            block = _hosts.sub(b"", block)
        block = b"\r\nhost: " + authority + block
    return method, read_request_fields(block)
