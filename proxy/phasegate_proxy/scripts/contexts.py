"""What a hook is given. Each phase's class has that phase's powers and no others."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Iterable, Mapping
from typing import Any, cast

import msgspec
from msgspec import Raw, Struct

from phasegate_core.spec.fields import Phase
from phasegate_proxy.conditions import AMBIGUOUS_PATH
from phasegate_proxy.request import PLAIN_TEXT, Reply, Request, refusal
from phasegate_proxy.scripts.backend import Backend
from phasegate_proxy.scripts.calls import Http
from phasegate_proxy.scripts.dictionaries import ClusterDict, SharedDict
from phasegate_proxy.scripts.errors import Refused, withholding
from phasegate_proxy.scripts.facilities import Facilities, ScriptLogger
from phasegate_proxy.scripts.headers import (
    JSON,
    GivenHeaders,
    MutableHeaders,
    reply_headers,
    with_type,
)
from phasegate_proxy.scripts.messages import (
    Client,
    FinishedResponse,
    OpenRequest,
    OpenResponse,
    RewritableRequest,
    SentRequest,
    checked_status,
)
from phasegate_proxy.scripts.values import Vars, for_expressions, frozen

Piece = bytes | str
Pieces = AsyncIterable[Piece] | Iterable[Piece]

_NO_JSON: Any = object()
_BINARY = b"\r\nContent-Type: application/octet-stream"


class ScriptStep(Struct, frozen=True, kw_only=True):
    """One use of a script by a policy."""

    script: str
    phase: Phase
    namespace: str
    platform: bool
    params: Mapping[str, Any]
    facilities: Facilities
    secrets: tuple[bytes, ...] = ()
    """The values of its `secretParams`, which no error may repeat."""
    owned_headers: frozenset[bytes] = frozenset()
    """The request headers that its hook is known to set, which no client can send."""


@withholding(
    {
        **dict.fromkeys(("deny", "respond"), "answer the request; access and content can"),
        "redirect": "redirect; rewrite, access and content can",
        "response": "see the response; response and log can. Until then use ctx.response_headers",
        "response_headers": "use ctx.response_headers; the response phase has ctx.response.headers",
        "backend": "call the location's backend; content can",
        "claims": "set claims; access can",
        "log_field": "add to the access log; log can",
    }
)
class Context(Struct, eq=False):
    """What hooks of every phase can do."""

    _request: Request
    _step: ScriptStep
    _reply: Reply | None = None
    """The first answer, for a hook that does not return one."""
    _denial: Reply | None = None
    """The first refusal, which stands whatever the hook returns."""
    _saw_path: bool = False
    _is_trial: bool = False
    """The hook is being run again, only to see what it makes of another reading of the path."""
    _http: Http | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of request {self._request.id.decode()}>"

    @property
    def phase(self) -> Phase:
        return self._step.phase

    @property
    def namespace(self) -> str:
        """That of the policy which runs the script."""
        return self._step.namespace

    @property
    def params(self) -> Mapping[str, Any]:
        """The step's `params` and `secretParams`."""
        return self._step.params

    @property
    def request(self) -> SentRequest:
        return SentRequest(self, self._request)

    @property
    def client(self) -> Client:
        return Client(self, self._request)

    @property
    def claims(self) -> Mapping[str, Any]:
        """Who the client is, as an earlier authentication step found. Empty if none has run."""
        claims: Mapping[str, Any] = frozen(self._request.claims)
        return claims

    @property
    def vars(self) -> Vars:
        return Vars(self._request, self._step.platform)

    @property
    def logger(self) -> logging.LoggerAdapter[logging.Logger]:
        """Its lines name the script and the request."""
        return ScriptLogger(self._step.script, self._request, is_muted=self._is_trial)

    @property
    def http(self) -> Http:
        self._refuse_trial()
        if self._http is None:
            self._http = Http(self._step.facilities.outbound, tenant=not self._step.platform)
        return self._http

    def shared(self, name: str) -> SharedDict:
        """The dictionary of this name in the policy's namespace, across this pod's workers."""
        found = self._step.facilities.dictionaries.in_pod(self._step.namespace, name)
        return _Unchangeable(found) if self._is_trial else found  # type: ignore[return-value]

    def cluster(self, name: str) -> ClusterDict:
        """The dictionary of this name in the policy's namespace, across all pods."""
        self._refuse_trial()
        return ClusterDict(self._step.facilities.dictionaries, self._step.namespace, name)

    def sleep(self, seconds: float) -> Awaitable[None]:
        """Wait, while the worker serves other requests."""
        return asyncio.sleep(seconds)

    def _refuse_trial(self) -> None:
        if self._is_trial:
            raise Refused(AMBIGUOUS_PATH)


