"""Certificates and keys in PEM.

cryptography is slow to load, so this is imported only once there is a Secret to read.
"""

import re

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

_PEM = serialization.Encoding.PEM
_MAX_CHAIN = 32
_CRL = re.compile(rb"-----BEGIN X509 CRL-----[^-]+-----END X509 CRL-----")


def certificates(pem: bytes) -> bytes:
    """Without whatever stands around them. Empty if there are none, or one is unreadable."""
    try:
        return b"".join(each.public_bytes(_PEM) for each in x509.load_pem_x509_certificates(pem))
    except ValueError:
        return b""


def revocation_lists(pem: bytes) -> bytes:
    """Without whatever stands around them. Empty if there are none, or one is unreadable."""
    try:
        lists = [x509.load_pem_x509_crl(block) for block in _CRL.findall(pem)]
    except ValueError:
        return b""
    return b"".join(each.public_bytes(_PEM) for each in lists)


def key_pair(chain_pem: bytes, key_pem: bytes) -> tuple[bytes, bytes]:
    """A TLS Secret's chain, from its leaf up, and its key. `ValueError` says what it lacks."""
    key = _private_key(key_pem)
    public_key = key.public_key()
    try:
        rest = list(dict.fromkeys(x509.load_pem_x509_certificates(chain_pem)))
        leaves = [each for each in rest if each.public_key() == public_key]
        names = {each: (each.subject.public_bytes(), each.issuer.public_bytes()) for each in rest}
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise ValueError("has no readable PEM certificate in tls.crt") from None
    if not leaves:
        raise ValueError("has no certificate in tls.crt that matches the key in tls.key")
    if len(rest) > _MAX_CHAIN:
        raise ValueError(f"has more than {_MAX_CHAIN} certificates in tls.crt")
    chain: list[x509.Certificate] = []
    following: x509.Certificate | None = leaves[0]
    while following:
        chain.append(following)
        rest.remove(following)
        issuer = names[following][1]
        following = next((each for each in rest if names[each][0] == issuer), None)
    return (
        b"".join(each.public_bytes(_PEM) for each in chain + rest),
        key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


def _private_key(pem: bytes) -> PrivateKeyTypes:
    try:
        # Testing an RSA key's primes takes tens of milliseconds, and nothing is signed here.
        key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    except TypeError:
        raise ValueError("has an encrypted tls.key; store it without a password") from None
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError("has no readable PEM private key in tls.key") from None
    if (
        (isinstance(key, rsa.RSAPrivateKey) and key.key_size >= 2048)
        or (isinstance(key, ec.EllipticCurvePrivateKey) and key.key_size >= 256)
        or isinstance(key, ed25519.Ed25519PrivateKey | ed448.Ed448PrivateKey)
    ):
        return key
    raise ValueError("needs an RSA key of 2048 bits or more, an EC key of 256 or more, or EdDSA")
