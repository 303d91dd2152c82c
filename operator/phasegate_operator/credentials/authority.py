"""The release's private certificate authority. It does no I/O; the time is passed in.

A root is replaced in three steps, so that nobody ever meets a certificate it does not trust:
the next root joins the trusted bundle a year early, signs from a day later, and the old root
leaves the bundle when it expires.
"""

import ipaddress
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

ROOT_LIFE = timedelta(days=3 * 365)
LEAF_LIFE = timedelta(days=90)
_SPREADING_TIME = timedelta(days=1)
_CLOCK_SKEW = timedelta(hours=1)


class Pair(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def from_pem(cls, certificate: bytes, key: bytes) -> "Pair":
        """Raises `ValueError` unless the two are ours and belong together."""
        parsed = x509.load_pem_x509_certificate(certificate)
        private = serialization.load_pem_private_key(key, None)
        if not isinstance(private, ec.EllipticCurvePrivateKey):
            raise ValueError("the key is not an EC key")
        if private.public_key() != parsed.public_key():
            raise ValueError("the key does not match the certificate")
        return cls(parsed, private)

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )

    def time_left(self, now: datetime) -> timedelta:
        return self.certificate.not_valid_after_utc - now


class Authority:
    def __init__(self, saved: Mapping[str, bytes], now: datetime) -> None:
        """Take up the roots in `saved`, adding one if it is time to."""
        roots = [Pair.from_pem(pem, pem) for pem in saved.values()]
        roots = [root for root in roots if root.time_left(now) > timedelta(0)]
        roots.sort(key=lambda root: root.time_left(now))
        if not roots or roots[-1].time_left(now) < ROOT_LIFE / 3:
            roots.append(self_signed(f"Phasegate {secrets.token_hex(8)}", now, ROOT_LIFE))
        self._roots = roots
        self._now = now

    def to_save(self) -> dict[str, bytes]:
        return {
            f"{root.certificate.serial_number:x}.pem": root.certificate_pem + root.key_pem
            for root in self._roots
        }

    @property
    def bundle(self) -> bytes:
        return b"".join(root.certificate_pem for root in self._roots)

    def issue_client(self) -> Pair:
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        return _certify("Phasegate proxy", self._now, LEAF_LIFE, self._signer(), [usage])

    def issue_server(self, names: Sequence[str]) -> Pair:
        extensions = [
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.SubjectAlternativeName(map(_general_name, names)),
        ]
        return _certify("Phasegate operator", self._now, LEAF_LIFE, self._signer(), extensions)

    def is_fresh(self, leaf: Pair) -> bool:
        """Whether `leaf` is from the root that signs now, and has a good part of its life left."""
        try:
            leaf.certificate.verify_directly_issued_by(self._signer().certificate)
        except (ValueError, InvalidSignature):
            return False
        return leaf.time_left(self._now) > LEAF_LIFE * 2 / 3

    def _signer(self) -> Pair:
        spread_by = self._now - _SPREADING_TIME - _CLOCK_SKEW
        spread = [r for r in self._roots if r.certificate.not_valid_before_utc < spread_by]
        return spread[-1] if spread else self._roots[0]


def self_signed(name: str, now: datetime, life: timedelta) -> Pair:
    return _certify(name, now, life, None, [])


def _certify(
    name: str,
    now: datetime,
    life: timedelta,
    issuer: Pair | None,
    extensions: Sequence[x509.ExtensionType],
) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    signing_key = issuer.key if issuer else key
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    is_root = issuer is None
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_root,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(is_root, 0 if is_root else None), critical=True)
        .add_extension(usage, critical=True)
    )
    for extension in (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()),
        *extensions,
    ):
        builder = builder.add_extension(extension, critical=False)
    return Pair(builder.sign(signing_key, hashes.SHA256()), key)


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
