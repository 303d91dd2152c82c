"""Reads a signed JSON Web Token (RFC 7519) and checks its claims.

PyJWT checks the signature. Its own parsing costs three times as much as an RSA check, so the
parsing is done here.
"""

from binascii import a2b_base64
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from jwt.algorithms import get_default_algorithms
from msgspec import UNSET, Struct, json

from phasegate_core.credentials import Claims, within_cel_types
from phasegate_core.token_keys import MAX_KEYS_TRIED, TokenKey

NOT_VALID = "the token is not valid"
_MAX_CACHED_HEADER = 256

_FROM_URL_SAFE = bytes.maketrans(b"-_+/", b"+/!!")
_PADDING = (b"", b"!", b"==", b"=")
_NUMBERS = (int, float)
_VERIFIERS = {name: algorithm.verify for name, algorithm in get_default_algorithms().items()}
_read_claims = json.Decoder(dict[str, Any]).decode


class InvalidTokenError(Exception):
    """Its text is for the client."""


class Header(Struct, frozen=True, gc=False):
    alg: str
    kid: str | int | None = None
    crit: Any = UNSET


class Token(Struct, gc=False):
    header: Header
    claims: Claims
    signed: bytes
    signature: bytes

    def expiry(self, now: float, leeway: float) -> float:
        """When the token stops being valid. Raises if it is not valid now."""
        expires, starts = self.claims.get("exp"), self.claims.get("nbf", 0)
        if expires is None:
            raise InvalidTokenError("the token has no exp claim")
        if type(expires) not in _NUMBERS or type(starts) not in _NUMBERS:
            raise InvalidTokenError("the token's exp or nbf is not a number")
        if expires + leeway <= now:
            raise InvalidTokenError("the token has expired")
        if starts - leeway > now:
            raise InvalidTokenError("the token is not valid yet")
        return expires + leeway  # type: ignore[no-any-return]

    def is_for(self, audiences: list[str]) -> bool:
        named = self.claims.get("aud")
        return (
            any(map(named.__contains__, audiences)) if type(named) is list else named in audiences
        )

    def is_signed_by(self, keys: Iterable[TokenKey]) -> bool:
        algorithm, named, tries = self.header.alg, self.header.kid, MAX_KEYS_TRIED
        for key in keys:
            if algorithm in key.algorithms and (key.id == named or key.id is None or named is None):
                if _VERIFIERS[algorithm](self.signed, key.material, self.signature):
                    return True
                if not (tries := tries - 1):
                    break
        return False


def read_token(text: bytes) -> Token:
    """Nothing in the result can be trusted before `is_signed_by`."""
    signed, _, signature = text.rpartition(b".")
    head, _, body = signed.partition(b".")
    try:
        header = (_known_header if len(head) <= _MAX_CACHED_HEADER else _read_header)(head)
        payload = _decode(body)
        claims = within_cel_types(_read_claims(payload), payload)
        return Token(header, claims, signed, _decode(signature))
    except (ValueError, RecursionError):
        raise InvalidTokenError(NOT_VALID) from None


def _read_header(segment: bytes) -> Header:
    header = json.decode(_decode(segment), type=Header)
    if header.crit is not UNSET:
        raise InvalidTokenError("the token needs an extension that is not supported")
    return header


_known_header = lru_cache(maxsize=256)(_read_header)


def _decode(segment: bytes) -> bytes:
    padded = segment.translate(_FROM_URL_SAFE) + _PADDING[len(segment) & 3]
    return a2b_base64(padded, strict_mode=True)
