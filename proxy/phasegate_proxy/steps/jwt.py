"""Requires a valid bearer token, and sets `claims` from it."""

import re
from collections import OrderedDict
from typing import Any

import jwt
import msgspec

from phasegate_core.spec.fields import seconds
from phasegate_core.spec.tokens import Jwt
from phasegate_core.token_keys import load_token_key
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, StepContext

CACHE_BYTES = 8 * 2**20
"""Of token text, for all steps of a worker together. The claims take a few times as much."""

_authorizations = re.compile(rb"\n(?i:authorization):[ \t]*([^\r]*)").findall
_BEYOND_64_BITS = re.compile(rb"[0-9]{19}").search
_MISSING = refusal(401, "a bearer token is required", b"\r\nWWW-Authenticate: Bearer")
_CAUSES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "the token has expired",
    jwt.ImmatureSignatureError: "the token is not valid yet",
    jwt.InvalidAudienceError: "the token is for another audience",
    jwt.InvalidIssuerError: "the token is from another issuer",
}

Verified = tuple[float, dict[str, Any]]
"""When the token stops being valid, and its claims."""


class _Cache:
    """Keys hold the step that verified a token, so an edit or a new key starts afresh."""

    def __init__(self) -> None:
        self.entries: OrderedDict[tuple[object, bytes], Verified] = OrderedDict()
        self._size = 0

    def add(self, key: tuple[object, bytes], verified: Verified) -> None:
        self._size += 0 if key in self.entries else len(key[1])
        self.entries[key] = verified
        while self._size > CACHE_BYTES:
            self._size -= len(self.entries.popitem(last=False)[0][1])


_cache = _Cache()


def build(settings: Jwt, context: StepContext) -> Action:
    assert settings.secret_ref
    key = load_token_key(context.secrets[settings.secret_ref.id], settings.algorithms)
    leeway = seconds(settings.leeway) if settings.leeway else 0.0
    now = context.services.wall_clock
    cached = _cache.entries.get
    this_step = object()

    def verify(token: bytes) -> Verified:
        claims = jwt.decode(
            token,
            key.material,
            key.algorithms,
            options={
                "require": ["exp"],
                "verify_aud": bool(settings.audiences),
                "verify_sub": False,
                "verify_jti": False,
                "verify_iat": False,
            },
            audience=settings.audiences or None,
            issuer=settings.issuer,
            leeway=leeway,
        )
        return int(claims["exp"]) + leeway, _within_cel_types(claims)

    def authenticate(request: Request) -> Reply | None:
        values = _authorizations(request.headers) or _authorizations(request.received_headers)
        if len(values) != 1:
            return invalid("there are several Authorization headers") if values else _MISSING
        verified = cached((this_step, values[0]))
        if verified is None or verified[0] <= now():
            scheme, _, token = values[0].partition(b" ")
            if scheme.lower() != b"bearer":
                return _MISSING
            try:
                verified = verify(token.strip())
            except jwt.MissingRequiredClaimError as error:
                return invalid(f"the token has no {error.claim} claim")
            except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
                return invalid(_CAUSES.get(type(error), "the token is not valid"))
            _cache.add((this_step, values[0]), verified)
        request.claims = verified[1]
        return None

    def invalid(cause: str) -> Reply:
        challenge = f'Bearer error="invalid_token", error_description="{cause}"'
        return refusal(
            settings.invalid_status, cause, f"\r\nWWW-Authenticate: {challenge}".encode()
        )

    return authenticate


def _within_cel_types(claims: dict[str, Any]) -> dict[str, Any]:
    """One integer beyond 64 bits would make every expression over `claims` fail."""

    def fitted(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: fitted(member) for name, member in value.items()}
        if isinstance(value, list):
            return [fitted(member) for member in value]
        return str(value) if isinstance(value, int) and abs(value) >= 2**63 else value

    return fitted(claims) if _BEYOND_64_BITS(msgspec.json.encode(claims)) else claims
