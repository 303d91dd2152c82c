"""The calls that scripts make. An answer is read whole, so no script can keep a connection."""

import asyncio
from collections.abc import Callable, Coroutine, Generator, Mapping
from ssl import SSLContext
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar, Unpack
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace
from yarl import URL

from phasegate_proxy import fields
from phasegate_proxy.conditions import AMBIGUOUS_PATH
from phasegate_proxy.outbound import Answer, Outbound, OutboundError
from phasegate_proxy.request import Request
from phasegate_proxy.scripts.errors import HttpError, HttpTimeoutError, Refused
from phasegate_proxy.scripts.headers import GivenHeaders, Headers, RequestHeaders, block_of
from phasegate_proxy.scripts.messages import checked_method, is_ambiguous, set_body, set_path

if TYPE_CHECKING:
    from phasegate_proxy.gateway import Gateway
    from phasegate_proxy.scripts.contexts import Context

CONCURRENT_CALLS = 8
TIMEOUT = 10.0
LIMIT = 8 * 2**20
JSON = b"\r\nContent-Type: application/json"

T = TypeVar("T")
Arguments = Mapping[str, Any]
Fetch = Callable[[Request, int], Coroutine[Any, Any, Answer]]
"""Sends a request to its location's backend, and reads an answer up to a size."""

_content_types = fields.finder(b"content-type")
_without_coding = fields.remover([b"content-encoding", b"content-length"])
_without_ours = fields.remover([b"date", b"server"])
_without_accept_encoding = fields.remover([b"accept-encoding"])
_without_conditions = fields.remover(
    [b"range", b"if-range", b"if-none-match", b"if-modified-since"]
)


def with_type(headers: bytes, content_type: bytes) -> bytes:
    return headers if _content_types(headers) else headers + content_type


def reply_headers(headers: GivenHeaders | None) -> bytes:
    return _without_ours(block_of(headers))


class HttpReply:
    """A whole answer. Its readers are awaited, as in aiohttp."""

    def __init__(self, answer: Answer) -> None:
        self.status = answer.status
        self.ok = answer.status < 400
        self.headers = Headers(answer)
        self.body = answer.body

    async def read(self) -> bytes:
        return self.body

    async def text(self, encoding: str = "utf-8") -> str:
        return self.body.decode(encoding)

    async def json(self) -> Any:
        """Raises `HttpError` if the body is not JSON."""
        try:
            return msgspec.json.decode(self.body)
        except (ValueError, RecursionError):
            raise HttpError("the answer is not JSON") from None

    def raise_for_status(self) -> None:
        if not self.ok:
            raise HttpError(f"the answer has status {self.status}")


class Call(Coroutine[Any, Any, T], Generic[T]):
    """A coroutine that, as in aiohttp, also works in `async with`."""

    def __init__(self, call: Coroutine[Any, Any, T]) -> None:
        self._call = call

    def __await__(self) -> Generator[Any, None, T]:
        return self._call.__await__()

    def send(self, value: Any) -> Any:
        return self._call.send(value)

    def throw(self, *error: Any) -> Any:
        return self._call.throw(*error)

    def close(self) -> None:
        self._call.close()

    async def __aenter__(self) -> T:
        return await self._call

    async def __aexit__(self, *_: object) -> None:
        pass


class Options(TypedDict, total=False):
    params: Arguments
    """Added to the URL's query."""
    headers: GivenHeaders
    data: bytes | str | Arguments
    """The body. A mapping is sent as a form."""
    json: Any
    timeout: float
    """Seconds for the whole call, after any wait for its turn."""
    limit: int
    """The most bytes that the answer's body may have."""
    ssl: SSLContext
    """For a private authority or a client certificate. Make it in `init`."""


class Http:
    """A pooled client that keeps no cookies and follows no redirects. Raises `HttpError`."""

    def __init__(self, outbound: Outbound, *, tenant: bool) -> None:
        self._outbound, self._tenant = outbound, tenant
        self._turns = asyncio.Semaphore(CONCURRENT_CALLS)

    def request(self, method: str, url: str, **options: Unpack[Options]) -> Call[HttpReply]:
        if unknown := options.keys() - Options.__annotations__.keys():
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"there is no option {min(unknown)}; the options: {known}")
        return Call(self._request(method, url, options))

    def get(self, url: str, **options: Unpack[Options]) -> Call[HttpReply]:
        return self.request("GET", url, **options)

    def head(self, url: str, **options: Unpack[Options]) -> Call[HttpReply]:
        return self.request("HEAD", url, **options)

    def post(self, url: str, **options: Unpack[Options]) -> Call[HttpReply]:
        return self.request("POST", url, **options)

    def put(self, url: str, **options: Unpack[Options]) -> Call[HttpReply]:
        return self.request("PUT", url, **options)

    def patch(self, url: str, **options: Unpack[Options]) -> Call[HttpReply]:
        return self.request("PATCH", url, **options)

    def delete(self, url: str, **options: Unpack[Options]) -> Call[HttpReply]:
        return self.request("DELETE", url, **options)

    async def _request(self, method: str, url: str, options: Options) -> HttpReply:
        target = URL(url).extend_query(options.get("params"))
        if target.scheme not in ("http", "https") or not target.host:
            raise ValueError("a URL starts with http:// or https:// and a host")
        body, headers = _encoded(options, block_of(options.get("headers")))
        pairs = [(n.decode(), v.decode(errors="replace")) for n, v in fields.split(headers)]
        try:
            async with self._turns:
                answer = await self._outbound.fetch(
                    checked_method(method).decode(),
                    str(target),
                    tenant=self._tenant,
                    headers=pairs,
                    body=body,
                    within=options.get("timeout", TIMEOUT),
                    limit=options.get("limit", LIMIT),
                    tls=options.get("ssl"),
                )
        except OutboundError as error:
            raise (HttpTimeoutError if error.timed_out else HttpError)(str(error)) from None
        return HttpReply(replace(answer, headers=_without_coding(answer.headers)))


