"""The rendered configuration: the only contract between the operator and the proxy.

Its tables refer to each other by key, so that a change to one Service or policy is one entry
however many hosts use it. Fields unknown to a reader are ignored; a step that it cannot read
closes the locations that use it.
"""

from typing import Any, Literal

from msgspec import Struct

from phasegate_core.spec.fields import Phase


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    pass


class Step(Entry, frozen=True, kw_only=True):
    phase: Phase
    id: str
    """Unique in the snapshot. It names the step's counters, so it survives reordering and edits."""
    spec: dict[str, Any]
    """The step as a policy spells it; read with `STEP_TYPES[phase]`."""


class Policy(Entry, frozen=True, kw_only=True):
    """The steps of one valid GatewayPolicy. Its key is `NAMESPACE/NAME`."""

    namespace: str
    platform: bool = False
    when: str | None = None
    steps: tuple[Step, ...] = ()
    secrets: dict[str, bytes] = {}
    """The values that its steps refer to, by `SecretKeyRef.id`."""
    scripts: tuple[str, ...] = ()
    """The names of the scripts that its steps run."""


class Redirection(Entry, frozen=True, kw_only=True):
    to: str
    """A template."""
    status: int = 308


class Location(Entry, frozen=True, kw_only=True):
    path: str
    """Decoded and normalised, like the request paths that it is compared with."""
    match: Literal["exact", "prefix", "start", "regex"] = "prefix"
    """A prefix matches whole segments, and a trailing slash makes no difference. A start is any
    leading text. The `path` of a regex is as written; see `patterns.location_pattern`.

    Exact comes first, then each regex from the longest down, then the longest prefix or start.
    """
    source: str = ""
    """`NAMESPACE/NAME` of the object that it came from."""
    backend: str | None = None
    """A `backend_key`. With None the answer is 404; with a key not in the table, 503."""
    policies: tuple[str, ...] = ()
    """Policy keys in running order. A key that is not in the table closes the location."""
    content: tuple[str, ...] = ()
    """Those of `policies` that have a content step, from the widest target to the narrowest."""
    https_redirect: bool = False
    https_redirection: Redirection | None = None
    """In place of 308 to the same host and target."""
    redirect: Redirection | None = None
    """The answer to every request, in place of any step before the response phase."""
    acme_challenge: bool = False
    """An HTTP-01 solver's location, which the host's client certificate check leaves open."""
    closed: str | None = None
    """Why the location answers 503."""


class ClientAuthority(Entry, frozen=True, kw_only=True):
    certificates: bytes
    """PEM, with any revocation lists."""
    optional: bool = False
    verify_depth: int | None = None
    deny_status: int | None = None
    deny_location: str | None = None


class Handshake(Entry, frozen=True, kw_only=True):
    """What a TLS handshake may agree on. An empty field leaves the default."""

    versions: tuple[str, ...] = ()
    ciphers: str | None = None
    prefer_server_ciphers: bool = True


class Host(Entry, frozen=True, kw_only=True):
    """Its key is a lower-case name, `*.example.com`, `ANY_HOST` or `UNMATCHED`.

    A request tries its own name, the wildcard one label up, then `ANY_HOST`: first their
    locations, then their fallbacks. After the first host that exists, it tries only those with
    the same owner or none.
    """

    owner: str = ""
    """The namespace that owns the host. Empty for the platform."""
    locations: tuple[Location, ...] = ()
    fallback: Location | None = None
    certificate: str | None = None
    """A key of the certificate table. That of `ANY_HOST` is the default certificate."""
    client_authority: ClientAuthority | None = None
    handshake: Handshake | None = None
    passthrough: str | None = None
    """The `backend_key` that receives this host's TLS connections unread."""
    grants: dict[str, str] = {}
    """The namespace that holds each shared prefix. A start or regex stays within its own."""
    self_contained: bool = False
    """A path that it lacks is not tried on a wider host."""


ANY_HOST = "*"
UNMATCHED = ""
"""Its fallback takes what nothing else matched, so that platform policies still run."""


