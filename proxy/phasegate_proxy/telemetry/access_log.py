"""The access log's JSON lines. They hold no query string or header that could carry a secret."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from math import floor
from typing import Any

from msgspec import Struct, json

from phasegate_proxy.memo import Memo
from phasegate_proxy.request import Request

Formatter = Callable[[Sequence[Request]], bytes]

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
    retried: tuple[str, ...] = ()
    refused_by: str | None = None
    error: str | None = None
    fields: Mapping[str, Any] | None = None


_encode_lines = json.Encoder(enc_hook=str).encode_lines
agents = Memo(lambda sent: sent[:_MAX_AGENT_BYTES].decode("latin-1"))


def json_lines(requests: Sequence[Request]) -> bytes:
    """A batch shares one reading of the clock, which saves a sixth of the work."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return _encode_lines(
        [
            Line(
                now,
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
                agents[request.user_agent],
                request.endpoint,
                request.attempts,
                request.retried,
                request.refused_by,
                request.failure,
                request.log_fields,
            )
            for request in requests
            if request.is_logged
        ]
    )
