"""`ctx.http`: calls to any URL. An answer is read whole, so no script can keep a connection."""

import asyncio
from collections.abc import Coroutine, Generator, Mapping
from ssl import SSLContext
from typing import Any, Generic, TypedDict, TypeVar, Unpack
from urllib.parse import urlencode

import msgspec
from msgspec.structs import replace
from yarl import URL

from phasegate_proxy import fields
from phasegate_proxy.outbound import Answer, Outbound, OutboundError
from phasegate_proxy.scripts.errors import HttpError, HttpTimeoutError
from phasegate_proxy.scripts.headers import (
    JSON,
    GivenHeaders,
    Headers,
    block_of,
    with_type,
)
from phasegate_proxy.scripts.messages import checked_method

CONCURRENT_CALLS = 8
TIMEOUT = 10.0
LIMIT = 8 * 2**20

T = TypeVar("T")
Arguments = Mapping[str, Any]

without_coding = fields.remover([b"content-encoding", b"content-length"])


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
        try:
            async with self._turns:
                answer = await self._outbound.fetch(
                    checked_method(method).decode(),
                    str(target),
                    tenant=self._tenant,
                    headers=headers,
                    body=body,
                    within=options.get("timeout", TIMEOUT),
                    limit=options.get("limit", LIMIT),
                    tls=options.get("ssl"),
                )
        except OutboundError as error:
            raise (HttpTimeoutError if error.timed_out else HttpError)(str(error)) from None
        return HttpReply(replace(answer, headers=without_coding(answer.headers)))


def _encoded(options: Options, headers: bytes) -> tuple[bytes | None, bytes]:
    data = options.get("data")
    if options.get("json") is not None:
        return msgspec.json.encode(options["json"]), with_type(headers, JSON)
    if isinstance(data, Mapping):
        data = urlencode(data, doseq=True)
        headers = with_type(headers, b"\r\nContent-Type: application/x-www-form-urlencoded")
    return data.encode() if isinstance(data, str) else data, headers
