"""Settings of the `externalAuth` step."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from phasegate_core.spec.fields import (
    Duration,
    Expression,
    HeaderName,
    HeaderValue,
    Name,
    SecretKeyRef,
    Secrets,
    Spec,
    Token,
    doc,
)
from phasegate_core.spec.tls import authority_problems
from phasegate_core.spec.urls import UrlTemplate


class SignIn(Spec, frozen=True, kw_only=True):
    """Turns the service's 401 into a redirect to a sign-in page."""

    url: Annotated[HeaderValue, doc("The page, as a template.")]
    param: Annotated[
        Token, doc("The query argument that gets the request's URL, unless `url` has it.")
    ] = "rd"


class Lifetime(Spec, frozen=True, kw_only=True):
    """How long answers with certain statuses are kept."""

    statuses: Annotated[
        list[Annotated[int, Meta(ge=200, le=499)]], Meta(min_length=1), doc("The statuses.")
    ]
    ttl: Annotated[Duration, doc("How long.")]


class AuthCache(Spec, frozen=True, kw_only=True):
    """Keeps the service's answers in each worker. One that sets a cookie is never kept."""

    key: Annotated[
        Expression,
        doc("All that identifies the caller. Without a value, or an empty one, nothing is kept."),
    ]
    ttl: Annotated[Duration, doc("How long an approval is kept.")] = "1m"
    lifetimes: Annotated[list[Lifetime], doc("In place of `ttl`: a time for each status.")] = []
    scope: Annotated[
        Literal["request", "location"],
        doc("Whether an answer holds for one method and target, or for the whole location."),
    ] = "request"


class ExternalAuth(Spec, frozen=True, kw_only=True):
    """Asks a service, with the request's headers and no body. 2xx admits; 401 and 403 refuse."""

    guard: ClassVar[bool] = True

    url: Annotated[UrlTemplate, doc("The service, as a template.")]
    method: Annotated[Token, doc("The method of the call.")] = "GET"
    headers: Annotated[
        dict[HeaderName, HeaderValue], doc("Headers to set on the call, as templates.")
    ] = {}
    copy_headers: Annotated[
        list[HeaderName],
        doc("Headers of an approval that go to the backend. A client's own copies are removed."),
    ] = []
    claims: Annotated[
        dict[Name, HeaderName],
        doc("Claims, and the header of an approval that holds each. By default oauth2-proxy's."),
    ] = {}
    sign_in: SignIn | None = None
    pass_redirects: Annotated[bool, doc("Hand the service's redirects to the client.")] = False
    always_set_cookie: Annotated[
        bool, doc("If false, an approval's cookies are left off a response of 400 or above.")
    ] = True
    cache: AuthCache | None = None
    timeout: Annotated[Duration, doc("For the whole call.")] = "5s"
    error_status: Annotated[
        int, Meta(ge=400, le=599), doc("The status when the service fails or answers otherwise.")
    ] = 503
    ca_secret_ref: Annotated[
        SecretKeyRef | None, doc("PEM authorities to trust, in place of the public ones.")
    ] = None

    def problems(self) -> Iterator[tuple[str, str]]:
        if any(name.lower() == "host" for name in self.copy_headers):
            yield "copyHeaders", "cannot include Host"

    def secret_problems(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        if self.ca_secret_ref:
            yield from authority_problems(self.ca_secret_ref, secrets)
