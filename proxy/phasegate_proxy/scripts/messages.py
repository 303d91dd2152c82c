"""The request and the response, as each phase may see and change them."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from phasegate_core.paths import is_under
from phasegate_proxy import fields
from phasegate_proxy.body import BodyError, RequestBody
from phasegate_proxy.conditions import AMBIGUOUS_PATH, under_each_reading
from phasegate_proxy.request import Request
from phasegate_proxy.scripts.errors import Refused, withholding
from phasegate_proxy.scripts.headers import Headers, MutableHeaders, RequestHeaders
from phasegate_proxy.scripts.query import MutableQuery, Query
from phasegate_proxy.scripts.values import frozen
from phasegate_proxy.steps.path import move
from phasegate_proxy.urls import IN_PATH
from phasegate_proxy.wire.request_line import METHOD

if TYPE_CHECKING:
    from phasegate_proxy.scripts.contexts import Context

BODY_LIMIT = 2**20
VISIBLE_ASCII = bytes(range(33, 127))

_BODILESS = (101, 204, 304)
_without_length = fields.remover([b"content-length"])


class _View(Struct, eq=False):
    _ctx: "Context"
    _request: Request

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    @property
    def phase(self) -> str:
        return self._ctx.phase

    def _headers(self, attribute: str) -> Headers:
        return Headers(self._request, attribute, self.phase)


class Client(_View):
    @property
    def ip(self) -> str:
        """The peer's address or, behind a trusted proxy, the one that it reports."""
        return self._request.client_ip

    @property
    def cert(self) -> Mapping[str, Any]:
        """The verified client certificate's fields. Empty if there is none."""
        cert: Mapping[str, Any] = frozen(self._request.client_cert)
        return cert


@withholding(
    {
        **dict.fromkeys(("path", "raw_path"), "change the path; rewrite can"),
        "method": "change the method; rewrite can",
        "set_body": "replace the request's body; rewrite can",
        **dict.fromkeys(("body", "json"), "read the body; rewrite, access and content can"),
    }
)
class SentRequest(_View):
    """The request, for reading."""

    @property
    def id(self) -> str:
        return self._request.id.decode()

    @property
    def method(self) -> str:
        return self._request.method_name

    @property
    def scheme(self) -> str:
        return self._request.scheme

    @property
    def host(self) -> str:
        """In lower case, without a port."""
        return self._request.host

    @property
    def path(self) -> str:
        """Decoded and normalised, as rewritten so far."""
        self._ctx._saw_path = True
        return self._request.path.text

    @property
    def original_path(self) -> str:
        self._ctx._saw_path = True
        return self._request.original_path.text

    @property
    def raw_path(self) -> str:
        """As the backend will receive it, escapes and all. Not fit for deciding access."""
        return quote(self._request.path.raw, safe=VISIBLE_ASCII)

    @property
    def raw_query(self) -> str:
        return quote(self._request.query[1:], safe=VISIBLE_ASCII)

    def under(self, prefix: str) -> bool:
        """Whether the path starts with these whole segments, in any letter case."""
        prefix = "/" + prefix.lstrip("/")
        verdict, *others = under_each_reading(
            lambda r: is_under(r.path.text, prefix), self._request
        )
        if (not verdict) in others and isinstance(self, OpenRequest):
            raise Refused(AMBIGUOUS_PATH)
        return verdict

    @property
    def query(self) -> Query:
        return Query(self._request, self.phase)

    @property
    def headers(self) -> Headers:
        """As the backend receives them."""
        return self._headers("headers")

    @property
    def client_headers(self) -> Headers:
        """As the client sent them, forgeries included."""
        return self._headers("received_headers")

    @property
    def cookies(self) -> Mapping[str, str]:
        cookies: Mapping[str, str] = frozen(self._request.cookie_map)
        return cookies


