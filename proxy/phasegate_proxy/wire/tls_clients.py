"""What a client has proved with its certificate."""

import logging
import ssl
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from phasegate_core.snapshot import ClientAuthority
from phasegate_proxy import openssl

logger = logging.getLogger(__name__)

_MAX_REMEMBERED_DEPTHS = 20_000


class ClientCertificates:
    def __init__(self) -> None:
        self._depths: dict[tuple[ClientAuthority, str], int] = {}
        """From each certificate's last full handshake, as a resumed session has no chain."""

    def proof(self, connection: ssl.SSLObject, authority: ClientAuthority) -> dict[str, Any]:
        """Empty if the client has no certificate, or its chain is too long."""
        try:
            der = connection.getpeercert(binary_form=True)
            certificate = _describe(der) if der else {}
        except (ValueError, x509.DuplicateExtension, x509.UnsupportedGeneralNameType) as error:
            logger.debug("a client's certificate cannot be read: %r", error)
            return {}
        if not certificate or authority.verify_depth is None:
            return certificate
        key = authority, certificate["fingerprint"]
        depth = openssl.intermediates(connection)
        if depth is None:
            depth = self._depths.get(key)
        else:
            if len(self._depths) >= _MAX_REMEMBERED_DEPTHS:
                self._depths.clear()
            self._depths[key] = depth
        return certificate if depth is not None and depth <= authority.verify_depth else {}


@lru_cache(maxsize=256)
def _describe(der: bytes) -> dict[str, Any]:
    """A client's certificate as expressions see it."""
    certificate = x509.load_der_x509_certificate(der)
    common_names = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    pem = certificate.public_bytes(serialization.Encoding.PEM)

    def names(kind: Any) -> list[str]:
        with suppress(x509.ExtensionNotFound):
            extension = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
            return extension.value.get_values_for_type(kind)
        return []

    return {
        "subject": certificate.subject.rfc4514_string(),
        "commonName": common_names[0].value if common_names else "",
        "issuer": certificate.issuer.rfc4514_string(),
        "serial": f"{certificate.serial_number:x}",
        "fingerprint": certificate.fingerprint(hashes.SHA256()).hex(),
        "dnsNames": names(x509.DNSName),
        "uris": names(x509.UniformResourceIdentifier),
        "emails": names(x509.RFC822Name),
        "pem": pem.decode(),
        "escapedPem": quote(pem, safe=""),
    }
