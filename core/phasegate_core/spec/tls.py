"""How clients connect to a host."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from msgspec import Meta

from phasegate_core.spec.fields import DataRef, HeaderValue, Name, SecretKeyRef, Secrets, Spec, doc

_CIPHER = r"(?:[!+-]?[A-Za-z0-9][A-Za-z0-9_.+-]*|@STRENGTH)"

Version = Literal["TLSv1.2", "TLSv1.3"]
Versions = Annotated[list[Version], doc("The versions to speak. By default both.")]
Ciphers = Annotated[
    Annotated[str, Meta(pattern=rf"^{_CIPHER}(?:[:, ]+{_CIPHER})*$", max_length=4096)] | None,
    doc("An OpenSSL cipher list for TLS 1.2. Ciphers too weak for OpenSSL's level 2 stay off."),
]
VerifyDepth = Annotated[
    Annotated[int, Meta(ge=0, le=100)] | None,
    doc("How many intermediates may stand between the certificate and a trusted authority."),
]


def authority_problems(ref: SecretKeyRef, secrets: Secrets) -> Iterator[tuple[str, str]]:
    from phasegate_core import x509

    if not x509.certificates(secrets[ref.id]):
        yield "caSecretRef", f"{ref.id}: holds no readable PEM certificate"


class KeyPairRef(DataRef, frozen=True, kw_only=True):
    """A Secret in the policy's namespace that holds `tls.crt` and `tls.key`."""

    name: Annotated[Name, doc("The Secret's name.")]

    def pick(self, data: Mapping[str, bytes]) -> Secrets:
        return {f"{self.name}/{key}": data[key] for key in ("tls.crt", "tls.key")}

    def chain_and_key(self, secrets: Secrets) -> tuple[bytes, bytes]:
        """As PEM, with the certificate that matches the key first."""
        from phasegate_core import x509

        return x509.key_pair(secrets[f"{self.name}/tls.crt"], secrets[f"{self.name}/tls.key"])

    def secret_problems(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        try:
            self.chain_and_key(secrets)
        except ValueError as error:
            yield "", f"Secret {self.name} {error}"


class ClientCertificate(Spec, frozen=True, kw_only=True):
    """Asks every client of the host for a certificate, and sets `client.cert` from it."""

    ca_secret_ref: Annotated[SecretKeyRef, doc("PEM authorities that may issue them.")]
    crl_secret_ref: Annotated[
        SecretKeyRef | None,
        doc("PEM revocation lists. Every authority that issues to clients needs a current one."),
    ] = None
    optional: Annotated[bool, doc("Admit clients that present none.")] = False
    verify_depth: VerifyDepth = None
    deny_status: Annotated[
        Annotated[int, Meta(ge=300, le=599)] | None,
        doc("The answer to a client with no certificate. Default 403, or 302 with a location."),
    ] = None
    deny_location: Annotated[
        Annotated[str, Meta(pattern=r"^[!-~]+$", max_length=2048)] | None,
        doc("Where such a client is redirected."),
    ] = None

    def secret_problems(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        yield from authority_problems(self.ca_secret_ref, secrets)
        if self.crl_secret_ref and not self._revocation_lists(secrets):
            yield "crlSecretRef", f"{self.crl_secret_ref.id}: holds no PEM revocation list"

    def pem(self, secrets: Secrets) -> bytes:
        """The authorities, then their revocation lists."""
        from phasegate_core import x509

        return x509.certificates(secrets[self.ca_secret_ref.id]) + self._revocation_lists(secrets)

    def _revocation_lists(self, secrets: Secrets) -> bytes:
        from phasegate_core import x509

        return x509.revocation_lists(
            secrets[self.crl_secret_ref.id] if self.crl_secret_ref else b""
        )


class Tls(Spec, frozen=True, kw_only=True):
    """How clients connect. Certificates themselves come from the Ingress."""

    redirect: Annotated[
        bool | None, doc("Redirect HTTP to HTTPS. By default, for hosts in the Ingress's `tls`.")
    ] = None
    redirect_to: Annotated[
        HeaderValue | None, doc("Where that leads, as a template. By default the same URL.")
    ] = None
    redirect_status: Annotated[Literal[301, 302, 307, 308], doc("Its status.")] = 308
    client_certificate: ClientCertificate | None = None
    versions: Versions = []
    ciphers: Ciphers = None
    prefer_server_ciphers: Annotated[bool, doc("Choose by our order, not the client's.")] = True
    passthrough: Annotated[
        bool, doc("Hand the host's TLS connections to the backend unread. No step runs on them.")
    ] = False
    allow_passthrough: Annotated[
        bool, doc("In a platform policy: lets tenants use `passthrough`.")
    ] = False

    def problems(self) -> Iterator[tuple[str, str]]:
        if self.passthrough and self.client_certificate:
            yield "clientCertificate", "cannot be checked on a connection that is passed through"