class OpenRequest(SentRequest):
    """The request before it is answered."""

    @property
    def headers(self) -> MutableHeaders:
        return RequestHeaders(self._request, self._ctx._step)

    async def body(self, limit: int = BODY_LIMIT) -> bytes:
        """The whole body, which the backend still receives. Past `limit`, raises `BodyError`."""
        body = self._request.body
        return await body.read(limit) if body else b""

    async def json(self, limit: int = BODY_LIMIT) -> Any:
        """The body as JSON. If it is not that, raises `BodyError`."""
        try:
            return msgspec.json.decode(await self.body(limit))
        except (ValueError, RecursionError):
            raise BodyError(400, "the body is not JSON") from None


class RewritableRequest(OpenRequest):
    @property
    def method(self) -> str:
        return super().method

    @method.setter
    def method(self, method: str) -> None:
        old, new = self._request.method, checked_method(method)
        if new != old and b"HEAD" in (old, new):
            raise ValueError("the answer to HEAD has no body, so no other method can stand for it")
        self._request.method = new

    @property
    def path(self) -> str:
        return super().path

    @path.setter
    def path(self, path: str) -> None:
        set_path(self._request, path, is_escaped=False)

    @property
    def raw_path(self) -> str:
        return super().raw_path

    @raw_path.setter
    def raw_path(self, path: str) -> None:
        set_path(self._request, path, is_escaped=True)

    @property
    def query(self) -> MutableQuery:
        return MutableQuery(self._request, self.phase)

    def set_body(self, body: bytes | str) -> None:
        if self._request.upgrade:
            raise ValueError("a request to switch protocols cannot have a body")
        set_body(self._request, body)


@withholding({"status": "change the status; response can"})
class SentResponse(_View):
    """The response, for reading."""

    @property
    def status(self) -> int:
        """499 if the client left before it."""
        return self._request.status

    @property
    def headers(self) -> Headers:
        return self._headers("response_headers")

    @property
    def endpoint(self) -> str | None:
        """The backend address that was tried last."""
        return self._request.endpoint

    @property
    def refused_by(self) -> str | None:
        """The guard that refused the request."""
        return self._request.refused_by


class FinishedResponse(SentResponse):
    @property
    def bytes_sent(self) -> int:
        """Of the body."""
        return self._request.bytes_sent

    @property
    def duration(self) -> float:
        """Seconds from the request's head to the response's end."""
        return self._request.ended - self._request.started


class OpenResponse(SentResponse):
    """The response's head, before it is sent."""

    @property
    def status(self) -> int:
        return super().status

    @status.setter
    def status(self, status: int) -> None:
        old = self._request.status
        if status != old and (old in _BODILESS or status in _BODILESS):
            raise ValueError(f"{old} cannot become {status}: only one of them has a body")
        self._request.status = old if status == old else checked_status(status)

    @property
    def headers(self) -> MutableHeaders:
        return MutableHeaders(self._request, "response_headers")


def is_ambiguous(request: Request) -> bool:
    return bool(request.path.other_readings or request.original_path.other_readings)


def checked_status(status: int) -> int:
    if not (isinstance(status, int) and 200 <= status <= 599):
        raise ValueError(f"a status is a number from 200 to 599, not {status!r}")
    return int(status)


def checked_method(method: str) -> bytes:
    name = method.upper().encode()
    if not re.fullmatch(METHOD, name) or name == b"CONNECT":
        raise ValueError(f"{method!r} is not a method that can be sent to a backend")
    return name


def set_path(request: Request, path: str, *, is_escaped: bool) -> None:
    """The text may be the client's, so a path that could climb out refuses the request."""
    if not path.startswith("/"):
        raise ValueError("a path starts with /")
    if not is_escaped and "\\" in path:  # as does one that was not UTF-8 before it was decoded
        raise Refused(AMBIGUOUS_PATH)
    if reply := move(request, quote(path, safe=IN_PATH + "%" * is_escaped).encode()):
        raise Refused(reply)


def set_body(request: Request, body: bytes | str) -> None:
    data = body.encode() if isinstance(body, str) else body
    request.body = RequestBody(_NoClient(), len(data), False)
    request.body.feed(data)
    request.body.end(b"")
    request.headers = _without_length(request.headers) + b"\r\nContent-Length: %d" % len(data)


class _NoClient:
    def send_interim(self, status: int, headers: bytes) -> None: ...
    def pause_reading(self) -> None: ...
    def resume_reading(self) -> None: ...