class Backend(Entry, frozen=True, kw_only=True):
    """One port of a Service."""

    endpoints: tuple[tuple[str, int], ...] = ()
    """Hosts and ports to use now. A host is an IP address, or a name for the proxy to resolve."""
    http2: bool = False
    tls: bool = False
    server_name: str = ""
    """The name to verify if TLS is spoken."""
    restricted: bool = False
    """A tenant chose the names, so they may not resolve to loopback, link-local or Phasegate."""


def backend_key(namespace: str, service: str, port: int | str) -> str:
    return f"{namespace}/{service}:{port}"


def service_of(key: str) -> tuple[str, str]:
    """The Service's name and port in a `backend_key`, which may have a `/variant` at its end."""
    name, _, port = key.partition("/")[2].partition(":")
    return name, port.partition("/")[0]


class Certificate(Entry, frozen=True, kw_only=True):
    chain: bytes
    """PEM, with the certificate that matches `key` first."""
    key: bytes


class ScriptRevision(Entry, frozen=True, kw_only=True):
    origin: str
    """The name of its ConfigMap."""
    modules: dict[str, str]
    """The digests of the script and its helpers, by name. Each covers what that module imports."""
    hooks: dict[str, tuple[str, ...]]
    """Each hook that it defines, with the request headers that the hook sets."""


class Script(Entry, frozen=True, kw_only=True):
    """Its key is its name."""

    namespace: str
    revisions: tuple[ScriptRevision, ...]
    """Newest first. A worker runs the first that it can load."""
    sources: dict[str, str]
    """By digest."""
    vital_hooks: tuple[str, ...] = ()
    """Those that platform policies cannot do without. A revision that lacks one does not load."""


class Switch(Entry, frozen=True, kw_only=True):
    value: bool | int | float | str
    expires: float | None = None
    """In seconds since the epoch."""


class Update(Entry, frozen=True, kw_only=True):
    """A whole snapshot if `full`, else the entries that changed. None removes an entry."""

    version: int = 0
    full: bool = False
    hosts: dict[str, Host | None] = {}
    policies: dict[str, Policy | None] = {}
    backends: dict[str, Backend | None] = {}
    certificates: dict[str, Certificate | None] = {}
    scripts: dict[str, Script | None] = {}
    switches: dict[str, dict[str, Switch] | None] = {}
    """By dictionary, then by key."""
    own_addresses: tuple[str, ...] | None = None
    """Addresses of Phasegate's own Services and pods. None if they are unchanged."""

    def is_empty(self) -> bool:
        return self == Update(version=self.version)


class Snapshot:
    """The sum of the updates applied so far."""

    def __init__(self) -> None:
        self.version = 0
        self.hosts: dict[str, Host] = {}
        self.policies: dict[str, Policy] = {}
        self.backends: dict[str, Backend] = {}
        self.certificates: dict[str, Certificate] = {}
        self.scripts: dict[str, Script] = {}
        self.switches: dict[str, dict[str, Switch]] = {}
        self.own_addresses: tuple[str, ...] = ()

    def apply(self, update: Update) -> Update:
        """Apply `update`, and return a delta holding only what it really changed."""
        self.version = update.version
        own_addresses = None
        if update.own_addresses not in (None, self.own_addresses):
            own_addresses = self.own_addresses = update.own_addresses or ()
        return Update(
            version=update.version,
            hosts=_merge(self.hosts, update.hosts, update.full),
            policies=_merge(self.policies, update.policies, update.full),
            backends=_merge(self.backends, update.backends, update.full),
            certificates=_merge(self.certificates, update.certificates, update.full),
            scripts=_merge(self.scripts, update.scripts, update.full),
            switches=_merge(self.switches, update.switches, update.full),
            own_addresses=own_addresses,
        )

    def whole(self) -> Update:
        return Update(
            version=self.version,
            full=True,
            hosts=dict(self.hosts),
            policies=dict(self.policies),
            backends=dict(self.backends),
            certificates=dict(self.certificates),
            scripts=dict(self.scripts),
            switches=dict(self.switches),
            own_addresses=self.own_addresses,
        )


def _merge(table: dict[str, Any], entries: dict[str, Any], full: bool) -> dict[str, Any]:
    changes = {key: entry for key, entry in entries.items() if table.get(key) != entry}
    if full:
        changes |= dict.fromkeys(table.keys() - entries.keys())
    for key, entry in changes.items():
        if entry is None:
            del table[key]
        else:
            table[key] = entry
    return changes