class _Unchangeable:
    """A dictionary in a trial, which must repeat no write."""

    def __init__(self, dictionary: SharedDict) -> None:
        self.get, self.ttl, self.items = dictionary.get, dictionary.ttl, dictionary.items

    def __getattr__(self, name: str) -> Any:
        raise Refused(AMBIGUOUS_PATH)


class _BeforeResponse(Context, eq=False):
    """An answer takes effect when the hook ends, whether or not the hook returns it."""

    @property
    def request(self) -> OpenRequest:
        return OpenRequest(self, self._request)

    @property
    def response_headers(self) -> MutableHeaders:
        """Headers to add to the response, whoever gives it."""
        return MutableHeaders(self._request, "added_response_headers")

    def redirect(self, to: str, status: int = 302, headers: GivenHeaders | None = None) -> Reply:
        if status not in (301, 302, 303, 307, 308):
            raise ValueError(f"a redirect's status is 301, 302, 303, 307 or 308, not {status!r}")
        return self._answer(Reply(status, reply_headers({"Location": to}) + reply_headers(headers)))

    def _answer(self, reply: Reply) -> Reply:
        self._reply = self._reply or reply
        return reply


class _Answering(_BeforeResponse, eq=False):
    def deny(
        self, status: int = 403, reason: str = "", headers: GivenHeaders | None = None
    ) -> Reply:
        """Refuse, with a line of text as built-in guards do. No later answer undoes this."""
        reply = refusal(checked_status(status), reason, reply_headers(headers))
        self._reply = self._denial = self._denial or reply
        return self._denial

    def respond(
        self,
        status: int = 200,
        body: Piece | Pieces = b"",
        headers: GivenHeaders | None = None,
        *,
        json: Any = _NO_JSON,
    ) -> Reply:
        """Answer. A generator as the body is streamed, no faster than the client takes it."""
        status, block = checked_status(status), reply_headers(headers)
        if json is not _NO_JSON:
            reply = Reply(status, with_type(block, JSON), msgspec.json.encode(json))
        elif isinstance(body, str):
            reply = Reply(status, with_type(block, PLAIN_TEXT), body.encode())
        elif isinstance(body, bytes | bytearray):
            reply = Reply(status, with_type(block, _BINARY) if body else block, bytes(body))
        elif isinstance(body, AsyncIterable | Iterable) and not isinstance(body, Mapping):
            stream = _pieces(cast(Pieces, body), self._step, self._request)
            reply = Reply(status, with_type(block, PLAIN_TEXT), stream=stream)
        else:
            raise TypeError(f"a body is text, bytes or a generator; give {type(body)} as json=")
        return self._answer(reply)


class RewriteContext(_BeforeResponse, eq=False):
    """Changes the request, or redirects it."""

    @property
    def request(self) -> RewritableRequest:
        return RewritableRequest(self, self._request)


class AccessContext(_Answering, eq=False):
    """Admits the request, or refuses it."""

    @property
    def claims(self) -> Mapping[str, Any]:
        return super().claims

    @claims.setter
    def claims(self, claims: Mapping[str, Any]) -> None:
        self._request.claims = for_expressions(dict(claims))


class ContentContext(_Answering, eq=False):
    """Answers the request. If it does not, the location's backend does."""

    @property
    def backend(self) -> Backend:
        return Backend(self)


class ResponseContext(Context, eq=False):
    """Changes the response's head."""

    @property
    def response(self) -> OpenResponse:
        return OpenResponse(self, self._request)


class LogContext(Context, eq=False):
    """Looks back on the request. Nothing that it does reaches the client."""

    @property
    def response(self) -> FinishedResponse:
        return FinishedResponse(self, self._request)

    def log_field(self, name: str, value: Any) -> None:
        """Add a value to the request's line in the access log, under `fields`."""
        fields = self._request.log_fields or {}
        self._request.log_fields = {**fields, str(name): Raw(msgspec.json.encode(value))}


CONTEXTS: dict[Phase, type[Context]] = {
    "rewrite": RewriteContext,
    "access": AccessContext,
    "content": ContentContext,
    "response": ResponseContext,
    "log": LogContext,
}


class BrokenStreamError(Exception):
    """A script's stream has failed, and that has been reported."""


async def _pieces(body: Pieces, step: ScriptStep, request: Request) -> AsyncGenerator[bytes, None]:
    try:
        if isinstance(body, AsyncIterable):
            async for piece in body:
                yield _bytes(piece)
        else:
            for piece in body:
                yield _bytes(piece)
    except BaseException as error:
        step.facilities.report(step.script, step.phase, error, request, step.secrets)
        raise BrokenStreamError from None
    finally:
        if isinstance(body, AsyncGenerator):
            await body.aclose()


def _bytes(piece: Piece) -> bytes:
    return piece.encode() if isinstance(piece, str) else bytes(memoryview(piece))
