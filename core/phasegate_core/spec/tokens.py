"""Settings of the `jwt` step."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, field

from phasegate_core.spec.access import CredentialSources
from phasegate_core.spec.fields import Duration, Name, SecretKeyRef, Secrets, Spec, doc
from phasegate_core.spec.tls import authority_problems
from phasegate_core.spec.urls import Url, check_url

Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512",
    "ES256", "ES384", "ES512", "EdDSA", "HS256", "HS384", "HS512",
]  # fmt: skip


class Issuer(Spec, frozen=True, kw_only=True):
    """One source of tokens, and its keys."""

    issuer: Annotated[
        Name | None,
        doc("The `iss` that a token must have. Given no keys, OIDC discovery finds them from it."),
    ] = None
    audiences: Annotated[list[Name], doc("A token's `aud` must include one of these.")] = []
    secret_ref: Annotated[
        SecretKeyRef | None,
        doc("PEM public keys, a certificate, or an HMAC secret of 32 bytes or more."),
    ] = None
    jwks_url: Annotated[Url | None, doc("Where the issuer publishes its keys.")] = None
    ca_secret_ref: Annotated[
        SecretKeyRef | None, doc("PEM authorities to trust for that, in place of the public ones.")
    ] = None
    algorithms: Annotated[
        list[Algorithm], doc("Narrows the accepted algorithms. By default, all that fit the key.")
    ] = []

    def problems(self) -> Iterator[tuple[str, str]]:
        if self.secret_ref:
            if self.jwks_url or self.ca_secret_ref:
                yield "secretRef", "cannot go with `jwksUrl` or `caSecretRef`"
            return
        if not (self.jwks_url or self.issuer):
            yield "", "needs `secretRef`, `jwksUrl`, or an `issuer` that offers OIDC discovery"
            return
        for name, value in (("issuer", self.issuer), ("audiences", self.audiences)):
            if not value:
                yield name, "is required with published keys, since a provider signs for others too"
        if any(name.startswith("HS") for name in self.algorithms):
            yield "algorithms", "HS algorithms need `secretRef`: a published key is no secret"
        if self.issuer and not self.jwks_url:
            try:
                check_url(self.issuer)
            except ValueError as error:
                yield "issuer", f"without `secretRef` or `jwksUrl`, it {error}"

    def secret_problems(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        if self.ca_secret_ref:
            yield from authority_problems(self.ca_secret_ref, secrets)
        if self.secret_ref:
            from phasegate_core.token_keys import load_token_keys  # cryptography loads slowly

            try:
                load_token_keys(secrets[self.secret_ref.id], self.algorithms)
            except ValueError as error:
                yield "secretRef", f"{self.secret_ref.id}: {error}"


class Jwt(Issuer, frozen=True, kw_only=True):
    """Requires a valid, unexpired token, and sets `claims` from it."""

    guard: ClassVar[bool] = True

    issuers: Annotated[
        list[Issuer], Meta(max_length=32), doc("Several issuers, in place of the fields of one.")
    ] = []
    sources: Annotated[
        CredentialSources, doc("Where to look, in order. By default, `Authorization: Bearer`.")
    ] = field(name="from", default_factory=list)
    leeway: Annotated[Duration | None, doc("Clock difference to allow in `exp` and `nbf`.")] = None
    invalid_status: Annotated[
        int, Meta(ge=400, le=599), doc("The status for a token that is present but not valid.")
    ] = 401

    def problems(self) -> Iterator[tuple[str, str]]:
        if not self.issuers:
            yield from Issuer.problems(self)
            return
        for name, attribute in zip(
            Issuer.__struct_encode_fields__, Issuer.__struct_fields__, strict=True
        ):
            if getattr(self, attribute):
                yield name, "belongs in each entry of `issuers`"
