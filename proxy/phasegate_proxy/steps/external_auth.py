"""Lets a service such as oauth2-proxy decide on each request."""

from hashlib import sha256
from urllib.parse import quote

from msgspec import Struct, msgpack

from phasegate_core.credentials import Claims
from phasegate_core.expressions import EvaluationError, compile_expression
from phasegate_core.spec.external_auth import AuthCache, ExternalAuth
from phasegate_core.spec.fields import seconds
from phasegate_core.templates import as_text
from phasegate_proxy import fields
from phasegate_proxy.access.auth_service import AuthService, Question, UnfitRequestError, url_of
from phasegate_proxy.fields import identity
from phasegate_proxy.outbound import Answer, OutboundError
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, Outcome, Services, StepContext
from phasegate_proxy.steps.owned_headers import owned_remover
from phasegate_proxy.urls import compile_url, with_query

_OAUTH2_PROXY_CLAIMS = {
    "sub": "X-Auth-Request-User",
    "email": "X-Auth-Request-Email",
    "groups": "X-Auth-Request-Groups",
    "preferred_username": "X-Auth-Request-Preferred-Username",
}
_REDIRECTS = (301, 302, 303, 307, 308)
_HELD_COOKIES = "externalAuth cookies"
"""A key of `Request.notes`."""


class _Verdict(Struct, frozen=True):
    """What is used of the service's answer."""

    status: int
    copied: dict[bytes, bytes]
    """Lines for the backend, by their header's identity."""
    claims: Claims
    cookies: bytes
    for_client: bytes


def build(settings: ExternalAuth, context: StepContext) -> Action:
    context.owned_headers.update(map(str.encode, settings.copy_headers))
    return _Step(settings, context).authenticate


def build_response(settings: ExternalAuth, context: StepContext) -> Action | None:
    def release_cookies(request: Request) -> None:
        if (cookies := request.notes.get(_HELD_COOKIES)) and request.status < 400:
            request.notes = {**request.notes, _HELD_COOKIES: b""}
            request.response_headers += cookies

    return None if settings.always_set_cookie else release_cookies


