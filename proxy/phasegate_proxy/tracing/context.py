"""W3C trace context: which trace a request belongs to, and what the backend is told."""

import re
from random import getrandbits, random

from msgspec import Struct

from phasegate_proxy import fields

_PARENT = re.compile(
    rb"(?:00-(?=.{52}$)|(?!00|ff)[0-9a-f]{2}-)"
    rb"(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?"
)
_parents = fields.finder(b"traceparent")
_lines = re.compile(rb"\r\n(?i:traceparent|tracestate):[^\r]*").findall
_without_parent = fields.remover([b"traceparent"])
_without_context = fields.remover([b"traceparent", b"tracestate"])


class Trace(Struct, gc=False):
    percent: float
    """The share of new traces that the proxy samples."""
    trace_id: str | None = None
    span_id: str = ""
    parent_id: str = ""
    is_sampled: bool = False
    name: str = ""

    def join(self, headers: bytes) -> bytes:
        """Continue the client's trace if it names one. Returns the headers for the backend."""
        sent = _parents(headers)
        if not (parent := len(sent) == 1 and _PARENT.fullmatch(sent[0].rstrip())):
            return self.begin(headers)
        self.trace_id, self.parent_id = parent[1].decode(), parent[2].decode()
        self.is_sampled = bool(int(parent[3], 16) & 1)
        return _without_parent(headers) + self._line()

    def begin(self, headers: bytes) -> bytes:
        self.trace_id, self.parent_id = f"{getrandbits(128) or 1:032x}", ""
        self.is_sampled = random() * 100 < self.percent
        return _without_context(headers) + self._line()

    def _line(self) -> bytes:
        self.span_id = f"{getrandbits(64) or 1:016x}"
        return f"\r\ntraceparent: 00-{self.trace_id}-{self.span_id}-0{self.is_sampled:d}".encode()


def as_received(headers: bytes, received: bytes) -> bytes:
    """`headers` with the client's own trace context."""
    return _without_context(headers) + b"".join(_lines(received))
