"""Keys that verify tokens. The key fixes the algorithms, so a token cannot choose a weaker one."""

import re
from collections.abc import Sequence
from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from msgspec import Struct

PublicKey = (
    rsa.RSAPublicKey | ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey | ed448.Ed448PublicKey
)

MAX_KEYS_TRIED = 8
"""On one token, where key ids do not tell the keys apart."""

_PEM_PUBLIC_KEY = re.compile(rb"-----BEGIN (?:RSA )?PUBLIC KEY-----[^-]*-----END [A-Z ]+-----")
_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
_HMAC_KEY_BYTES = {"HS256": 32, "HS384": 48, "HS512": 64}
# A public key taken for a shared secret would let anyone sign.
_PUBLIC_KEY_MARKS = (b"ssh-rsa ", b"ssh-ed25519 ", b"ecdsa-sha2-", b'"kty"')
_BARE_PUBLIC_KEYS = (b"\x30\x82", b"\x30\x59\x30", b"MII", b"MFkw", b"MHYw", b"MCow", b"LS0tLS1")


class TokenKey(Struct, frozen=True):
    material: PublicKey | bytes
    algorithms: tuple[str, ...]
    id: str | None = None


def load_token_keys(data: bytes, wanted: Sequence[str] = ()) -> list[TokenKey]:
    """Read PEM public keys or one certificate, or else take `data` as an HMAC secret."""
    if b"PRIVATE KEY-----" in data:
        raise ValueError("holds a private key; store only the public key")
    if b"-----BEGIN" in data:
        keys = [_read_pem(pem) for pem in _PEM_PUBLIC_KEY.findall(data) or [data]]
    else:
        keys = [_shared_secret(data)]
        # An editor or `echo` adds a line break, and the issuer may or may not have kept it.
        if data.endswith(b"\n"):
            with suppress(ValueError):
                keys.insert(0, _shared_secret(data.rstrip(b"\r\n")))
    if len(keys) > MAX_KEYS_TRIED:
        raise ValueError(f"holds more than {MAX_KEYS_TRIED} keys")
    fitting = dict.fromkeys(name for key in keys for name in key.algorithms)
    if unfit := [name for name in wanted if name not in fitting]:
        raise ValueError(f"the key verifies {', '.join(fitting)}, not {', '.join(unfit)}")
    return keys


def _read_pem(pem: bytes) -> TokenKey:
    try:
        if b"-----BEGIN CERTIFICATE" in pem:
            key: object = x509.load_pem_x509_certificate(pem).public_key()
        else:
            key = load_pem_public_key(pem)
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError("is not a readable PEM public key or certificate") from None
    return public_token_key(key)


def public_token_key(key: object) -> TokenKey:
    if isinstance(key, rsa.RSAPublicKey) and 2048 <= key.key_size <= 8192:
        return TokenKey(key, _RSA)
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _CURVES:
        return TokenKey(key, (_CURVES[key.curve.name],))
    if isinstance(key, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey):
        return TokenKey(key, ("EdDSA",))
    raise ValueError("must be RSA of 2048 to 8192 bits, P-256, P-384, P-521, Ed25519 or Ed448")


def _shared_secret(secret: bytes) -> TokenKey:
    if secret.lstrip().startswith(_BARE_PUBLIC_KEYS) or any(m in secret for m in _PUBLIC_KEY_MARKS):
        raise ValueError("looks like a public key; store it as PEM (-----BEGIN PUBLIC KEY-----)")
    algorithms = tuple(name for name, size in _HMAC_KEY_BYTES.items() if len(secret) >= size)
    if not algorithms:
        raise ValueError(f"an HMAC secret needs at least 32 bytes; this one has {len(secret)}")
    return TokenKey(secret, algorithms)
