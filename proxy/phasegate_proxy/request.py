"""A request as steps see it, whatever protocol carried it."""

from collections.abc import AsyncGenerator, Callable, Mapping
from http import HTTPStatus
from time import monotonic, time
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import parse_qsl

from msgspec import Struct

from phasegate_core.paths import Path
from phasegate_core.snapshot import service_of
from phasegate_proxy import fields
from phasegate_proxy.body import RequestBody

if TYPE_CHECKING:
    from phasegate_proxy.router import Route
    from phasegate_proxy.tracing.context import Trace

CLIENT_LEFT = 499
"""The status of a request whose client left before the response."""
TUNNEL = 101
"""The status of a request whose length says nothing of latency."""
PLAIN_TEXT = b"\r\nContent-Type: text/plain; charset=utf-8"
REASONS = {status.value: status.phrase for status in HTTPStatus}

_NOTHING: Mapping[str, Any] = {}
_host_headers = fields.finder(b"host")
_cookie_headers = fields.finder(b"cookie")
_chains = fields.finder(b"x-forwarded-for")


class Reply(Struct, frozen=True):
    """An answer that the proxy gives itself."""

    status: int
    headers: bytes = b""
    """A block, as in `fields`. Framing, Date and Server are added when it is sent."""
    body: bytes = b""
    stream: AsyncGenerator[bytes, None] | None = None
    """The body piece by piece, in place of `body`."""


def refusal(status: int, cause: str = "", headers: bytes = b"") -> Reply:
    title = f"{status} {REASONS.get(status, 'Refused')}"
    return Reply(status, PLAIN_TEXT + headers, f"{title}{cause and ': '}{cause}\n".encode())


class BodyFilter(Protocol):
    def feed(self, data: bytes) -> bytes: ...
    def finish(self) -> bytes: ...


class Request(Struct, eq=False):
    """Steps replace the mappings and tuples here rather than change them: they are shared."""

    method: bytes
    host: str
    """In lower case, without a port."""
    path: Path
    original_path: Path
    query: bytes
    """As sent, with its `?`; empty if there was none."""
    headers: bytes
    """The block that goes to the backend."""
    received_headers: bytes
    """The block as the client sent it, with the headers that policies own still in it."""
    client_ip: str
    scheme: str
    id: bytes
    started: float
    """On the `time.monotonic` clock."""
    route: "Route | None" = None
    protocol: str = "HTTP/1.1"
    user_agent: bytes = b""
    body: RequestBody | None = None
    target: bytes = b""
    """The path and query as the client sent them."""
    first_headers: bytes = b""
    """This is `headers`, the very object, for as long as no step has changed them."""
    upgrade: bytes = b""
    """The protocols that the client asks to switch to."""
    grpc: bool = False

    client_cert: Mapping[str, Any] = _NOTHING
    claims: Mapping[str, Any] = _NOTHING
    vars: Mapping[str, Any] = _NOTHING
    script_vars: Mapping[str, Any] = _NOTHING
    """The Python objects behind those vars that scripts set."""
    gates: Mapping[str, bool] = _NOTHING
    """What each policy's `when` came to."""
    platform_names: frozenset[str | bytes] = frozenset()
    """The vars (text) and request headers (bytes) that tenants' steps must leave alone."""
    notes: Mapping[str, Any] = _NOTHING
    """What steps leave for their own response stage."""
    store_waited: float = 0.0
    """Seconds spent waiting for the limiter's store so far."""
    pattern_seconds: float = 0.0
    """CPU time charged for costly regular expressions so far."""
    refused_by: str | None = None

    status: int = 0
    """Zero until there is a response, or the client has left."""
    response_headers: bytes = b""
    added_response_headers: bytes = b""
    """A block that steps want on the response, whoever gives it."""
    response_length: int | None = None
    """The length of the response's body, if its head says."""
    body_filter: BodyFilter | None = None
    endpoint: str | None = None
    """The address that the last attempt went to."""
    attempts: int = 0
    retried: tuple[str, ...] = ()
    """Each earlier attempt, as `ADDRESS: CAUSE`."""
    relayed: float = 0.0
    """When it was handed to a backend."""
    diverted_to: str = ""
    """The backend that a split chose in place of the location's own."""
    failure: str | None = None
    """Why the backend's answer did not reach the client."""
    bytes_sent: int = 0
    ended: float = 0.0
    log_fields: Mapping[str, Any] | None = None
    is_logged: bool = True
    trace: "Trace | None" = None
    finishers: tuple[Callable[["Request"], None], ...] = ()
    """Each is called once when the request is over, however it ended."""

    def switch(self, dictionary: str, key: str) -> object:
        value = self.route.switches.get(dictionary, key) if self.route else None
        return False if value is None else value

    @property
    def method_name(self) -> str:
        return self.method.decode()

    @property
    def target_text(self) -> str:
        return self.target.decode(errors="backslashreplace")

    @property
    def query_text(self) -> str:
        return self.query[1:].decode(errors="backslashreplace")

    @property
    def authority(self) -> str:
        """The Host header as the client sent it."""
        return b"".join(_host_headers(self.received_headers)).strip().decode("latin-1")

    @property
    def is_behind_untrusted_proxy(self) -> bool:
        """Addresses came in `X-Forwarded-For`, and were replaced rather than extended."""
        said = fields.tokens(_chains(self.received_headers))
        return bool(said) and len(fields.tokens(_chains(self.first_headers))) == 1

    @property
    def id_text(self) -> str:
        return self.id.decode()

    @property
    def unix_time(self) -> str:
        return f"{time() - monotonic() + self.started:.3f}"

    @property
    def service_name(self) -> str:
        return self._service()[0]

    @property
    def service_port(self) -> str:
        return self._service()[1]

    def _service(self) -> tuple[str, str]:
        return service_of(self.route.location.backend or "" if self.route else "")

    @property
    def received_header_map(self) -> dict[str, str]:
        return fields.as_map(self.received_headers)

    def header(self, name: str, as_received: bool = False) -> str:
        """What `header_map[name]` is, without building the map."""
        key = name.encode()
        if not (
            values := fields.finder(key)(self.received_headers if as_received else self.headers)
        ):
            raise KeyError(name)
        return fields.joined(key, values)

    @property
    def header_map(self) -> dict[str, str]:
        return fields.as_map(self.headers)

    @property
    def response_header_map(self) -> dict[str, str]:
        return fields.as_map(self.response_headers)

    @property
    def query_map(self) -> dict[str, str]:
        """The first value of each argument."""
        text = self.query_text
        return dict(reversed(parse_qsl(text, keep_blank_values=True, errors="backslashreplace")))

    @property
    def _cookies(self) -> list[str]:
        return b";".join(_cookie_headers(self.headers)).decode(errors="backslashreplace").split(";")

    def cookie(self, name: str) -> str:
        """What `cookie_map[name]` is, without building the map."""
        for cookie in self._cookies:
            if name in cookie:
                key, equals, value = cookie.partition("=")
                if equals and key.strip() == name:
                    return value.strip()
        raise KeyError(name)

    @property
    def cookie_map(self) -> dict[str, str]:
        """The first value of each cookie."""
        cookies = (cookie.partition("=") for cookie in reversed(self._cookies))
        return {name.strip(): value.strip() for name, equals, value in cookies if equals}
