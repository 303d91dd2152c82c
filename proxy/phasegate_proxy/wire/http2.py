"""An HTTP/2 connection in either role. No other module knows the library behind it.

Received bytes are acknowledged only as fast as their reader takes them, so a stream's window is
the bound on what it can make us hold. The connection's window never binds, or one stalled stream
would stall the others.

The library reads a whole buffer before it reports anything, so a stream or the connection may have
ended by the time an earlier event is handled. Calls then fail, and the event that says so follows.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, Generic, TypeVar

import ngh2
from msgspec import Struct
from ngh2 import (
    ConnectionClosed,
    DataReceived,
    ErrorCode,
    InformationalResponseReceived,
    NGH2Error,
    RequestReceived,
    ResponseReceived,
    Setting,
    SettingsReceived,
    StreamClosed,
    TrailersReceived,
)

from phasegate_proxy import fields
from phasegate_proxy.wire.connection import Connection
from phasegate_proxy.wire.heads import MAX_HEAD_BYTES, MalformedError, read_trailers
from phasegate_proxy.wire.http2_blanks import tolerator

PREFACE = b"PRI * HTTP/2.0\r\n\r\n"
MAX_STREAMS = 128
NO_ERROR = ErrorCode.NO_ERROR
CANCEL = ErrorCode.CANCEL
INTERNAL_ERROR = ErrorCode.INTERNAL_ERROR
PROTOCOL_ERROR = ErrorCode.PROTOCOL_ERROR
REFUSED_STREAM = ErrorCode.REFUSED_STREAM

_WIDEST_WINDOW = 2**31 - 1
_HIGH_WATER = 128 * 1024
_LOW_WATER = 32 * 1024
_TWO_FRAMES = 32 * 1024
_WRITE_BYTES = 256 * 1024
_MAX_UNANSWERED_BYTES = 256 * 1024
_CONFIGURATION = ngh2.Configuration(
    auto_window_update=False,
    # Above our own limit, so that a head slightly too large costs a stream and not a connection.
    max_inbound_header_list_size=2 * MAX_HEAD_BYTES,
    max_send_header_block_length=4 * MAX_HEAD_BYTES,
)
_tolerate_blanks = tolerator(
    ngh2.Connection(ngh2.Role.CLIENT, _CONFIGURATION), ngh2.Connection(ngh2.Role.CLIENT)
)
_SERVER_SETTINGS = {
    Setting.MAX_HEADER_LIST_SIZE: MAX_HEAD_BYTES,
    Setting.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
}
_CLIENT_SETTINGS = {
    Setting.MAX_HEADER_LIST_SIZE: MAX_HEAD_BYTES,
    Setting.INITIAL_WINDOW_SIZE: 512 * 1024,
    Setting.ENABLE_PUSH: 0,
}

Headers = Sequence[tuple[bytes, bytes]]


def as_block(headers: Headers) -> bytes:
    """With its pseudo-headers, which come first. The library has checked order and syntax."""
    return b"\r\n" + b"\r\n".join(map(b": ".join, headers)) if headers else b""


class Http2Stream(Struct, eq=False):
    """Subclasses give the `on_` methods their meaning."""

    connection: "Http2Connection[Any]"
    id: int = 0
    is_sending: bool = True
    bytes_queued: int = 0
    unacknowledged: int | None = None
    """None unless reading is paused."""

    def on_headers(self, headers: Headers, ended: bool) -> None: ...
    def on_data(self, data: bytes) -> None: ...
    def on_end(self, trailers: bytes) -> None: ...
    def on_closed(self, code: int | None) -> None:
        """`code` is None if the whole connection went."""

    def on_blocked(self) -> None: ...
    def on_unblocked(self) -> None: ...

    def open(self, headers: Headers, ended: bool) -> None:
        connection = self.connection
        self.id = connection.session.send_request(headers, end_stream=ended)
        self.is_sending = not ended
        connection.streams[self.id] = self
        connection.flush_soon()

    def respond(self, headers: Headers, data: bytes, ended: bool) -> None:
        if not self.is_sending:
            return
        try:
            self.connection.session.send_response(self.id, headers, end_stream=ended and not data)
        except NGH2Error:
            self.is_sending = False
        if data:
            self.send_data(data, ended)
        else:
            self.is_sending &= not ended
            self.connection.flush_soon()

    def send_interim(self, status: int, headers: bytes) -> None:
        if self.is_sending and not self.connection.is_congested:
            pairs = [(b":status", b"%d" % status), *fields.split(headers)]
            with suppress(NGH2Error):
                self.connection.session.send_informational_response(self.id, pairs)
            self.connection.flush_soon()

    def send_data(self, data: bytes, ended: bool = False) -> None:
        if not self.is_sending:
            return
        connection = self.connection
        try:
            connection.session.send_data(self.id, data, end_stream=ended)
        except NGH2Error:
            ended = True
        connection.flush_soon()
        self.bytes_queued += len(data)
        if ended:
            self.is_sending = False
        elif self.unsent() > _HIGH_WATER and self not in connection.blocked:
            connection.blocked.add(self)
            self.on_blocked()

    def send_end(self, trailers: bytes) -> None:
        if not trailers:
            self.send_data(b"", True)
        elif self.is_sending:
            self.is_sending = False
            with suppress(NGH2Error):
                self.connection.session.send_trailers(self.id, fields.split(trailers))
            self.connection.flush_soon()

    def reset(self, code: int) -> None:
        self.is_sending = False
        if self.id in self.connection.streams:
            with suppress(NGH2Error):
                self.connection.session.reset_stream(self.id, code)
            self.connection.flush_soon()

    def unsent(self) -> int:
        return self.connection.session.queued_body_size(self.id)

    def widen(self, window: int) -> None:
        with suppress(NGH2Error):
            self.connection.session.set_local_window_size(window, stream_id=self.id)

    def pause_reading(self) -> None:
        self.unacknowledged = self.unacknowledged or 0

    def resume_reading(self) -> None:
        size, self.unacknowledged = self.unacknowledged, None
        if size:
            self.connection.acknowledge(self.id, size)

    def receive(self, data: bytes) -> None:
        if self.unacknowledged is None:
            self.connection.acknowledge(self.id, len(data))
        else:
            self.unacknowledged += len(data)
        self.on_data(data)


def _coalesced(events: list[Any]) -> list[Any]:
    """Each run of one stream's body as one event, which then takes one write to pass on."""
    merged: list[Any] = []
    for stream_id, group in groupby(events, lambda e: type(e) is DataReceived and e.stream_id):
        run = list(group)
        if stream_id:
            run = [DataReceived(stream_id, b"".join([e.data for e in run]), run[-1].end_stream)]
        merged += run
    return merged


