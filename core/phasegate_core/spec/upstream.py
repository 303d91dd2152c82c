"""Settings of `content.proxy`. A field left out falls to a wider policy, then to its default."""

from collections.abc import Iterator
from math import inf
from typing import Annotated, Literal

from msgspec import Meta, field

from phasegate_core.spec.fields import (
    Condition,
    Duration,
    Expression,
    HeaderValue,
    Name,
    SecretKeyRef,
    Secrets,
    ServiceRef,
    Size,
    Spec,
    Token,
    checked,
    doc,
    size_in_bytes,
)
from phasegate_core.spec.tls import Ciphers, KeyPairRef, VerifyDepth, Versions, authority_problems
from phasegate_core.spec.urls import OWN_HOST, UrlTemplate

Percent = Annotated[float, Meta(ge=0, le=100)]
BodyLimit = Annotated[int | str, checked(lambda text, _: body_limit(text))]
Count = Annotated[int, Meta(ge=1)]


def body_limit(size: int | str) -> float:
    return inf if size == "unlimited" else size_in_bytes(size)


class Timeouts(Spec, frozen=True, kw_only=True):
    """How long to wait for the backend. Past a timeout the client gets 504."""

    connect: Annotated[Duration | None, doc("For a new connection. Default 5s.")] = None
    read: Annotated[
        Duration | None, doc("Longest silence while waiting for the response head. Default 60s.")
    ] = None
    idle: Annotated[
        Duration | None,
        doc("Longest silence in a response body, gRPC call or WebSocket. Default 1h."),
    ] = None
    send: Annotated[
        Duration | None, doc("How long the backend may take none of the body. By default `read`.")
    ] = None
    total: Annotated[Duration | None, doc("For the whole exchange. No limit by default.")] = None


class Retries(Spec, frozen=True, kw_only=True):
    """Tries another endpoint, unless the request may already have had an effect."""

    attempts: Annotated[int, Meta(ge=1, le=10), doc("Attempts in all, the first included.")] = 3
    statuses: Annotated[
        list[Annotated[int, Meta(ge=400, le=599)]],
        doc("Statuses after which a GET, HEAD or OPTIONS request is tried again."),
    ] = []
    on_timeout: Annotated[bool, doc("Try such a request again after `timeouts.read` too.")] = False
    within: Annotated[
        Duration | None, doc("No attempt starts later than this after the request arrived.")
    ] = None


class Balancing(Spec, frozen=True, kw_only=True):
    """How an endpoint is chosen."""

    method: Annotated[
        Literal["roundRobin", "leastRequest", "ewma", "consistentHash"],
        doc("The method. `ewma` prefers endpoints that have lately answered fast."),
    ] = "roundRobin"
    key: Annotated[Expression | None, doc("What `consistentHash` hashes. Default client.ip.")] = (
        None
    )
    subset_size: Annotated[
        int, Meta(ge=1, le=64), doc("How many endpoints share the requests of one key.")
    ] = 1

    def problems(self) -> Iterator[tuple[str, str]]:
        for name, is_set in (("key", self.key is not None), ("subsetSize", self.subset_size > 1)):
            if is_set and self.method != "consistentHash":
                yield name, "has no effect without `method: consistentHash`"


class Affinity(Spec, frozen=True, kw_only=True):
    """Keeps a client on one endpoint with a cookie, for as long as that endpoint is healthy.

    It also keeps a client on the Service that a weighted `split` gave it.
    """

    cookie: Annotated[Token, doc("The cookie's name.")] = "phasegate-affinity"
    path: Annotated[str, Meta(pattern=r"^/[!-:<-~]*$"), doc("The cookie's path.")] = "/"
    ttl: Annotated[Duration | None, doc("The cookie's life. By default the browser's.")] = None
    expires: Annotated[Duration | None, doc("The same, as a date for very old clients.")] = None
    domain: Annotated[
        Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,254}$")] | None,
        doc("The cookie's domain. By default only the request's host."),
    ] = None
    same_site: Annotated[
        Literal["Strict", "Lax", "None", "Unset"], doc("Its SameSite attribute.")
    ] = "Lax"
    secure: Annotated[bool, doc("Mark it Secure on plain HTTP too. On HTTPS it always is.")] = False
    rebalance: Annotated[bool, doc("New endpoints take their share of existing clients.")] = False
    failover: Annotated[
        bool, doc("If false, a request is not retried away from its cookie's endpoint.")
    ] = True


class Ejection(Spec, frozen=True, kw_only=True):
    """Avoids a failing endpoint for a while, as long as another one is healthy."""

    failures: Annotated[Count, doc("Connection failures and timeouts in a row.")] = 3
    duration: Annotated[Duration, doc("How long the endpoint is avoided.")] = "10s"
    server_errors: Annotated[bool, doc("Count 5xx responses as failures too.")] = False


class CircuitBreaker(Spec, frozen=True, kw_only=True):
    """Answers 503 at once while the whole backend fails or is saturated. It is per worker."""

    failures: Annotated[Count, doc("Failures and 5xx responses in a row that open it.")] = 5
    open_for: Annotated[Duration, doc("The wait before one trial request is let through.")] = "10s"
    max_requests: Annotated[Count | None, doc("Requests in flight to the backend.")] = None


class Split(Spec, frozen=True, kw_only=True):
    """Sends a share of requests to another Service. The rest go to the Ingress backend."""

    service: Annotated[ServiceRef, doc("Where they go.")]
    weight: Annotated[
        Percent | None, doc("The percentage of requests; with `when`, of those that match.")
    ] = None
    when: Annotated[Condition | None, doc("Which requests. These entries are tried first.")] = None
    sticky: Annotated[bool, doc("Whether `affinity` keeps a client on this Service.")] = True

    def problems(self) -> Iterator[tuple[str, str]]:
        if self.weight is None and self.when is None:
            yield "", "needs `weight`, `when` or both"


