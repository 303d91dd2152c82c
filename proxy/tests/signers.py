"""Keys of every kind, and tokens signed with them by PyJWT."""

import json
import time
from functools import cache

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

_MAKERS = {
    "RSA": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "ES384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "ES512": lambda: ec.generate_private_key(ec.SECP521R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
    "Ed448": ed448.Ed448PrivateKey.generate,
}
PUBLIC_ALGORITHMS = "RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA Ed448".split()  # noqa: SIM905


@cache
def _key(kind, name):
    return _MAKERS[kind]() if kind in _MAKERS else name.encode().ljust(64, b"s")


class Signer:
    def __init__(self, algorithm="ES256", kid="k1"):
        self.key = _key("RSA" if algorithm[:2] in ("RS", "PS") else algorithm, kid)
        self.algorithm, self.kid = algorithm.replace("Ed448", "EdDSA"), kid

    @property
    def stored(self):
        """What a Secret holds."""
        if isinstance(self.key, bytes):
            return self.key
        return self.key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)

    def jwk(self, private=False, **more):
        key = self.key if private or isinstance(self.key, bytes) else self.key.public_key()
        found = jwt.get_algorithm_by_name(self.algorithm).to_jwk(key, as_dict=True)
        return {name: v for name, v in (found | {"kid": self.kid} | more).items() if v is not None}

    def token(self, headers=None, **claims):
        claims = {"sub": "alice", "exp": int(time.time()) + 10**6, **claims}
        payload = json.dumps({k: v for k, v in claims.items() if v is not None})
        headers = {"kid": self.kid} if headers is None else headers
        return jwt.api_jws.encode(payload.encode(), self.key, self.algorithm, headers)

    def bearer(self, **claims):
        return f"Authorization: Bearer {self.token(**claims)}"
