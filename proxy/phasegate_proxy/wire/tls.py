"""The certificate and the terms that a client's handshake gets.

Session tickets are sealed by the context that a handshake starts on. `_SHARED` is made when this
module is imported, before workers fork, so any worker of a pod resumes any other's sessions.
"""

import logging
import ssl
import sys
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from phasegate_core.snapshot import ANY_HOST, Certificate, ClientAuthority, Handshake, Host
from phasegate_proxy import openssl
from phasegate_proxy.configuration import Configuration
from phasegate_proxy.wire.tls_clients import ClientCertificates

logger = logging.getLogger(__name__)

_PEM = serialization.Encoding.PEM


def _new_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_ciphers("ECDHE+AES128+AESGCM:ECDHE+AESGCM:ECDHE+CHACHA20")
    context.set_alpn_protocols(["h2", "http/1.1"])
    context.num_tickets = 1
    return context


def _self_signed() -> Certificate:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name(
        [x509.NameAttribute(x509.NameOID.COMMON_NAME, "Phasegate default certificate")]
    )
    now = datetime.now(UTC)
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(),
        now - timedelta(days=1), now + timedelta(days=3650),
    ).sign(key, hashes.SHA256())  # fmt: skip
    return Certificate(
        chain=certificate.public_bytes(_PEM),
        key=key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    )


_SHARED = _new_context()
_LAST_RESORT = _self_signed()


class ServerTls:
    def __init__(self, configuration: Configuration) -> None:
        self._snapshot = configuration.snapshot
        self._router = configuration.router
        self.client_certificates = ClientCertificates()
        self.shared_context = _SHARED
        _SHARED.sni_callback = self._present_certificate
        sys.unraisablehook = _ignore_odd_names

    def hosts_for(self, name: str) -> list[Host]:
        return [self._snapshot.hosts[key] for key in self._router.keys_for(name)]

    def passthrough_for(self, name: str) -> str | None:
        """The key of the backend that takes the connection unread."""
        return next((host.passthrough for host in self.hosts_for(name)), None)

    def authority_for(self, name: str) -> ClientAuthority | None:
        return next(filter(None, (host.client_authority for host in self.hosts_for(name))), None)

    def context_for(self, name: str, authority: ClientAuthority | None) -> ssl.SSLContext:
        """The one to start on: a later switch cannot ask for a certificate, or limit versions."""
        handshake = next((host.handshake for host in self.hosts_for(name) if host.handshake), None)
        if not (authority or handshake):
            return _SHARED
        return _context(self._certificate_for(name), authority, handshake)

    def _present_certificate(self, connection: Any, name: str | None, _: object) -> None:
        connection.asked_for = name
        connection.context = _context(self._certificate_for(_normalised(name)), None, None)

    def _certificate_for(self, name: str) -> Certificate:
        for host in (*self.hosts_for(name), self._snapshot.hosts.get(ANY_HOST)):
            if host and (certificate := self._snapshot.certificates.get(host.certificate or "")):
                return certificate
        return _LAST_RESORT


def name_asked_for(connection: Any) -> str:
    return _normalised(getattr(connection, "asked_for", None))


def _ignore_odd_names(report: Any) -> None:
    """`ssl` refuses a server name that is not ASCII, but would also print a traceback for it."""
    if report.exc_type is not UnicodeDecodeError:
        sys.__unraisablehook__(report)


def _normalised(name: str | None) -> str:
    return (name or "").lower().removesuffix(".")


@lru_cache(maxsize=2048)
def _context(
    certificate: Certificate, authority: ClientAuthority | None, handshake: Handshake | None
) -> ssl.SSLContext:
    context = _new_context()
    if handshake:
        openssl.restrict(context, handshake)
    try:
        openssl.present(context, certificate)
    except OSError as error:
        logger.error("a certificate cannot be used, so the built-in one stands in: %s", error)
        return _context(_LAST_RESORT, authority, handshake)
    if authority:
        # Optional, so that a client without one gets an answer that says so.
        context.verify_mode = ssl.CERT_OPTIONAL
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        with openssl.as_file(authority.certificates) as path:
            context.load_verify_locations(path)
        if context.cert_store_stats()["crl"]:
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    return context


def server_name_in(hello: bytes) -> str | None:
    """The name that a ClientHello asks for: empty if it has none, None if it is incomplete."""
    incoming = ssl.MemoryBIO()
    incoming.write(hello)
    handshake: Any = _SNIFFER.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    try:
        handshake.do_handshake()
    except ssl.SSLWantReadError:
        return None
    except ssl.SSLError:
        pass
    return name_asked_for(handshake)


def _note_name(handshake: Any, name: str | None, _: object) -> int:
    handshake.asked_for = name
    return ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE


_SNIFFER = _new_context()
_SNIFFER.sni_callback = _note_name
