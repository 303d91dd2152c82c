"""Certificates and keys in PEM.

cryptography is slow to load, so the spec imports this only once it has a Secret to read.
"""

import re

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

_PEM = serialization.Encoding.PEM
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


def chain_for(key: bytes, pem: bytes) -> bytes:
    """The certificates, with the one that matches `key` first. Raises `ValueError`."""
    try:
        chain = x509.load_pem_x509_certificates(pem)
        public_key = serialization.load_pem_private_key(key, None).public_key()
        chain.sort(key=lambda each: each.public_key() != public_key)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError("needs a PEM certificate and an unencrypted PEM key") from None
    if chain[0].public_key() != public_key:
        raise ValueError("has no certificate in tls.crt that matches the key in tls.key")
    return b"".join(each.public_bytes(_PEM) for each in chain)