class _Step:
    def __init__(self, settings: ExternalAuth, context: StepContext) -> None:
        self._settings = settings
        self._is_platform = context.platform
        self._service = AuthService(settings, context)
        self._cache = _Cache(settings.cache, context.services) if settings.cache else None
        self._sign_in_url = compile_url(settings.sign_in.url) if settings.sign_in else None
        self._copied = {name.lower().encode() for name in settings.copy_headers}
        self._identities = frozenset(map(identity, settings.copy_headers))
        self._removers = {name: owned_remover([name]) for name in sorted(self._identities)}
        self._unavailable = refusal(settings.error_status, "the request could not be authenticated")

    def authenticate(self, request: Request) -> Outcome:
        try:
            questions = self._service.questions(request)
        except UnfitRequestError as error:
            return refusal(400, str(error))
        except OutboundError as error:
            return self._fail(request, str(error))
        if self._cache and len(questions) == 1 and (verdict := self._cache.get(questions[0])):
            return self._apply(request, verdict)
        return self._consult(request, questions)

    async def _consult(self, request: Request, questions: list[Question]) -> Reply | None:
        approvals = []
        for question in questions:
            verdict = self._cache.get(question) if self._cache else None
            if verdict is None:
                try:
                    answer = await self._service.ask(question)
                except OutboundError as error:
                    return self._fail(request, str(error))
                verdict = self._read(answer)
                if self._cache:
                    self._cache.keep(question, verdict, len(answer.headers))
            if verdict.status // 100 != 2:
                return self._apply(request, verdict)
            approvals.append(verdict)
        return self._apply(request, approvals[0])

    def _read(self, answer: Answer) -> _Verdict:
        lines = [(name.lower(), fields.line(name, v)) for name, v in fields.split(answer.headers)]
        values = fields.as_map(answer.headers)
        claims: Claims = {
            claim: value
            for claim, header in (self._settings.claims or _OAUTH2_PROXY_CLAIMS).items()
            if (value := values.get(header.lower()))
        }
        if "groups" in claims:
            claims["groups"] = [group.strip() for group in claims["groups"].split(",")]
        copied: dict[bytes, bytes] = {}
        for name, line in lines:
            if name in self._copied:
                same = identity(name.decode())
                copied[same] = copied.get(same, b"") + line
        relayed = b"location" if answer.status in _REDIRECTS else b"www-authenticate"
        return _Verdict(
            answer.status,
            copied,
            claims,
            b"".join(line for name, line in lines if name == b"set-cookie"),
            b"".join(line for name, line in lines if name == relayed),
        )

    def _apply(self, request: Request, verdict: _Verdict) -> Reply | None:
        status = verdict.status
        if status // 100 == 2:
            self._admit(request, verdict)
            return None
        if status == 401 and (location := self._sign_in_location(request)):
            return Reply(302, fields.line(b"Location", location) + verdict.cookies)
        if status in (401, 403):
            return refusal(status, headers=verdict.for_client + verdict.cookies)
        if status in _REDIRECTS and self._settings.pass_redirects:
            return Reply(status, verdict.for_client + verdict.cookies)
        return self._fail(request, f"the service answered {status}")

    def _admit(self, request: Request, verdict: _Verdict) -> None:
        for name, without in self._removers.items():
            if self._is_platform or name not in request.platform_names:
                request.headers = without(request) + verdict.copied.get(name, b"")
        if self._is_platform:
            request.platform_names |= self._identities
        request.claims = verdict.claims or request.claims
        if not verdict.cookies:
            return
        if self._settings.always_set_cookie:
            request.added_response_headers += verdict.cookies
        else:
            held = request.notes.get(_HELD_COOKIES, b"") + verdict.cookies
            request.notes = {**request.notes, _HELD_COOKIES: held}

    def _sign_in_location(self, request: Request) -> bytes | None:
        if not (self._sign_in_url and self._settings.sign_in):
            return None
        try:
            url = self._sign_in_url(request)
        except EvaluationError:
            return None
        opening = quote(self._settings.sign_in.param, "").encode() + b"="
        if b"?" + opening in url or b"&" + opening in url:
            return url
        return with_query(url, opening + quote(url_of(request), "").encode())

    def _fail(self, request: Request, cause: str) -> Reply:
        request.failure = f"externalAuth: {cause}"
        return self._unavailable


class _Cache:
    def __init__(self, settings: AuthCache, services: Services) -> None:
        self._services = services
        self._caller = compile_expression(settings.key)
        self._is_per_request = settings.scope == "request"
        self._lifetimes = {
            status: seconds(lifetime.ttl)
            for lifetime in settings.lifetimes
            for status in lifetime.statuses
        } or dict.fromkeys(range(200, 300), seconds(settings.ttl))
        self._entries: dict[bytes, tuple[float, _Verdict]] = {}

    def get(self, question: Question) -> _Verdict | None:
        entry = self._entries.get(self._key(question))
        return entry[1] if entry and self._services.wall_clock() < entry[0] else None

    def keep(self, question: Question, verdict: _Verdict, size: int) -> None:
        lifetime = self._lifetimes.get(verdict.status)
        if lifetime and not verdict.cookies and (key := self._key(question)):
            entry = self._services.wall_clock() + lifetime, verdict
            self._services.verdicts.keep(self._entries, key, entry, 3 * size)

    def _key(self, question: Question) -> bytes:
        """Empty where the caller is unknown, as strangers must not share an answer."""
        request = question.request
        try:
            caller = as_text(self._caller(request))
        except EvaluationError:
            return b""
        if not (caller and request.route):
            return b""
        location = request.route.location
        scope = (request.method, request.target) if self._is_per_request else location.path
        parts = (caller, question.url, request.scheme, request.host, location.source, scope)
        return sha256(msgpack.encode(parts)).digest()
