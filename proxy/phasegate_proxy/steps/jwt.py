"""Requires a valid token, and sets `claims` from it.

A verified token is kept until it expires or its issuer's keys fall due. The cache belongs to the
step, so it goes with any edit of the policy or of its Secrets.
"""

from functools import cached_property, lru_cache
from typing import Any

from phasegate_core.credentials import Claims
from phasegate_core.spec.access import CredentialSource
from phasegate_core.spec.fields import seconds
from phasegate_core.spec.tokens import Issuer, Jwt
from phasegate_core.token_keys import load_token_keys
from phasegate_proxy.access.key_sets import KeySet, Publisher
from phasegate_proxy.access.sources import SEVERAL, compile_finder, compile_sent_finder
from phasegate_proxy.access.tokens import NOT_VALID, InvalidTokenError, Token, read_token
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, Outcome, StepContext

_BEARER = [CredentialSource(header="Authorization")]
_MISSING = refusal(401, "a bearer token is required", b"\r\nWWW-Authenticate: Bearer")
_NO_KEYS = refusal(503, "the token's issuer cannot be reached", b"\r\nRetry-After: 5")
_MEMORY_PER_BYTE = 4


def build(settings: Jwt, context: StepContext) -> Action:
    sources = settings.sources or _BEARER
    find, find_sent = compile_finder(sources), compile_sent_finder(sources)
    is_in_headers = not any(source.query for source in sources)
    verifier = _Verifier(settings, context)
    cached, verify = verifier.cache.get, verifier.verify
    now = context.services.wall_clock

    def authenticate(request: Request) -> Outcome:
        if is_in_headers and request.headers is request.first_headers:
            text = find_sent(request)
        else:  # a step may have made the token, and then that is the one that the backend gets
            text = find(request.headers, request.query) or find_sent(request)
        known = cached(text)
        if known and now() < known[0]:
            request.claims = known[1]
            return None
        return verify(request, text) if text else _MISSING

    return authenticate


class _Issuer:
    def __init__(self, settings: Issuer, context: StepContext, cache: dict[bytes, Any]) -> None:
        self.name = settings.issuer
        self.audiences = settings.audiences
        self.algorithms = settings.algorithms
        ref = settings.secret_ref
        self.own_keys = load_token_keys(context.secrets[ref.id]) if ref else []
        self._settings, self._context, self._cache = settings, context, cache

    @cached_property
    def published(self) -> KeySet:
        settings, context, services = self._settings, self._context, self._context.services
        publisher = Publisher(
            context.id.partition("/")[0],
            not context.platform,
            settings.issuer or "",
            settings.jwks_url,
            context.secrets[settings.ca_secret_ref.id] if settings.ca_secret_ref else None,
        )
        key_set = services.key_sets.get(publisher, services.outbound, services.wall_clock)
        key_set.users.add(self)
        return key_set

    def forget_tokens(self) -> None:
        self._cache.clear()


class _Verifier:
    def __init__(self, settings: Jwt, context: StepContext) -> None:
        self.cache: dict[bytes, tuple[float, Claims]] = {}
        """For each token, until when it holds, and its claims."""
        self._issuers = [
            _Issuer(issuer, context, self.cache) for issuer in settings.issuers or [settings]
        ]
        self._leeway = seconds(settings.leeway) if settings.leeway else 0.0
        self._status = settings.invalid_status
        self._services = context.services

    def verify(self, request: Request, text: bytes) -> Outcome:
        now = self._services.wall_clock()
        try:
            if text is SEVERAL:
                raise InvalidTokenError("the request has several tokens")
            token = read_token(text)
            until = token.expiry(now, self._leeway)
            issuers = self._issuers_of(token)
        except InvalidTokenError as error:
            return _invalid(self._status, str(error))
        for issuer in issuers:
            if token.is_signed_by(issuer.own_keys or issuer.published.held(now) or ()):
                if not issuer.own_keys:
                    until = min(until, issuer.published.recheck_at(now))
                self._admit(request, text, token, until)
                return None
        if key_sets := [issuer.published for issuer in issuers if not issuer.own_keys]:
            return self._verify_with_new_keys(request, text, token, key_sets)
        return _invalid(self._status, NOT_VALID)

    def _issuers_of(self, token: Token) -> list[_Issuer]:
        named, found, cause = token.claims.get("iss"), [], "the token is from another issuer"
        for issuer in self._issuers:
            if issuer.name is not None and issuer.name != named:
                continue
            if issuer.audiences and not token.is_for(issuer.audiences):
                cause = "the token is for another audience"
            elif issuer.algorithms and token.header.alg not in issuer.algorithms:
                cause = "the token's algorithm is not accepted"
            else:
                found.append(issuer)
        if not found:
            raise InvalidTokenError(cause)
        return found

    async def _verify_with_new_keys(
        self, request: Request, text: bytes, token: Token, key_sets: list[KeySet]
    ) -> Reply | None:
        reply = _invalid(self._status, NOT_VALID)
        for key_set in key_sets:
            keys = await key_set.refreshed()
            if keys is None:
                reply = _NO_KEYS
            elif token.is_signed_by(keys):
                now = self._services.wall_clock()
                try:
                    until = token.expiry(now, self._leeway)
                except InvalidTokenError as error:
                    return _invalid(self._status, str(error))
                self._admit(request, text, token, min(until, key_set.recheck_at(now)))
                return None
        return reply

    def _admit(self, request: Request, text: bytes, token: Token, until: float) -> None:
        request.claims = token.claims
        entry = until, token.claims
        self._services.verdicts.keep(self.cache, text, entry, _MEMORY_PER_BYTE * len(text))


@lru_cache(maxsize=256)
def _invalid(status: int, cause: str) -> Reply:
    challenge = f'\r\nWWW-Authenticate: Bearer error="invalid_token", error_description="{cause}"'
    return refusal(status, cause, challenge.encode())
