"""`ctx.backend`: a script's calls to its location's backend, through the proxy's own relay."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from msgspec.structs import replace

from phasegate_proxy import fields
from phasegate_proxy.conditions import AMBIGUOUS_PATH
from phasegate_proxy.outbound import Answer
from phasegate_proxy.request import Request
from phasegate_proxy.scripts.calls import LIMIT, Arguments, HttpReply, without_coding
from phasegate_proxy.scripts.errors import HttpError, HttpTimeoutError, Refused
from phasegate_proxy.scripts.headers import RequestHeaders
from phasegate_proxy.scripts.messages import checked_method, is_ambiguous, set_body, set_path

if TYPE_CHECKING:
    from phasegate_proxy.gateway import Gateway
    from phasegate_proxy.scripts.contexts import Context

Fetch = Callable[[Request, int], Coroutine[Any, Any, Answer]]
"""Sends a request to its location's backend, and reads an answer up to a size."""

_without_accept_encoding = fields.remover([b"accept-encoding"])
_without_conditions = fields.remover(
    [b"range", b"if-range", b"if-none-match", b"if-modified-since"]
)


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
            request.headers = without_coding(request.headers)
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
    """Stands where a client would, and keeps the answer."""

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
