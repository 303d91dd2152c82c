"""Reads a JSON Web Key Set (RFC 7517)."""

from contextlib import suppress
from typing import Any

from jwt import PyJWTError
from jwt.algorithms import ECAlgorithm, OKPAlgorithm, RSAAlgorithm
from msgspec import Struct, json

from phasegate_core.token_keys import TokenKey, public_token_key

MAX_KEYS = 256
_KEY_TYPES = {
    "RSA": RSAAlgorithm.from_jwk,
    "EC": ECAlgorithm.from_jwk,
    "OKP": OKPAlgorithm.from_jwk,
}


class _Document(Struct):
    keys: list[dict[str, Any]]


def read_key_set(document: bytes) -> list[TokenKey]:
    """The public signing keys. Others are passed over, as is a key whose secret is published."""
    try:
        entries = json.decode(document, type=_Document).keys
    except ValueError as error:
        raise ValueError(f"the answer is not a key set: {error}") from None
    if len(entries) > MAX_KEYS:
        raise ValueError(f"the set has more than {MAX_KEYS} keys")
    keys = []
    for entry in entries:
        with suppress(PyJWTError, KeyError, ValueError, TypeError, AttributeError):
            keys.append(_signing_key(entry))
    return keys


def _signing_key(written: dict[str, Any]) -> TokenKey:
    # Some issuers write every member that a key can have, the unset ones as null or [].
    entry = {name: value for name, value in written.items() if value not in (None, [])}
    signs = entry.get("use", "sig") == "sig" and "verify" in entry.get("key_ops", ["verify"])
    if not signs or "d" in entry:
        raise ValueError("not a public key for signatures")
    key = public_token_key(_KEY_TYPES[entry["kty"]](entry))
    algorithms = tuple(name for name in key.algorithms if entry.get("alg", name) == name)
    if not algorithms:
        raise ValueError("not for an algorithm that fits it")
    return TokenKey(key.material, algorithms, entry.get("kid"))
