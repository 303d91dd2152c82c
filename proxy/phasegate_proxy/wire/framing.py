"""Where an HTTP/1 body ends.

A reader's `read` returns the body bytes in `data`, and what follows the body, which is None until
the body has ended. Chunks are always decoded and framed anew, so the other side cannot read them
differently.
"""

import re

from phasegate_proxy.wire.heads import MAX_HEAD_BYTES, MalformedError, read_trailers

MAX_CHUNK_LINE = 4096

_chunk_line = re.compile(rb"\r\n([0-9a-fA-F]{1,16})[ \t]*(?:;[^\0-\x08\n-\x1f\x7f]*)?\r\n").match


class OpenReader:
    """A body that lasts as long as its connection."""

    trailers = b""

    def read(self, data: bytes) -> tuple[bytes, bytes | None]:
        return data, None


class SizedReader:
    trailers = b""

    def __init__(self, length: int) -> None:
        self.left = length

    def read(self, data: bytes) -> tuple[bytes, bytes | None]:
        left = self.left
        if len(data) < left:
            self.left -= len(data)
            return data, None
        self.left = 0
        return data[:left], data[left:]


class ChunkedReader:
    def __init__(self) -> None:
        self.trailers = b""
        # Every size line but the first follows a line end, so lend the first one too.
        self._partial = b"\r\n"
        self._left = 0
        self._in_trailers = False

    def read(self, data: bytes) -> tuple[bytes, bytes | None]:
        scanned = max(len(self._partial) - 3, 0)
        data, self._partial = self._partial + data, b""
        pieces = []
        at = 0
        while not self._in_trailers:
            pieces.append(piece := data[at : at + self._left])
            self._left -= len(piece)
            at += len(piece)
            if not (found := _chunk_line(data, at, at + MAX_CHUNK_LINE)):
                self._partial = _unfinished_line(data[at : at + MAX_CHUNK_LINE])
                return b"".join(pieces), None
            self._left, at = int(found[1], 16), found.end()
            if not self._left:
                self._in_trailers = True
                at, scanned = at - 2, 0
        end = data.find(b"\r\n\r\n", at + scanned)
        if (len(data) - 3 if end < 0 else end) - at > MAX_HEAD_BYTES:
            raise MalformedError("the trailers are too large", 431)
        if end < 0:
            self._partial = data[at:]
            return b"".join(pieces), None
        if end > at:
            self.trailers = read_trailers(data[at:end])
        return b"".join(pieces), data[end + 4 :]


def _unfinished_line(data: bytes) -> bytes:
    if len(data) >= MAX_CHUNK_LINE or not b"\r\n".startswith(data[:2]) or b"\n" in data[2:]:
        raise MalformedError("bad chunk size")
    return data


BodyReader = OpenReader | SizedReader | ChunkedReader


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


def last_chunk(trailers: bytes = b"") -> bytes:
    return b"0%b\r\n\r\n" % trailers
