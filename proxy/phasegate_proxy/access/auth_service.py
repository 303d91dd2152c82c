"""Puts a request to an authentication service, in the terms of nginx's and Traefik's protocols."""

import re
from hashlib import sha256
from urllib.parse import quote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from phasegate_core.expressions import EvaluationError
from phasegate_core.paths import BadPathError, Path, read_path
from phasegate_core.spec.external_auth import ExternalAuth
from phasegate_core.spec.fields import seconds
from phasegate_core.spec.urls import OWN_HOST
from phasegate_proxy import fields
from phasegate_proxy.access.sources import sent_query
from phasegate_proxy.access.tls import trusting
from phasegate_proxy.outbound import Answer, OutboundError
from phasegate_proxy.request import Request
from phasegate_proxy.steps.context import StepContext
from phasegate_proxy.steps.headers import compile_headers
from phasegate_proxy.urls import IN_PATH, compile_url

_MARK = b"X-Phasegate-Auth"
_ABOUT_REQUEST = (
    b"X-Original-URL",
    b"X-Original-URI",
    b"X-Auth-Request-Redirect",
    b"X-Forwarded-Uri",
    b"X-Original-Method",
    b"X-Forwarded-Method",
)
_NOT_FOR_SERVICE = (
    b"Host",
    b"TE",
    b"Content-Length",
    b"Content-Encoding",
    b"Trailer",
    b"Accept-Encoding",
)
_CREDENTIALS = [(name, fields.finder(name)) for name in (b"Authorization", b"Cookie")]
_NEEDLESS_ESCAPE = re.compile(rb"(?i)%(2[de]|3[0-9]|[46][1-9a-f]|[57][0-9a]|5f|7e)")
_is_unusual = re.compile(rb"%|/[/.]").search
_SLASHES = re.compile(rb"//+")


class UnfitRequestError(Exception):
    """The service cannot safely be asked about this request. The text is for the client."""


class Question(Struct, frozen=True):
    url: bytes
    request: Request
    """As the service is to see it."""


def url_of(request: Request) -> bytes:
    return f"{request.scheme}://{request.authority}".encode("latin-1") + request.target


class AuthService:
    def __init__(self, settings: ExternalAuth, context: StepContext) -> None:
        self._settings, self._context = settings, context
        self._url = compile_url(settings.url)
        self._varies_in_path = "{{" in OWN_HOST.sub("", settings.url).partition("?")[0]
        self._is_on_own_host = bool(OWN_HOST.match(settings.url.strip()))
        self._own_headers = compile_headers(settings.headers)
        self._own_names = fields.remover(map(str.encode, settings.headers))
        self._for_service = fields.remover([*_ABOUT_REQUEST, *_NOT_FOR_SERVICE])
        self._mark = sha256(context.id.encode()).hexdigest()[:16].encode()
        self._timeout = seconds(settings.timeout)
        ref = settings.ca_secret_ref
        self._authorities = context.secrets[ref.id] if ref else None

    def questions(self, request: Request) -> list[Question]:
        """One for each reading of the path, since the service may judge by it."""
        if self._mark in request.received_headers:
            raise OutboundError("its own call came back to it; put the service outside this policy")
        if self._is_on_own_host and not (request.route and request.route.name == request.host):
            raise OutboundError("request.host in `url` needs a rule for exactly this host")
        request = _with_credentials(request)
        path, query = request.original_path, sent_query(request)
        if path.hides_dots:
            raise UnfitRequestError("backends differ on what this path means")
        path_end = len(request.target) - len(query)
        if not (path.other_readings or _is_unusual(request.target, 0, path_end)):
            return [self._question(request)]
        plain = _NEEDLESS_ESCAPE.sub(lambda found: bytes.fromhex(found[1].decode()), path.raw)
        readings = {_SLASHES.sub(b"/", plain): path.text}
        for text in (path.text, *path.other_readings) if path.other_readings else ():
            readings.setdefault(quote(text, IN_PATH).encode(), text)
        return [self._question(_read_as(request, Path(*pair), query)) for pair in readings.items()]

    def _question(self, request: Request) -> Question:
        try:
            url = self._url(request)
        except EvaluationError:
            raise UnfitRequestError("the request lacks a value that its check needs") from None
        if self._varies_in_path and not _is_plain(urlsplit(url).path or b"/"):
            raise UnfitRequestError("the request has a value that its check cannot take")
        return Question(url, request)

    async def ask(self, question: Question) -> Answer:
        return await self._context.services.outbound.fetch(
            self._settings.method.upper(),
            question.url.decode(),
            tenant=not self._context.platform,
            headers=self._headers(question.request),
            within=self._timeout,
            limit=0,
            tls=trusting(self._authorities),
        )

    def _headers(self, request: Request) -> bytes:
        block = self._for_service(request.headers) + fields.line(_MARK, self._mark)
        target, method = request.target, request.method
        values = (url_of(request), target, target, target, method, method)
        block += b"".join(map(fields.line, _ABOUT_REQUEST, values))
        if not self._settings.headers:
            return block
        own = (
            fields.line(*field) for field in fields.split(self._own_headers(request)) if field[1]
        )
        return self._own_names(block) + b"".join(own)


def _is_plain(raw: bytes) -> bool:
    """Whether the service will take this path as it stands, and not for another of its paths."""
    try:
        path = read_path(raw)
    except BadPathError:
        return False
    return path.raw == raw and not path.hides_dots


def _with_credentials(request: Request) -> Request:
    """These are removed for the backend's sake. The service needs them, and so does a cache key."""
    sent = request.received_headers
    if request.headers.startswith(sent):
        return request
    lost = [(name, find) for name, find in _CREDENTIALS if not find(request.headers)]
    lines = (fields.line(name, value) for name, find in lost for value in find(sent))
    return replace(request, headers=request.headers + b"".join(lines))


def _read_as(request: Request, reading: Path, query: bytes) -> Request:
    path = reading if request.path is request.original_path else request.path
    return replace(request, path=path, original_path=reading, target=reading.raw + query)
