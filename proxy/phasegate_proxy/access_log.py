"""The access log's lines. They hold no query string or header that could carry a secret."""

import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from msgspec import Struct, json

from phasegate_proxy.request import Request

_MAX_AGENT_BYTES = 256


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
    refused_by: str | None = None
    error: str | None = None
    fields: Mapping[str, Any] | None = None


_encode_lines = json.Encoder().encode_lines


def format_lines(requests: Iterable[Request]) -> bytes:
    to_wall_clock = time.time() - time.monotonic()
    return _encode_lines(
        [
            Line(
                _timestamp(int((request.started + to_wall_clock) * 1000)),
                request.id.decode(),
                request.client_ip,
                request.scheme,
                request.protocol,
                request.method.decode(),
                request.host,
                request.original_path.text,
                request.status,
                request.bytes_sent,
                int((request.ended - request.started) * 1e6),
                (location := request.route.location).source,  # type: ignore[union-attr]
                location.path,
                request.user_agent[:_MAX_AGENT_BYTES].decode("latin-1"),
                request.endpoint,
                request.attempts,
                request.refused_by,
                request.failure,
                request.log_fields,
            )
            for request in requests
        ]
    )


@lru_cache(maxsize=256)
def _timestamp(millisecond: int) -> str:
    moment = datetime.fromtimestamp(millisecond // 1000, UTC)
    return f"{moment.isoformat()[:19]}.{millisecond % 1000:03}Z"
