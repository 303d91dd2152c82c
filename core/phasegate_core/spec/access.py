"""Settings of the guards that judge a request by a list or by a Secret."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, field

from phasegate_core.credentials import read_api_keys, read_signing_keys, read_users
from phasegate_core.lists import read_words
from phasegate_core.networks import pack_lists, read_network
from phasegate_core.spec.fields import (
    Duration,
    Expression,
    HeaderName,
    Secrets,
    Size,
    Spec,
    Token,
    checked,
    doc,
    size_in_bytes,
)
from phasegate_core.spec.refs import ConfigMapRef, ConfigMapRefs, SecretRef, each

MAX_SIGNED_BODY = 16 * 2**20

Network = Annotated[str, checked(lambda text, _: read_network(text))]


class NetworksRef(ConfigMapRef, frozen=True, kw_only=True):
    """A ConfigMap in the policy's namespace, with addresses and networks. `#` starts a comment."""

    @property
    def id(self) -> str:
        return f"networks:{self.name}:{self.key or '*'}"

    def pick(self, data: Mapping[str, bytes]) -> Secrets:
        """Read here, once, since a worker would serve nothing while it read a long list."""
        keys = [self.key] if self.key else sorted(data)
        return {self.id: pack_lists(tuple((key, data[key]) for key in keys))}


NetworksRefs = NetworksRef | list[NetworksRef]


class Ip(Spec, frozen=True, kw_only=True):
    """Refuses with 403 a client that is denied or, if there is an allow list, not on it."""

    guard: ClassVar[bool] = True

    allow: Annotated[list[Network] | None, doc("The only addresses and networks admitted.")] = None
    deny: Annotated[list[Network], doc("Addresses and networks refused, even if allowed.")] = []
    allow_from: Annotated[NetworksRefs, doc("ConfigMaps that add to `allow`.")] = []
    deny_from: Annotated[NetworksRefs, doc("ConfigMaps that add to `deny`.")] = []

    def problems(self) -> Iterator[tuple[str, str]]:
        if self.allow == [] and not self.allow_from:
            yield "allow", "is empty, which would admit nobody; list networks or leave it out"
        elif not (self.allow or self.deny or self.allow_from or self.deny_from):
            yield "", "needs one of `allow`, `deny`, `allowFrom` and `denyFrom`"


class Denylist(Spec, frozen=True, kw_only=True):
    """Refuses with 403 a request whose key is on a list."""

    guard: ClassVar[bool] = True

    key: Annotated[Expression, doc("The value to look up. If it is a list, each of its members.")]
    config_map_ref: Annotated[ConfigMapRefs, doc("ConfigMaps with the refused values.")] = []
    values: Annotated[list[str], doc("More refused values.")] = []
    if_missing: Annotated[
        Literal["deny", "allow"], doc("What happens to a request for which `key` has no value.")
    ] = "deny"

    def problems(self) -> Iterator[tuple[str, str]]:
        if not (self.config_map_ref or self.values):
            yield "", "needs `configMapRef` or `values`"

    def secret_problems(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        for ref in each(self.config_map_ref):
            yield from ref.unreadable("configMapRef", secrets, read_words)


class CredentialSource(Spec, frozen=True, kw_only=True):
    """Where a request carries a token or key."""

    header: Annotated[HeaderName | None, doc("A header's name.")] = None
    scheme: Annotated[
        Token | None, doc("The word before it in the header. For Authorization, Bearer by default.")
    ] = None
    cookie: Annotated[Token | None, doc("A cookie's name.")] = None
    query: Annotated[Token | None, doc("A query argument's name.")] = None

    def problems(self) -> Iterator[tuple[str, str]]:
        if [self.header, self.cookie, self.query].count(None) != 2:
            yield "", "needs exactly one of `header`, `cookie` and `query`"
        elif self.scheme and not self.header:
            yield "scheme", "goes only with `header`"


CredentialSources = Annotated[list[CredentialSource], Meta(max_length=8)]
Forward = Annotated[bool, doc("Pass the credential on to the backend, rather than remove it.")]


class ApiKey(Spec, frozen=True, kw_only=True):
    """Requires a known API key, and sets `claims` from its entry."""

    guard: ClassVar[bool] = True

    secret_ref: Annotated[
        SecretRef,
        doc('Each entry is a caller: its key, `sha256:HEX`, or JSON such as {"key":…, "plan":…}.'),
    ]
    sources: Annotated[
        CredentialSources, doc("Where to look, in order. By default, the X-API-Key header.")
    ] = field(name="from", default_factory=list)
    forward: Forward = False

    def secret_problems(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        return self.secret_ref.unreadable("secretRef", secrets, read_api_keys)


class BasicAuth(Spec, frozen=True, kw_only=True):
    """Requires a known user name and password, and sets `claims` from the user's entry."""

    guard: ClassVar[bool] = True

    secret_ref: Annotated[
        SecretRef,
        doc('With `key`, an htpasswd file. Else each entry is a user: a hash, or {"hash":…, …}.'),
    ]
    realm: Annotated[
        str, Meta(max_length=253), doc("The name that browsers keep the password under.")
    ] = "Restricted"
    forward: Forward = False

    def secret_problems(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        read = partial(read_users, htpasswd=bool(self.secret_ref.key))
        return self.secret_ref.unreadable("secretRef", secrets, read)


class Signature(Spec, frozen=True, kw_only=True):
    """Requires an HMAC of the method, target and timestamp, each with a line feed, and the body."""

    guard: ClassVar[bool] = True

    secret_ref: Annotated[
        SecretRef,
        doc("With `key`, one shared key. Else each entry is a caller, named by `keyIdHeader`."),
    ]
    algorithm: Annotated[Literal["sha256", "sha384", "sha512"], doc("The HMAC's hash.")] = "sha256"
    header: Annotated[HeaderName, doc("Holds the HMAC, in hex or base64.")] = "X-Signature"
    timestamp_header: Annotated[HeaderName, doc("Holds the time in Unix seconds.")] = "X-Timestamp"
    key_id_header: Annotated[HeaderName, doc("Names the caller's entry.")] = "X-Key-Id"
    max_age: Annotated[Duration, doc("How far the timestamp may be from now, either way.")] = "5m"
    body: Annotated[bool, doc("Whether the body is signed.")] = True
    max_body_size: Annotated[Size, doc("A larger signed body gets 413. At most 16Mi.")] = "1Mi"

    def problems(self) -> Iterator[tuple[str, str]]:
        if size_in_bytes(self.max_body_size) > MAX_SIGNED_BODY:
            yield "maxBodySize", "may be at most 16Mi, as the body waits in memory"

    def secret_problems(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        return self.secret_ref.unreadable("secretRef", secrets, read_signing_keys)