def _encoded(options: Options, headers: bytes) -> tuple[bytes | None, bytes]:
    data = options.get("data")
    if options.get("json") is not None:
        return msgspec.json.encode(options["json"]), with_type(headers, JSON)
    if isinstance(data, Mapping):
        data = urlencode(data, doseq=True)
        headers = with_type(headers, b"\r\nContent-Type: application/x-www-form-urlencoded")
    return data.encode() if isinstance(data, str) else data, headers


class Backend:
    """The location's own backend, with its balancing, timeouts and retries."""

    def __init__(self, ctx: "Context") -> None:
        self._ctx = ctx

    async def fetch(
        self,
        path: str | None = None,
        *,
        method: str | None = None,
        query: Arguments | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | str | None = None,
        limit: int = LIMIT,
    ) -> HttpReply:
        """Send the request as it stands or, given a `path`, a GET with the request's headers.

        The answer is whole and not compressed, so that it can be changed. Raises `HttpError`.
        """
        ctx, original = self._ctx, self._ctx._request
        if ctx._saw_path and is_ambiguous(original):
            raise Refused(AMBIGUOUS_PATH)
        request = replace(original, upgrade=b"", body=None, finishers=(), attempts=0)
        if path is not None:
            set_path(request, path, is_escaped=False)
            request.method, request.query = b"GET", b""
        if method:
            request.method = checked_method(method)
        elif request.method == b"HEAD":
            request.method = b"GET"
        if query is not None:
            request.query = b"?" * bool(query) + urlencode(query, doseq=True).encode()
        request.headers = _without_accept_encoding(request.headers)
        if request.method == b"GET":
            request.headers = _without_conditions(request.headers)
        if body is not None or path is not None:
            request.headers = _without_coding(request.headers)
        elif original.body:
            body = await original.body.read(limit)
        RequestHeaders(request, ctx._step).update(headers or {})
        if body is not None:
            set_body(request, body)
        try:
            async with ctx.http._turns:
                return HttpReply(await ctx._step.facilities.fetch(request, limit))
        finally:
            original.endpoint = request.endpoint
            original.attempts += request.attempts


async def fetch_through(gateway: "Gateway", request: Request, limit: int) -> Answer:
    assert request.route
    collector = _Collector(limit)
    relay = gateway.relay(collector, request, request.route.pipeline)
    if relay is None:
        raise HttpError("this location has no backend", 404)
    try:
        relay.start()
        return await collector.answer
    finally:
        if not collector.has_ended:
            relay.abort()
        for finish in request.finishers:
            finish(request)


class _Collector:
    def __init__(self, limit: int) -> None:
        self.answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self.has_ended = False
        self._limit = limit
        self._head = Answer(0, b"")
        self._body = bytearray()

    def on_interim(self, status: int, headers: bytes) -> None:
        pass

    def on_response(
        self,
        status: int,
        reason: bytes,
        headers: bytes,
        length: int | None,
        data: bytes,
        ended: bool,
    ) -> None:
        self._head = Answer(status, headers)
        self.on_response_data(data)
        if ended:
            self.on_response_end(b"")

    def on_response_data(self, data: bytes) -> None:
        if not self.answer.done():
            self._body += data
            if len(self._body) > self._limit:
                cause = f"the answer is larger than {self._limit} bytes"
                self.answer.set_exception(HttpError(cause))

    def on_response_end(self, trailers: bytes) -> None:
        self.has_ended = True
        if not self.answer.done():
            self.answer.set_result(replace(self._head, body=bytes(self._body)))

    def on_failure(self, status: int, cause: str) -> None:
        self.has_ended = True
        if not self.answer.done():
            error = HttpTimeoutError(cause) if status == 504 else HttpError(cause, status)
            self.answer.set_exception(error)
