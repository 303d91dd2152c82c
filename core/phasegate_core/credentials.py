"""API keys, password hashes and signing keys, as a Secret holds them.

An entry's name is the caller's `sub`. Its value is the credential alone, or a JSON object with
the credential and further claims. No message repeats a value.
"""

import re
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any

import msgspec

from phasegate_core.lists import numbered_lines, text_of
from phasegate_core.passwords import scheme_of

Claims = dict[str, Any]

MIN_SIGNING_KEY_BYTES = 16

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19
"""As many digits as 2**63 has. Looking for them is quicker than walking the claims."""
# Also what was meant as an object and is not JSON, lest it be taken for a credential.
_OBJECT = re.compile(rb"""(?:\xef\xbb\xbf)?\s*\{\s*["'}]|\{[^}]*:\s""").match
_DIGEST = re.compile(r"sha256:([0-9a-fA-F]{64})").fullmatch


def within_cel_types(claims: Claims, source: bytes) -> Claims:
    """One integer beyond 64 bits would make every expression over `claims` fail."""
    return _fitted(claims) if source.translate(_DIGITS_TO_ZERO).count(_LONG_NUMBER) else claims


def _fitted(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _fitted(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_fitted(member) for member in value]
    return str(value) if isinstance(value, int) and abs(value) >= 2**63 else value


def read_api_keys(values: Mapping[str, bytes]) -> dict[bytes, Claims]:
    """Claims by the SHA-256 of their key, so that a lookup's time says nothing about any key."""
    callers: dict[bytes, Claims] = {}
    names: dict[bytes, str] = {}
    for name, key, claims in _entries(values, "key"):
        if not key.isprintable():
            raise ValueError(f"{name} has several lines; give each key an entry of its own")
        if key.startswith("sha256:") and not _DIGEST(key):
            raise ValueError(f"{name} needs 64 hexadecimal digits after sha256:")
        digest = bytes.fromhex(key[7:]) if _DIGEST(key) else sha256(key.encode()).digest()
        if digest in callers:
            raise ValueError(f"{names[digest]} and {name} have the same key")
        callers[digest], names[digest] = claims, name
    return callers


def read_signing_keys(values: Mapping[str, bytes]) -> dict[str, tuple[bytes, Claims]]:
    keys = {}
    for name, key, claims in _entries(values, "key"):
        if len(key) < MIN_SIGNING_KEY_BYTES:
            raise ValueError(f"{name} needs at least {MIN_SIGNING_KEY_BYTES} characters")
        keys[name] = key.encode(), claims
    return keys


def read_users(values: Mapping[str, bytes], *, htpasswd: bool) -> dict[str, tuple[str, Claims]]:
    """Each user's password hash and claims."""
    users: dict[str, tuple[str, Claims]] = {}
    for name, hashed, claims in _htpasswd(values) if htpasswd else _entries(values, "hash"):
        try:
            scheme_of(hashed)
        except ValueError as error:
            if not htpasswd and ":" in hashed:
                raise ValueError(f"{name} looks like an htpasswd file; add `key: {name}`") from None
            raise ValueError(f"the password of {name[:60]!r} {error}") from None
        users.setdefault(name, (hashed, claims))
    return users


def _htpasswd(values: Mapping[str, bytes]) -> Iterator[tuple[str, str, Claims]]:
    for key, data in values.items():
        for number, line in numbered_lines(key, data):
            name, colon, rest = line.partition(":")
            if not (name and colon):
                raise ValueError(f"{key}, line {number}: is not USER:HASH")
            yield name, rest.partition(":")[0], {"sub": name}


def _entries(values: Mapping[str, bytes], field: str) -> Iterator[tuple[str, str, Claims]]:
    for name, data in values.items():
        credential: object = text_of(name, data)
        claims: Claims = {"sub": name}
        if _OBJECT(data):
            try:
                claims |= within_cel_types(msgspec.json.decode(str(credential), type=Claims), data)
            except (msgspec.DecodeError, RecursionError):
                raise ValueError(f"{name} is not a valid JSON object") from None
            credential = claims.pop(field, None)
        if not isinstance(credential, str) or not credential.strip():
            raise ValueError(f'{name} has no {field}: give it alone, or as {{"{field}": "..."}}')
        yield name, credential.strip(), claims
