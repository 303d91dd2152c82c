"""An HTTP/2 connection in either role. No other module knows the library behind it.

Received bytes are acknowledged only as fast as their reader takes them, so the peer's window is
the bound on what a stream can make us hold.
"""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import ngh2
from ngh2 import ErrorCode, Setting

from phasegate_proxy import fields
from phasegate_proxy.wire.connection import Connection
from phasegate_proxy.wire.heads import MAX_HEAD_BYTES, MalformedError, read_trailers

PREFACE = b"PRI * HTTP/2.0\r\n\r\n"
MAX_STREAMS = 128
STREAM_WINDOW = 512 * 1024
NO_ERROR = ErrorCode.NO_ERROR
CANCEL = ErrorCode.CANCEL
INTERNAL_ERROR = ErrorCode.INTERNAL_ERROR
PROTOCOL_ERROR = ErrorCode.PROTOCOL_ERROR
REFUSED_STREAM = ErrorCode.REFUSED_STREAM

_HIGH_WATER = 256 * 1024
_LOW_WATER = 64 * 1024
_CONFIGURATION = ngh2.Configuration(
    auto_window_update=False,
    # Above our own limit, so that a head slightly too large costs a stream and not a connection.
    max_inbound_header_list_size=2 * MAX_HEAD_BYTES,
    max_send_header_block_length=4 * MAX_HEAD_BYTES,
)

Headers = Sequence[tuple[bytes, bytes]]


def split_headers(headers: Headers) -> tuple[dict[bytes, bytes], bytes]:
    """The pseudo-headers, and a block of the others. The library has checked order and syntax."""
    count = 0
    for name, _ in headers:
        if name[0] != 0x3A:
            break
        count += 1
    lines = b"\r\n".join(map(b": ".join, headers[count:]))
    return dict(headers[:count]), lines and b"\r\n" + lines


class Http2Stream:
    """Subclasses give the `on_` methods their meaning."""

    def __init__(self, connection: "Http2Connection[Any]", stream_id: int = 0) -> None:
        self.connection = connection
        self.id = stream_id
        self.is_sending = True
        self.bytes_queued = 0
        self._unacknowledged: int | None = None
        """None unless reading is paused."""

    def on_headers(self, headers: Headers, ended: bool) -> None: ...
    def on_data(self, data: bytes) -> None: ...
    def on_end(self, trailers: bytes) -> None: ...
    def on_closed(self, code: int | None) -> None:
        """`code` is None if the whole connection went."""

    def on_blocked(self) -> None: ...
    def on_unblocked(self) -> None: ...

    def open(self, headers: Iterable[tuple[bytes, bytes]], ended: bool) -> None:
        connection = self.connection
        self.id = connection.session.send_request(headers, end_stream=ended)
        self.is_sending = not ended
        connection.streams[self.id] = self
        connection.flush_soon()

    def respond(self, headers: Iterable[tuple[bytes, bytes]], data: bytes, ended: bool) -> None:
        if self.is_sending:
            self.connection.session.send_response(self.id, headers, end_stream=ended and not data)
            if data:
                self.send_data(data, ended)
            else:
                self.is_sending = not ended
                self.connection.flush_soon()

    def send_interim(self, status: int, headers: bytes) -> None:
        if self.is_sending and not self.connection.is_congested:
            pairs = [(b":status", b"%d" % status), *fields.split(headers)]
            self.connection.session.send_informational_response(self.id, pairs)
            self.connection.flush_soon()

    def send_data(self, data: bytes, ended: bool = False) -> None:
        if not self.is_sending:
            return
        connection = self.connection
        connection.session.send_data(self.id, data, end_stream=ended)
        connection.flush_soon()
        self.is_sending = not ended
        self.bytes_queued += len(data)
        if not ended and self.unsent() > _HIGH_WATER and self not in connection.blocked:
            connection.blocked.add(self)
            self.on_blocked()

    def send_end(self, trailers: bytes) -> None:
        if self.is_sending:
            self.is_sending = False
            if trailers:
                self.connection.session.send_trailers(self.id, fields.split(trailers))
            else:
                self.connection.session.end_stream(self.id)
            self.connection.flush_soon()

    def reset(self, code: int) -> None:
        self.is_sending = False
        if self.id in self.connection.streams:
            self.connection.session.reset_stream(self.id, code)
            self.connection.flush_soon()

    def unsent(self) -> int:
        return self.connection.session.queued_body_size(self.id)

    def pause_reading(self) -> None:
        self._unacknowledged = self._unacknowledged or 0

    def resume_reading(self) -> None:
        size, self._unacknowledged = self._unacknowledged, None
        if size:
            self.connection.acknowledge(self.id, size)

    def receive(self, data: bytes) -> None:
        if self._unacknowledged is None:
            self.connection.acknowledge(self.id, len(data))
        else:
            self._unacknowledged += len(data)
        self.on_data(data)


S = TypeVar("S", bound=Http2Stream)