S = TypeVar("S", bound=Http2Stream)


class Http2Connection(Connection, Generic[S]):
    def __init__(self, *, is_server: bool) -> None:
        role = ngh2.Role.SERVER if is_server else ngh2.Role.CLIENT
        self.session = ngh2.Connection(role, _CONFIGURATION)
        _tolerate_blanks(self.session)
        self.streams: dict[int, S] = {}
        self.blocked: set[S] = set()
        self.is_congested = False
        self.is_open = True
        self._unanswered = 0
        """Bytes other than bodies that have arrived while the peer took none of ours."""
        self._is_flush_due = False
        self._call_soon = asyncio.get_running_loop().call_soon
        self.session.initiate_connection(_SERVER_SETTINGS if is_server else _CLIENT_SETTINGS)
        self.session.set_local_window_size(_WIDEST_WINDOW)

    def on_request(self, stream_id: int, headers: Headers, ended: bool) -> None: ...
    def on_settings(self, max_streams: int | None) -> None: ...
    def on_idle(self) -> None:
        """The last open stream has closed."""

    def data_received(self, data: bytes) -> None:
        if not self.is_open:
            return
        try:
            self.session.receive_data(data)
        except NGH2Error:
            self._end_streams()
            self.transport.abort()
            return
        events = self.session.events()
        self._dispatch(events if len(data) < _TWO_FRAMES else _coalesced(events))
        if self.is_congested:  # a peer that sends but never reads would pile up our replies
            self._unanswered += len(data)
            if self._unanswered > _MAX_UNANSWERED_BYTES:
                self.pause_reading()
        elif self.is_open and self.session.want_write:
            self.flush_soon()

    def connection_lost(self, error: Exception | None) -> None:
        self._end_streams()

    def pause_writing(self) -> None:
        self.is_congested = True
        self._unanswered = 0

    def resume_writing(self) -> None:
        self.is_congested = False
        self.resume_reading()
        self.flush_soon()

    def acknowledge(self, stream_id: int, size: int) -> None:
        try:
            self.session.acknowledge_received_data(size, stream_id)
        except NGH2Error:
            return
        self.flush_soon()

    def announce_shutdown(self) -> None:
        """Tell the client to open no more streams, but accept those already on their way."""
        with suppress(NGH2Error):
            self.session.send_shutdown_notice()
        self.flush_soon()

    def shut_down(self) -> None:
        """Accept no more streams, and close when the open ones have ended."""
        with suppress(NGH2Error):
            self.session.send_goaway()
        self.flush_soon()

    def flush_soon(self) -> None:
        """One write carries all that this turn of the event loop produces."""
        if not self._is_flush_due:
            self._is_flush_due = True
            self._call_soon(self.flush)

    def flush(self) -> None:
        self._is_flush_due = False
        if not self.is_open:
            return
        while not self.is_congested and (data := self.session.data_to_send(_WRITE_BYTES)):
            self.write(data)
            if len(data) < _WRITE_BYTES:
                break
        self._dispatch(self.session.events())
        if self.blocked:
            for stream in [stream for stream in self.blocked if stream.unsent() <= _LOW_WATER]:
                self.blocked.discard(stream)
                stream.on_unblocked()

    def _dispatch(self, events: list[Any]) -> None:
        streams = self.streams
        for event in events:
            kind = type(event)
            if kind is RequestReceived:
                self.on_request(event.stream_id, event.headers, event.end_stream)
            elif kind is StreamClosed:
                self._close_stream(event.stream_id, event.error_code)
            elif kind is DataReceived:
                self._receive(streams[event.stream_id], event.data, event.end_stream)
            elif kind is ResponseReceived:
                streams[event.stream_id].on_headers(event.headers, event.end_stream)
            elif kind is InformationalResponseReceived:
                streams[event.stream_id].on_headers(event.headers, False)
            elif kind is TrailersReceived:
                self._receive_trailers(streams[event.stream_id], event.headers)
            elif kind is SettingsReceived:
                self.on_settings(event.settings.get(Setting.MAX_CONCURRENT_STREAMS))
            elif kind is ConnectionClosed:
                self._end_streams()
                self.transport.close()
                return

    def _receive(self, stream: S, data: bytes, ended: bool) -> None:
        if data:
            self._unanswered -= len(data)
            stream.receive(data)
        if ended:
            stream.on_end(b"")

    def _receive_trailers(self, stream: S, headers: Headers) -> None:
        try:
            trailers = read_trailers(as_block(headers))
        except MalformedError:
            stream.reset(PROTOCOL_ERROR)
        else:
            stream.on_end(trailers)

    def _close_stream(self, stream_id: int, code: int | None) -> None:
        if stream := self.streams.pop(stream_id, None):
            self.blocked.discard(stream)
            stream.is_sending = False
            if stream.unacknowledged:
                stream.resume_reading()  # returns its share of the connection's window
            stream.on_closed(code)
            if not self.streams:
                self.on_idle()

    def _end_streams(self) -> None:
        self.is_open = False
        for stream in self.streams.values():
            stream.is_sending = False
        for stream_id in list(self.streams):
            self._close_stream(stream_id, None)
