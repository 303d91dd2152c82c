"""Compresses the response's body as it streams."""

import fnmatch
import re
import sys
import zlib
from collections.abc import Callable
from functools import lru_cache

import brotli

from phasegate_core.spec.steps import Compress
from phasegate_proxy import fields
from phasegate_proxy.request import BodyFilter, Request
from phasegate_proxy.steps.context import Action, StepContext

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_DEFAULT_TYPES = ("text/*", "*json", "*javascript", "*xml", "application/wasm")
_NEVER = ("text/event-stream", "application/grpc")
_ACCEPTED = re.compile(rb"([\w*-]+)\s*(?:;\s*q=([01](?:\.[0-9]*)?))?")
_STRONG_ETAG = re.compile(rb'(\n(?i:etag):[ \t]*)"')
_accept_encodings = fields.finder(b"accept-encoding")
_without_stale = fields.remover(
    [
        b"content-length",
        b"accept-ranges",
        b"content-md5",
        b"content-digest",
        b"repr-digest",
        b"digest",
    ]
)


# Each piece is flushed, so that a slow stream is never held back. The levels favour speed.
class _Gzip:
    def __init__(self) -> None:
        self._stream = zlib.compressobj(level=1, wbits=31)

    def feed(self, data: bytes) -> bytes:
        return self._stream.compress(data) + self._stream.flush(zlib.Z_SYNC_FLUSH)

    def finish(self) -> bytes:
        return self._stream.flush()


class _Brotli:
    def __init__(self) -> None:
        self._stream = brotli.Compressor(quality=2, lgwin=18)

    def feed(self, data: bytes) -> bytes:
        return bytes(self._stream.process(data) + self._stream.flush())

    def finish(self) -> bytes:
        return bytes(self._stream.finish())


class _Zstd:
    def __init__(self) -> None:
        self._stream = zstd.ZstdCompressor(level=1)

    def feed(self, data: bytes) -> bytes:
        return self._stream.compress(data, self._stream.FLUSH_BLOCK)

    def finish(self) -> bytes:
        return self._stream.flush()


_FILTERS: dict[bytes, Callable[[], BodyFilter]] = {b"zstd": _Zstd, b"br": _Brotli, b"gzip": _Gzip}


def build(settings: Compress, context: StepContext) -> Action:
    offered = tuple(name.encode() for name in settings.encodings) or tuple(_FILTERS)
    types = "|".join(fnmatch.translate(name.lower()) for name in settings.types or _DEFAULT_TYPES)
    is_listed = re.compile(types).match

    def compress(request: Request) -> None:
        length = request.response_length
        if length is not None and length < max(settings.min_size, 1):
            return
        headers = request.response_header_map
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if (
            request.status in (101, 206)
            or not is_listed(media_type)
            or media_type.startswith(_NEVER)
            or "content-encoding" in headers
            or "no-transform" in headers.get("cache-control", "").lower()
        ):
            return
        if "accept-encoding" not in headers.get("vary", "").lower():
            request.response_headers += b"\r\nVary: Accept-Encoding"
        accepted = b",".join(_accept_encodings(request.received_headers))[:256]
        if encoding := _negotiate(offered, accepted):
            block = _STRONG_ETAG.sub(rb'\1W/"', _without_stale(request.response_headers))
            request.response_headers = block + fields.line(b"Content-Encoding", encoding)
            request.response_length = None
            request.body_filter = _FILTERS[encoding]()

    return compress


@lru_cache(maxsize=256)
def _negotiate(offered: tuple[bytes, ...], accepted: bytes) -> bytes | None:
    weights = {name: float(weight or 1) for name, weight in _ACCEPTED.findall(accepted.lower())}

    def weight(encoding: bytes) -> float:
        return weights.get(encoding, weights.get(b"*", 0))

    best = max(offered, key=weight)
    return best if weight(best) else None
