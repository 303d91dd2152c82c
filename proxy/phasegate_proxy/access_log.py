"""The access log's JSON lines. They hold no query string or header that could carry a secret."""

import time
from collections.abc import Callable, Mapping, Sequence
from math import floor
from typing import Any

from msgspec import Struct, json

from phasegate_proxy.request import Request

Formatter = Callable[[Sequence[Request]], bytes]

MAX_AGENT_BYTES = 256
_FRACTIONS = [f".{millisecond:03}Z" for millisecond in range(1000)]


class Line(Struct, omit_defaults=True, gc=False):
    time: str
    id: str
    client: str
    scheme: str
    protocol: str
    method: str
    host: str
    path: str
    status: int
    bytes: int
    micros: int
    ingress: str = ""
    location: str = ""
    agent: str = ""
    upstream: str | None = None
    attempts: int = 0
    retried: tuple[str, ...] = ()
    refused_by: str | None = None
    error: str | None = None
    trace_id: str | None = None
    fields: Mapping[str, Any] | None = None


class _Seconds(dict[int, str]):
    def __missing__(self, second: int) -> str:
        self[second] = text = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
        return text


_encode_lines = json.Encoder(enc_hook=str).encode_lines


def json_lines(requests: Sequence[Request]) -> bytes:
    to_wall_clock, seconds = time.time() - time.monotonic(), _Seconds()
    return _encode_lines(
        [
            Line(
                seconds[(moment := floor((request.started + to_wall_clock) * 1e3)) // 1000]
                + _FRACTIONS[moment % 1000],
                request.id.decode(),
                request.client_ip,
                request.scheme,
                request.protocol,
                request.method.decode(),
                request.host,
                request.original_path.text,
                request.status,
                request.bytes_sent,
                floor((request.ended - request.started) * 1e6),
                (location := request.route.location).source,  # type: ignore[union-attr]
                location.path,
                request.user_agent[:MAX_AGENT_BYTES].decode("latin-1"),
                request.endpoint,
                request.attempts,
                request.retried,
                request.refused_by,
                request.failure,
                request.trace.trace_id if request.trace else None,
                request.log_fields,
            )
            for request in requests
            if request.is_logged
        ]
    )
