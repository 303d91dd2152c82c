"""HTTP/1.1 to a backend."""

import re
import socket
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from phasegate_proxy.memo import Memo
from phasegate_proxy.upstream.interfaces import Attempt, Loss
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
    Options,
    date_line,
    read_response_fields,
)

if TYPE_CHECKING:
    from phasegate_proxy.upstream.http1_pool import Http1Pool

_head_end = re.compile(rb"\n\r?\n").search
_status_line = re.compile(rb"HTTP/1\.([01]) ([1-9]\d\d) ?([^\0-\x08\n-\x1f\x7f]*)").fullmatch
_SPENT = SizedReader(0)
_REPAIRS = [
    (re.compile(rb"\r?\n[ \t]+"), b" "),
    (re.compile(rb"\r?\n([^: \t\n]*)[ \t]*"), rb"\r\n\1"),
]


class _Head(Struct, frozen=True, gc=False):
    status: int
    reason: bytes
    headers: bytes
    length: int | None
    options: Options
    is_dated: bool
    keep_alive: bool


@Memo
def _status_lines(text: bytes) -> tuple[int, bytes, bool]:
    """The status, the reason, and whether the version is 1.1."""
    if not (found := _status_line(text)):
        raise MalformedError("it is not HTTP/1")
    return int(found[2]), found[3], found[1] == b"1"


def _parse(text: bytes) -> _Head:
    line = text.partition(b"\r\n")[0]
    status, reason, persists = _status_lines[line]
    headers, length, options, is_dated = read_response_fields(text[len(line) :])
    keep_alive = not options.close and (persists or options.keep_alive)
    return _Head(status, reason, headers, length, options, is_dated, keep_alive)


@Memo
def _heads(text: bytes) -> _Head | None:
    try:
        return _parse(text) if len(text) <= MAX_HEAD_BYTES - 4 else None
    except MalformedError:
        return None


def _repaired(text: bytes) -> _Head:
    """Mend what RFC 9112 lets a proxy mend: folded lines, bare LFs, blanks before a colon."""
    text = text.removesuffix(b"\r")
    for fault, replacement in _REPAIRS:
        text = fault.sub(replacement, text)
    return replace(_parse(text), keep_alive=False)


