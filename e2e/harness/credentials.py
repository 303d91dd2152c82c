"""Certificates and tokens, made afresh for each run."""

import datetime
import ipaddress
import ssl
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import NameOID

PEM = serialization.Encoding.PEM
Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


@dataclass(frozen=True)
class Certificate:
    certificate: x509.Certificate
    key: Key
    is_authority: bool

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(PEM)

    @property
    def der(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.DER)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    def issue(self, *names: str, use_rsa: bool = False, days: int = 30) -> "Certificate":
        """A certificate for servers and clients alike. Negative `days` makes an expired one."""
        return _certify(names, self, is_authority=False, use_rsa=use_rsa, days=days)

    def save(self, folder: Path, name: str) -> tuple[Path, Path]:
        """Write NAME.crt and NAME.key."""
        certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
        certificate.write_bytes(self.pem)
        key.write_bytes(self.key_pem)
        return certificate, key

    def present_in(self, context: ssl.SSLContext) -> ssl.SSLContext:
        with tempfile.TemporaryDirectory() as folder:
            context.load_cert_chain(*self.save(Path(folder), "tls"))
        return context

    def server_context(self) -> ssl.SSLContext:
        return self.present_in(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))

    def client_context(self, identity: "Certificate | None" = None) -> ssl.SSLContext:
        """A context that trusts only this authority, and presents `identity` if asked."""
        context = ssl.create_default_context(cadata=self.pem.decode())
        return identity.present_in(context) if identity else context


def authority(name: str = "Test root", parent: Certificate | None = None) -> Certificate:
    return _certify((name,), parent, is_authority=True, use_rsa=False, days=30)


def trusting_context() -> ssl.SSLContext:
    """A client context that accepts any certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_ecdh_curve("prime256v1")  # some systems prefer one that is far slower
    return context


def _alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _certify(
    names: tuple[str, ...],
    issuer: Certificate | None,
    *,
    is_authority: bool,
    use_rsa: bool,
    days: int,
) -> Certificate:
    key = (
        rsa.generate_private_key(65537, 2048)
        if use_rsa
        else ec.generate_private_key(ec.SECP256R1())
    )
    signer = issuer.key if issuer else key
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, names[0])])
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days)
    builder = (
        x509.CertificateBuilder(
            issuer_name=issuer.certificate.subject if issuer else subject,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=expiry - datetime.timedelta(abs(days) + 1),
            not_valid_after=expiry,
        )
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
        )
    )
    if is_authority:
        signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)
        builder = builder.add_extension(signs_certificates, critical=True)
    else:
        alternatives = x509.SubjectAlternativeName(map(_alternative_name, names))
        builder = builder.add_extension(alternatives, critical=False)
    return Certificate(builder.sign(signer, hashes.SHA256()), key, is_authority)


class TokenIssuer:
    """Signs RS256 tokens that are valid for an hour."""

    def __init__(self) -> None:
        self.key = rsa.generate_private_key(65537, 2048)
        self.public_pem = self.key.public_key().public_bytes(
            PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )

    def token(self, sub: str = "alice", **claims: Any) -> str:
        return jwt.encode({"sub": sub, "exp": int(time.time()) + 3600, **claims}, self.key, "RS256")

    def bearer(self, sub: str = "alice", **claims: Any) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token(sub, **claims)}"}