class Mirror(Spec, frozen=True, kw_only=True):
    """Sends a copy of requests to another Service or a URL, and ignores the answers."""

    service: Annotated[ServiceRef | None, doc("Where the copies go.")] = None
    url: Annotated[
        UrlTemplate | None, doc("In place of `service`. `{{ request.target }}` keeps the path.")
    ] = None
    host: Annotated[
        HeaderValue | None, doc("The copy's Host. By default the client's, or that of `url`.")
    ] = None
    body: Annotated[bool, doc("Copy the body too.")] = True
    percent: Annotated[Percent, doc("The percentage of requests to copy.")] = 100

    def problems(self) -> Iterator[tuple[str, str]]:
        if (self.service is None) == (self.url is None):
            yield "", "needs exactly one of `service` and `url`"
        if self.url and OWN_HOST.match(self.url.strip()):
            yield "url", "its host must be written out"


class ErrorPages(Spec, frozen=True, kw_only=True):
    """Replaces errors with a Service's answer to `GET /`, whose status the client then gets.

    The Service is told the status in X-Code. A platform policy's refusals are never replaced.
    """

    service: Annotated[ServiceRef, doc("What serves the pages.")]
    statuses: Annotated[
        list[Annotated[int, Meta(ge=300, le=599)]], Meta(min_length=1), doc("Those to replace.")
    ]
    from_backend: Annotated[bool, doc("Replace the backend's too, not only the proxy's.")] = True


class Bandwidth(Spec, frozen=True, kw_only=True):
    """Slows each response down."""

    rate: Annotated[Size, doc("Bytes a second, as in 500Ki.")]
    after: Annotated[Size, doc("How much of the body is sent at full speed first.")] = 0

    def problems(self) -> Iterator[tuple[str, str]]:
        if not size_in_bytes(self.rate):
            yield "rate", "must be more than 0"


class BackendTls(Spec, frozen=True, kw_only=True):
    """Speaks TLS to the backend and verifies its certificate."""

    ca_secret_ref: Annotated[
        SecretKeyRef | None, doc("PEM authorities to trust. By default the system's.")
    ] = None
    server_name: Annotated[
        Name | None,
        doc(
            "The name to ask for and verify. By default SERVICE.NAMESPACE.svc or the ExternalName."
        ),
    ] = None
    insecure_skip_verify: Annotated[bool, doc("Accept any certificate.")] = False
    client_secret_ref: Annotated[
        KeyPairRef | None, doc("The certificate to present if the backend asks for one.")
    ] = None
    send_server_name: Annotated[bool, doc("Name the server in the handshake (SNI).")] = True
    verify_depth: VerifyDepth = None
    versions: Versions = []
    ciphers: Ciphers = None

    def problems(self) -> Iterator[tuple[str, str]]:
        if not (self.send_server_name or self.insecure_skip_verify):
            yield "sendServerName", "can be false only with `insecureSkipVerify`"

    def secret_problems(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        if self.ca_secret_ref:
            yield from authority_problems(self.ca_secret_ref, secrets)


class Replacement(Spec, frozen=True, kw_only=True):
    """Text in the backend's answer, and what the client gets instead."""

    old: Annotated[
        str, Meta(pattern=r"^[!-~]+$", max_length=2048), doc("What the backend wrote.")
    ] = field(name="from")
    to: Annotated[HeaderValue, doc("What replaces it. May hold `{{ expression }}`.")]


Replacements = Annotated[list[Replacement], Meta(max_length=32)]


class Proxy(Spec, frozen=True, kw_only=True):
    """How requests are relayed to the backend."""

    protocol: Annotated[
        Literal["http1", "http1.0", "http2"] | None,
        doc("Overrides the Service port's appProtocol. Upgrades and chunked bodies need 1.1."),
    ] = None
    connection: Annotated[
        Literal["keep-alive", "close"] | None, doc("A Connection header to send over HTTP/1.")
    ] = None
    tls: BackendTls | None = None
    timeouts: Timeouts | None = None
    retries: Retries | None = None
    balancing: Balancing | None = None
    affinity: Affinity | None = None
    ejection: Ejection | None = None
    circuit_breaker: CircuitBreaker | None = None
    split: Annotated[list[Split] | None, doc("Other Services that take a share.")] = None
    mirror: Mirror | None = None
    fallback: Annotated[
        ServiceRef | None, doc("Takes the requests while the backend has no endpoints.")
    ] = None
    error_pages: ErrorPages | None = None
    bandwidth: Bandwidth | None = None
    rewrite_location: Annotated[
        Replacements | None, doc("Replaces the start of a Location or Refresh URL.")
    ] = None
    rewrite_cookie_domain: Annotated[
        Replacements | None, doc("Replaces the Domain of a cookie that the backend sets.")
    ] = None
    rewrite_cookie_path: Annotated[
        Replacements | None, doc("Replaces the start of such a cookie's Path.")
    ] = None
    max_body_size: Annotated[
        BodyLimit | None,
        doc("Larger request bodies get 413, as in 10Mi. By default `unlimited`."),
    ] = None

    def problems(self) -> Iterator[tuple[str, str]]:
        total = sum(entry.weight or 0 for entry in self.split or () if entry.when is None)
        if round(total, 9) > 100:
            yield "split", f"weights are percentages, but these add up to {total:g}"
