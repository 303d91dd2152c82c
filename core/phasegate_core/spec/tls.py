"""How clients connect to a host."""

from collections.abc import Iterator
from typing import Annotated

from cryptography import x509

from phasegate_core.spec.fields import SecretKeyRef, Secrets, Spec, doc


def authority_problems(ref: SecretKeyRef, secrets: Secrets) -> Iterator[tuple[str, str]]:
    try:
        x509.load_pem_x509_certificates(secrets[ref.id])
    except ValueError:
        yield "caSecretRef", f"{ref.id}: holds no readable PEM certificate"


class ClientCertificate(Spec, frozen=True, kw_only=True):
    """Asks every client of the host for a certificate, and sets `client.cert` from it."""

    ca_secret_ref: Annotated[SecretKeyRef, doc("PEM authorities that may issue them.")]
    optional: Annotated[bool, doc("Admit clients that present none.")] = False

    def secret_problems(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        return authority_problems(self.ca_secret_ref, secrets)


class Tls(Spec, frozen=True, kw_only=True):
    """How clients connect. Certificates themselves come from the Ingress."""

    redirect: Annotated[
        bool | None, doc("Redirect HTTP to HTTPS. By default, for hosts in the Ingress's `tls`.")
    ] = None
    client_certificate: ClientCertificate | None = None
    passthrough: Annotated[
        bool, doc("Hand the host's TLS connections to the backend unread. No step runs on them.")
    ] = False
    allow_passthrough: Annotated[
        bool, doc("In a platform policy: lets tenants use `passthrough`.")
    ] = False

    def problems(self) -> Iterator[tuple[str, str]]:
        if self.passthrough and self.client_certificate:
            yield "clientCertificate", "cannot be checked on a connection that is passed through"