class Http2Connection(Connection, Generic[S]):
    def __init__(self, *, is_server: bool, window: int) -> None:
        role = ngh2.Role.SERVER if is_server else ngh2.Role.CLIENT
        self.session = ngh2.Connection(role, _CONFIGURATION)
        self.streams: dict[int, S] = {}
        self.blocked: set[S] = set()
        self.is_congested = False
        self.is_open = True
        self.peer_max_streams = 100
        self._window = window
        self._received_while_congested = 0
        self._is_flush_due = False
        self._call_soon = asyncio.get_running_loop().call_soon
        settings = {
            Setting.INITIAL_WINDOW_SIZE: STREAM_WINDOW,
            Setting.MAX_HEADER_LIST_SIZE: MAX_HEAD_BYTES,
            **(
                {Setting.MAX_CONCURRENT_STREAMS: MAX_STREAMS}
                if is_server
                else {Setting.ENABLE_PUSH: 0}
            ),
        }
        self.session.initiate_connection(settings)
        self.session.set_local_window_size(window)

    def on_request(self, stream_id: int, headers: Headers, ended: bool) -> None: ...
    def on_idle(self) -> None:
        """The last open stream has closed."""

    def data_received(self, data: bytes) -> None:
        if not self.is_open:
            return
        try:
            self.session.receive_data(data)
        except ngh2.NGH2Error:
            self._end_streams()
            self.transport.abort()
            return
        if self.is_congested:  # a peer that sends but never reads would pile up our replies
            self._received_while_congested += len(data)
            if self._received_while_congested > self._window + MAX_HEAD_BYTES:
                self.pause_reading()
        self._dispatch()
        self.flush_soon()

    def connection_lost(self, error: Exception | None) -> None:
        self._end_streams()

    def pause_writing(self) -> None:
        self.is_congested = True

    def resume_writing(self) -> None:
        self.is_congested = False
        self._received_while_congested = 0
        self.resume_reading()
        self.flush_soon()

    def can_open_stream(self) -> bool:
        has_room = len(self.streams) < self.peer_max_streams
        return self.is_open and has_room and self.session.can_send_request

    def acknowledge(self, stream_id: int, size: int) -> None:
        if self.is_open:
            self.session.acknowledge_received_data(size, stream_id)
            self.flush_soon()

    def announce_shutdown(self) -> None:
        """Tell the client to open no more streams, but accept those already on their way."""
        if self.is_open:
            self.session.send_shutdown_notice()
            self.flush_soon()

    def shut_down(self) -> None:
        """Accept no more streams, and close when the open ones have ended."""
        if self.is_open:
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
        while not self.is_congested and (data := self.session.data_to_send(_HIGH_WATER)):
            self.write(data)
        self._dispatch()
        for stream in [stream for stream in self.blocked if stream.unsent() <= _LOW_WATER]:
            self.blocked.discard(stream)
            stream.on_unblocked()

    def _dispatch(self) -> None:
        events: list[Any] = self.session.events()
        streams = self.streams
        # The library already refuses to send on these, though their other events come first.
        for event in events:
            if type(event) is ngh2.StreamClosed and event.stream_id in streams:
                streams[event.stream_id].is_sending = False
        for event in events:
            kind = type(event)
            if kind is ngh2.RequestReceived:
                self.on_request(event.stream_id, event.headers, event.end_stream)
            elif kind is ngh2.StreamClosed:
                self._close_stream(event.stream_id, event.error_code)
            elif kind is ngh2.DataReceived:
                self._receive(event.stream_id, event.data, event.end_stream)
            elif kind is ngh2.ResponseReceived:
                streams[event.stream_id].on_headers(event.headers, event.end_stream)
            elif kind is ngh2.InformationalResponseReceived:
                streams[event.stream_id].on_headers(event.headers, False)
            elif kind is ngh2.TrailersReceived:
                self._receive_trailers(streams[event.stream_id], event.headers)
            elif kind is ngh2.SettingsReceived:
                limit = event.settings.get(Setting.MAX_CONCURRENT_STREAMS, self.peer_max_streams)
                self.peer_max_streams = limit
            elif kind is ngh2.ConnectionClosed:
                with suppress(ngh2.NGH2Error):
                    self.write(self.session.data_to_send())
                self._end_streams()
                self.transport.close()
                return

    def _receive(self, stream_id: int, data: bytes, ended: bool) -> None:
        stream = self.streams[stream_id]
        if data:
            stream.receive(data)
        if ended:
            stream.on_end(b"")

    def _receive_trailers(self, stream: S, headers: Headers) -> None:
        try:
            trailers = read_trailers(split_headers(headers)[1])
        except MalformedError:
            stream.reset(PROTOCOL_ERROR)
        else:
            stream.on_end(trailers)

    def _close_stream(self, stream_id: int, code: int | None) -> None:
        if stream := self.streams.pop(stream_id, None):
            self.blocked.discard(stream)
            stream.is_sending = False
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
