"""A finished request as a span, in the form that a worker hands to its supervisor."""

import time
from collections.abc import Iterable
from http import HTTPMethod

from msgspec import Struct, json

from phasegate_proxy.request import Request
from phasegate_proxy.telemetry.access_log import agents

_METHODS = {method.encode(): method.value for method in HTTPMethod}


class Span(Struct, array_like=True, gc=False):
    trace_id: str
    span_id: str
    parent_id: str
    name: str
    started: int
    """Unix time in nanoseconds, like `relayed` and `ended`."""
    relayed: int | None
    ended: int
    error: str | None
    attributes: dict[str, str | int]


decode_spans = json.Decoder(Span).decode_lines
_encode_lines = json.Encoder().encode_lines


def encode_spans(requests: Iterable[Request]) -> bytes:
    to_wall_clock = time.time_ns() - time.monotonic_ns()
    return _encode_lines([_span(request, to_wall_clock) for request in requests])


def _span(request: Request, to_wall_clock: int) -> Span:
    trace, route, status = request.trace, request.route, request.status
    assert trace and trace.trace_id and route
    method = _METHODS.get(request.method)
    path = route.location.path if route.location.source else ""
    attributes: dict[str, str | int | None] = {
        "http.request.method": method or "_OTHER",
        "http.route": path,
        "http.response.status_code": status,
        "http.response.body.size": request.bytes_sent,
        "url.scheme": request.scheme,
        "url.path": request.original_path.text,
        "server.address": request.host,
        "client.address": request.client_ip,
        "network.protocol.version": request.protocol.removeprefix("HTTP/"),
        "user_agent.original": agents[request.user_agent],
        "error.type": str(status) if status >= 500 else None,
        "phasegate.request_id": request.id.decode(),
        "phasegate.ingress": route.location.source,
        "phasegate.upstream": request.endpoint,
        "phasegate.attempts": request.attempts,
        "phasegate.refused_by": request.refused_by,
    }
    # A client's mistake is not the server span's error.
    has_failed = status >= 500 or (request.failure and status < 400)
    return Span(
        trace.trace_id,
        trace.span_id,
        trace.parent_id,
        trace.name or f"{method or 'HTTP'} {path}".rstrip(),
        int(request.started * 1e9) + to_wall_clock,
        int(request.relayed * 1e9) + to_wall_clock if request.relayed else None,
        int(request.ended * 1e9) + to_wall_clock,
        (request.failure or "") if has_failed else None,
        {name: value for name, value in attributes.items() if value},
    )