class Http1Upstream(Connection):
    def __init__(self, pool: "Http1Pool") -> None:
        self._pool = pool
        self._attempt: Attempt | None = None
        self._reader: BodyReader | None = None
        self._partial_head = b""
        self._is_reused = self._has_heard = self._is_paused = self._is_tunnel = False
        self._chunking = self._request_sent = self._keep_alive = self._awaits_request = False
        self._method = self._upgrade = b""
        self._status = 0
        self._spare: socket.socket | None = None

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
        self._method = method
        self._upgrade = upgrade
        self._request_sent = ended
        self._has_heard = False
        self._chunking = length is None
        version = self._pool.version
        if length is None:
            version = version.replace(b"/1.0", b"/1.1")
            headers += b"\r\nTransfer-Encoding: chunked"
            data = chunk(data) + last_chunk() if ended else chunk(data)
        elif upgrade:
            headers += b"\r\nConnection: Upgrade\r\nUpgrade: " + upgrade
        self.write_soon(b"".join((method, b" ", target, version, headers, b"\r\n\r\n", data)))

    def send_data(self, data: bytes) -> None:
        # A backend may refuse an upload and close. The next write then fails and closes the
        # transport with that answer unread, but a second handle can still read it.
        if not (self._spare or self._has_heard or self._pool.trust or self.transport.is_closing()):
            with suppress(OSError):
                self._spare = self.transport.get_extra_info("socket").dup()
        self.write(chunk(data) if self._chunking else data)

    def send_end(self, trailers: bytes) -> None:
        self._request_sent = True
        if self._is_tunnel:
            self.write_eof()
        elif self._chunking:
            self.write(last_chunk(trailers))
        if self._awaits_request and self._attempt:
            self._end_response(self._attempt, b"")

    def abort(self) -> None:
        self._attempt = None
        if self._is_tunnel:
            self._pool.close_soon(self)
        else:
            self.transport.abort()

    def pause_reading(self) -> None:
        self._is_paused = True
        super().pause_reading()

    def pause_writing(self) -> None:
        if self._attempt:
            self._attempt.pause_request()

    def resume_writing(self) -> None:
        if self._attempt:
            self._attempt.resume_request()

    def data_received(self, data: bytes) -> None:
        attempt = self._attempt
        if attempt is None or self._awaits_request:  # nobody asked for these bytes
            self.transport.abort()
            return
        if not self._has_heard and self.is_holding():
            self.abort()
            attempt.on_loss(Loss.DECLINED, "the backend answered before it was asked")
            return
        self._has_heard = True
        try:
            if self._reader is None:
                self._read_head(attempt, data)
            else:
                payload, rest = self._reader.read(data)
                if payload:
                    attempt.on_response_data(payload)
                if rest is not None and self._attempt is attempt:
                    self._end_response(attempt, rest)
        except MalformedError as error:
            self.abort()
            attempt.on_loss(Loss.BROKEN, f"the backend's answer is malformed: {error}")

    def connection_lost(self, error: Exception | None) -> None:
        self._pool.forget(self)
        if spare := self._spare:
            self._spare = None
            with spare, suppress(OSError):
                while self._attempt and (data := spare.recv(MAX_HEAD_BYTES, socket.MSG_DONTWAIT)):
                    self.data_received(data)
        attempt, self._attempt = self._attempt, None
        if attempt is None:
            return
        if self._awaits_request or (isinstance(self._reader, OpenReader) and error is None):
            attempt.on_response_end(self._reader.trailers if self._reader else b"")
        else:
            is_stale = self._is_reused and not self._has_heard
            attempt.on_loss(
                Loss.STALE if is_stale else Loss.BROKEN, "the backend closed the connection"
            )

    def _read_head(self, attempt: Attempt, data: bytes) -> None:
        if self._partial_head:
            data, self._partial_head = self._partial_head + data, b""
        while True:
            text, is_whole, rest = data.partition(b"\r\n\r\n")
            if not (is_whole and (head := _heads[text])):
                if not (end := _head_end(data, 0, MAX_HEAD_BYTES)):
                    break
                head, rest = _repaired(data[: end.start()]), data[end.end() :]
            if head.status >= 200 or head.status == 101:
                self._begin_body(attempt, head, rest)
                return
            attempt.on_interim(head.status, head.headers)
            data = rest
        if len(data) >= MAX_HEAD_BYTES:
            raise MalformedError(f"its head is larger than {MAX_HEAD_BYTES} bytes")
        if not b"HTTP/1.".startswith(data[:7]):
            raise MalformedError("it is not HTTP/1")
        self._partial_head = data

    def _begin_body(self, attempt: Attempt, head: _Head, data: bytes) -> None:
        status, headers, length = head.status, head.headers, head.length
        if not head.is_dated:
            headers += date_line()
        self._keep_alive = head.keep_alive
        if status == 101:
            if not (self._upgrade and head.options.upgrade):
                raise MalformedError("it switches protocol unasked")
            headers += b"\r\nConnection: Upgrade\r\nUpgrade: " + head.options.upgrade
            self._is_tunnel = True
            length = None
        elif status == 304 or status == 204 or self._method == b"HEAD":
            length = 0
        reader: BodyReader
        rest: bytes | None = b""
        if length == len(data):
            reader = _SPENT
        else:
            if length is not None:
                reader = SizedReader(length)
            else:
                reader = ChunkedReader() if head.options.chunked and status != 101 else OpenReader()
            data, rest = reader.read(data)
        if rest is not None and self._request_sent and not reader.trailers:
            self._release(rest)
            attempt.on_response(status, head.reason, headers, length, data, True)
            return
        self._reader, self._status = reader, status
        attempt.on_response(status, head.reason, headers, length, data, False)
        if rest is not None and self._attempt is attempt:
            self._end_response(attempt, rest)

    def _end_response(self, attempt: Attempt, rest: bytes) -> None:
        # A backend that accepts a request before it has read all of it still wants the rest.
        self._awaits_request = (
            not self._request_sent and self._status < 300 and self._keep_alive and not rest
        )
        if not self._awaits_request:
            trailers = self._reader.trailers if self._reader else b""
            self._release(rest)
            attempt.on_response_end(trailers)

    def _release(self, rest: bytes) -> None:
        self._attempt = self._reader = None
        if self._spare:
            self._spare.close()
            self._spare = None
        if self._is_paused:
            self._is_paused = False
            self.resume_reading()
        if rest or not self._request_sent:
            self.transport.abort()
        elif self._keep_alive and not self.transport.get_write_buffer_size():
            self._is_reused = True
            self._pool.give_back(self)
        else:
            self._pool.close_soon(self)
