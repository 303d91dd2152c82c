"""Access log lines in nginx's `log_format` notation, for pipelines built around ingress-nginx."""

import re
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from http import HTTPStatus
from operator import attrgetter

from msgspec import json

from phasegate_core.redaction import hide_in_headers
from phasegate_proxy import fields
from phasegate_proxy.request import Request
from phasegate_proxy.telemetry.access_log import Formatter, json_lines

Reader = Callable[[Request], object]
"""Gives bytes where a client chose the value, which is then escaped."""

INGRESS_NGINX = (
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
    '"$http_referer" "$http_user_agent" $request_length $request_time [$proxy_upstream_name] '
    "[$proxy_alternative_upstream_name] $upstream_addr $upstream_response_length "
    "$upstream_response_time $upstream_status $req_id"
)

_VARIABLE = re.compile(r"\$(\{\w+\}|\w+)")
_UNPRINTABLE = re.compile(rb'[^ -~]|["\\]')
_PLAIN = _UNPRINTABLE.sub(b"", bytes(range(256)))
_BLANK_IF_ABSENT = ("proxy_alternative_upstream_name",)
_is_basic = re.compile(rb"(?i)\nauthorization:[ \t]*basic ").search
_lengths = fields.finder(b"content-length")


def formatter(name: str) -> Formatter:
    """For `json`, `nginx` or a format. Raises `ValueError`."""
    if name == "json":
        return json_lines
    text = INGRESS_NGINX if name == "nginx" else name.strip()
    if not _VARIABLE.search(text) or "\n" in text:
        raise ValueError(f"{name!r} is not json, nginx, or one line with $variables")
    is_json = text.startswith("{")
    pieces = _VARIABLE.split(text)
    template = "%s".join(literal.replace("%", "%%") for literal in pieces[::2]) + "\n"
    names = [piece.strip("{}") for piece in pieces[1::2]]
    readers = [(_reader(n), "" if is_json or n in _BLANK_IF_ABSENT else "-") for n in names]
    escape = _escape_json if is_json else _escape

    def column(requests: list[Request], read: Reader, absent: str) -> list[object]:
        return [
            (escape(value) if type(value) is bytes else value) if value or value == 0 else absent
            for value in map(read, requests)
        ]

    def lines(requests: Sequence[Request]) -> bytes:
        logged = [request for request in requests if request.is_logged]
        rows = zip(*(column(logged, *reader) for reader in readers), strict=True)
        return "".join(map(template.__mod__, rows)).encode()

    return lines


def _escape(value: bytes) -> str:
    if value.translate(None, _PLAIN):
        value = _UNPRINTABLE.sub(lambda found: rb"\x%02X" % found[0][0], value)
    return value.decode()


def _escape_json(value: bytes) -> str:
    return json.encode(value.decode(errors="backslashreplace"))[1:-1].decode()


def _reader(name: str) -> Reader:
    if name in _READERS:
        return _READERS[name]
    for prefix, block in (
        ("http_", "received_headers"),
        ("sent_http_", "response_headers"),
        ("upstream_http_", "response_headers"),
    ):
        if name.startswith(prefix):
            return _header_reader(name.removeprefix(prefix).replace("_", "-").encode(), block)
    raise ValueError(f"there is no variable ${name}; docs/observability.md lists them")


def _header_reader(name: bytes, block: str) -> Reader:
    find = fields.finder(name)

    def read(request: Request) -> bytes | None:
        if not (values := find(getattr(request, block))):
            return None
        return hide_in_headers(fields.line(name, b"; ".join(values))).partition(b": ")[2]

    return read


@lru_cache(maxsize=4)
def _clock(pattern: str, second: int) -> str:
    return time.strftime(pattern, time.gmtime(second))


def _ended(request: Request) -> float:
    return time.time() - time.monotonic() + request.ended


def _path(request: Request) -> bytes:
    return request.target.partition(b"?")[0]


def _user(request: Request) -> bytes | None:
    """Only a name that was verified: unverified, it may be a key."""
    if "sub" not in request.claims or not _is_basic(request.received_headers):
        return None
    return str(request.claims["sub"]).encode(errors="backslashreplace")


def _request_length(request: Request) -> int:
    head = len(request.method) + len(request.target) + len(request.received_headers) + 14
    stated = _lengths(request.received_headers)
    return head + (int(stated[0]) if stated and stated[0].isdigit() else 0)


def _own_backend(request: Request) -> str:
    return (request.route and request.route.location.backend) or ""


@lru_cache(maxsize=4096)
def _upstream_name(key: str) -> str:
    return key.replace("/", "-").replace(":", "-")


def _source(request: Request) -> tuple[str, str, str]:
    return (request.route.location.source if request.route else "").partition("/")


def _for_each_attempt(last: Reader, earlier: Callable[[str, str], object]) -> Reader:
    def read(request: Request) -> object:
        if not request.attempts:
            return None
        if not request.retried:
            return last(request)
        values = [earlier(*attempt.split(": ", 1)) for attempt in request.retried]
        return ", ".join(map(str, [*values, last(request)]))

    return read


def _earlier_status(_: str, cause: str) -> object:
    if cause.startswith("answered "):
        return cause.removeprefix("answered ")
    return (
        HTTPStatus.GATEWAY_TIMEOUT.value if "timed out" in cause else HTTPStatus.BAD_GATEWAY.value
    )


_READERS: dict[str, Reader] = {
    "remote_addr": attrgetter("client_ip"),
    "remote_user": _user,
    "time_local": lambda r: _clock("%d/%b/%Y:%H:%M:%S +0000", int(_ended(r))),
    "time_iso8601": lambda r: _clock("%Y-%m-%dT%H:%M:%S+00:00", int(_ended(r))),
    "msec": lambda r: f"{_ended(r):.3f}",
    "request": lambda r: r.method and b"%b %b %b" % (r.method, _path(r), r.protocol.encode()),
    "request_method": attrgetter("method"),
    "request_uri": _path,
    "uri": lambda r: r.path.text.encode(),
    "args": lambda r: None,
    "query_string": lambda r: None,
    "scheme": attrgetter("scheme"),
    "host": attrgetter("host"),
    "server_protocol": attrgetter("protocol"),
    "status": attrgetter("status"),
    "body_bytes_sent": attrgetter("bytes_sent"),
    "bytes_sent": lambda r: r.bytes_sent + len(r.response_headers),
    "http_user_agent": attrgetter("user_agent"),
    "request_length": _request_length,
    "request_time": lambda r: f"{r.ended - r.started:.3f}",
    "req_id": attrgetter("id"),
    "request_id": attrgetter("id"),
    "namespace": lambda r: _source(r)[0],
    "ingress_name": lambda r: _source(r)[2],
    "location_path": lambda r: r.route and r.route.location.path.encode(),
    "service_name": attrgetter("service_name"),
    "service_port": attrgetter("service_port"),
    "proxy_upstream_name": lambda r: _upstream_name(_own_backend(r)),
    "proxy_alternative_upstream_name": lambda r: _upstream_name(r.diverted_to),
    "upstream_addr": _for_each_attempt(attrgetter("endpoint"), lambda address, _: address),
    "upstream_status": _for_each_attempt(attrgetter("status"), _earlier_status),
    "upstream_response_length": _for_each_attempt(attrgetter("bytes_sent"), lambda *_: 0),
    "upstream_response_time": _for_each_attempt(
        lambda r: f"{r.ended - r.relayed:.3f}", lambda *_: "0.000"
    ),
    "opentelemetry_trace_id": lambda r: r.trace and r.trace.trace_id,
    "refused_by": lambda r: r.refused_by and r.refused_by.encode(),
}
