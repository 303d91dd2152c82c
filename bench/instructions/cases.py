"""What is counted: manifests beside Ingress `app` and Service `web`, and requests sent in turn."""

import base64
import hmac
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address
from itertools import count, islice

import bcrypt

from bench.workloads import BROWSER_HEADERS, HEADERS, TARGET, identities
from e2e.harness import manifests
from e2e.harness.wire import head
from phasegate_core.spec.fields import PHASES
from phasegate_proxy.outbound import Answer, Offline, Outbound

_KEY = b"0123456789abcdef0123456789abcdef"
_UNUSED_NUMBERS = count(10_000)  # cases share the memos


def request(*more: str, target: str = TARGET, user: int = 0, headers=HEADERS) -> bytes:
    """The request of the plain workload, with more header lines."""
    lines = [f"{name}: {value}" for name, value in headers.items()]
    token = f"Authorization: Bearer {identities(100).tokens[user]}"
    return head(f"GET {target} HTTP/1.1", f"Host: {manifests.HOST}", *lines, token, *more)


def answer(*more: str) -> bytes:
    """The backend's answer in the plain workload, with more header lines."""
    lines = ("Server: nginx/1.22.1", "Date: Mon, 04 Jan 2027 12:00:00 GMT")
    framing = ("Content-Type: text/plain", "Content-Length: 1024", "Connection: keep-alive")
    return head("HTTP/1.1 200 OK", *lines, *framing, *more) + b"x" * 1024


@dataclass(frozen=True)
class Case:
    objects: manifests.Manifests = ()
    requests: Sequence[bytes] = field(default_factory=lambda: [request()])
    status: int = 200
    answers: Sequence[bytes] = field(default_factory=lambda: [answer()])
    trusted: bool = False
    """Whether the client is a trusted proxy."""
    outbound: Outbound = field(default_factory=Offline)
    records: bool = True
    """Whether requests reach the metrics and the access log."""
    warm_up: int = 2560
    """How many requests come before those that are counted."""


def _policy(**spec) -> Callable[[], Case]:
    return lambda: Case(manifests.policy(**spec))


def _gateway(allowance: int, status: int) -> Case:
    policy = manifests.policy(
        rewrite=[_REWRITE],
        access=[_JWT, {"rateLimit": {"requests": allowance, "per": "1h", "key": "claims.sub"}}],
    )
    return Case([_keys(), policy], [request(user=user) for user in range(100)], status)


def _varied(*objects: manifests.Manifests) -> Case:
    numbers = list(islice(_UNUSED_NUMBERS, 10_000))
    return Case(
        objects,
        [request(f"X-Trace: {n}", target=f"/v1/items/{n}?x=1") for n in numbers],
        answers=[answer(f'ETag: "{n}"') for n in numbers],
    )


def _hosts() -> Case:
    hosts = [f"site{number}.example.com" for number in range(10_000)]
    requests = [request().replace(manifests.HOST.encode(), host.encode()) for host in hosts]
    return Case([manifests.ingress(host, host) for host in hosts], requests, warm_up=30_000)


def _paths() -> Case:
    prefixes = [f"/service{number}" for number in range(1000)]
    requests = [request(target=TARGET.replace("/v1", prefix)) for prefix in prefixes]
    return Case(manifests.ingress(paths=dict.fromkeys(prefixes, "web")), requests)


def _script(phase: str, body: str = "pass", kind: str = "def") -> Callable[[], Case]:
    step = {"script": {"name": "hook"}}
    policy = manifests.policy(**{phase: step if phase == "content" else [step]})
    return lambda: Case([manifests.scripts(hook=f"{kind} {phase}(ctx): {body}"), policy])


def _keys() -> manifests.Manifest:
    return manifests.secret("keys", {"public.pem": identities(100).public_pem})


def _new_tokens() -> Case:
    """More tokens than a run has requests."""
    users = identities(4000)
    first = identities(100).tokens[0].encode()
    requests = [request().replace(first, token.encode()) for token in users.tokens]
    keys = manifests.secret("keys", {"public.pem": users.public_pem})
    return Case([keys, manifests.policy(access=[_JWT])], requests)


def _guarded(step: dict, *headers: str, credential: bytes = _KEY) -> Case:
    callers = manifests.secret("callers", {"alice": credential})
    return Case([callers, manifests.policy(access=[step])], [request(*headers)])


def _many_networks() -> Case:
    networks = "\n".join(f"{IPv4Address(0x0B000000 + 512 * n)}/24" for n in range(100_000))
    listed = manifests.secret("denied", {}) | {"kind": "ConfigMap", "data": {"list": networks}}
    return Case([listed, manifests.policy(access=[{"ip": {"denyFrom": {"name": "denied"}}}])])


def _basic_auth() -> Case:
    case = _guarded({"basicAuth": _CALLERS}, credential=bcrypt.hashpw(_KEY, bcrypt.gensalt(4)))
    bearer = f"Bearer {identities(100).tokens[0]}".encode()
    basic = b"Basic " + base64.b64encode(b"alice:" + _KEY)
    return replace(case, requests=[request().replace(bearer, basic)])


def _signature() -> Case:
    now = int(time.time())
    digest = hmac.digest(_KEY, f"GET\n{TARGET}\n{now}\n".encode(), "sha256").hex()
    step = {"signature": {"secretRef": {"name": "callers", "key": "alice"}, "maxAge": "1d"}}
    return _guarded(step, f"X-Signature: {digest}", f"X-Timestamp: {now}")


class _Approving(Offline):
    """Fills the cache before the count starts."""

    async def fetch(self, method: str, url: str, **_: object) -> Answer:
        return Answer(202, b"\r\nX-Auth-Request-User: alice")


_ORIGIN = "https://ui.example.com"
_OFFICE = {"ip": {"allow": ["198.51.100.0/24"]}}
_ELSEWHERE = {"ip": {"allow": ["10.0.0.0/8"]}}
_CALLERS = {"secretRef": {"name": "callers"}}
_API_KEY = f"X-API-Key: {_KEY.decode()}"
_EXTERNAL_AUTH = {
    "url": "http://auth.example.com/oauth2/auth",
    "copyHeaders": ["X-Auth-Request-User"],
    "cache": {"key": "request.cookies.session", "ttl": "1d"},
}
_BALANCER_HEADERS = ("X-Forwarded-For: 203.0.113.9", "X-Forwarded-Proto: https")
_REWRITE = {"path": {"prefix": "/v1/", "to": "/v2/"}}
_JWT = {"jwt": {"secretRef": {"name": "keys", "key": "public.pem"}}}

CASES: dict[str, Callable[[], Case]] = {
    "plain": Case,
    "varied": _varied,
    "varied-path": lambda: _varied(manifests.policy(rewrite=[_REWRITE])),
    "varied-jwt": lambda: _varied(_keys(), manifests.policy(access=[_JWT])),
    "hosts": _hosts,
    "paths": _paths,
    "behind-balancer": lambda: Case(requests=[request(*_BALANCER_HEADERS)], trusted=True),
    "unrecorded": lambda: Case(records=False),
    "browser": lambda: Case(requests=[request(headers=BROWSER_HEADERS)]),
    "gateway": lambda: _gateway(100_000_000, 200),
    "flood": lambda: _gateway(1, 429),
    "path-prefix": _policy(rewrite=[_REWRITE]),
    "path-regex": _policy(rewrite=[{"path": {"regex": r"^/v1/items/(\d+)", "to": "/items/$1"}}]),
    "query": _policy(rewrite=[{"query": {"alias": {"x": "y"}}}]),
    "headers": _policy(rewrite=[{"headers": {"set": {"X-Client": "{{ client.ip }}"}}}]),
    "response-headers": _policy(response=[{"headers": {"set": {"X-Frame-Options": "DENY"}}}]),
    "require": _policy(access=[{"require": "request.method == 'GET' && !request.under('/admin')"}]),
    **{f"script-{phase}": _script(phase) for phase in PHASES},
    "script-async": _script("response", kind="async def"),
    "script-await": _script("access", "await ctx.sleep(0)", "async def"),
    "script-header": _script("access", "ctx.request.headers['x-client'] = ctx.client.ip"),
    "script-incr": _script("log", "ctx.shared('stats').incr('total')"),
    "jwt": lambda: Case([_keys(), manifests.policy(access=[_JWT])]),
    "jwt-new": _new_tokens,
    "ip": _policy(access=[_OFFICE]),
    "ip-100000": _many_networks,
    "denylist": _policy(access=[{"denylist": {"key": "client.ip", "values": ["192.0.2.9"]}}]),
    "api-key": lambda: _guarded({"apiKey": _CALLERS}, _API_KEY),
    "basic-auth": _basic_auth,
    "signature": _signature,
    "external-auth-cached": lambda: replace(
        _guarded({"externalAuth": _EXTERNAL_AUTH}, "Cookie: session=1"), outbound=_Approving()
    ),
    "cors": lambda: _guarded({"cors": {"allowOrigins": [_ORIGIN]}}, f"Origin: {_ORIGIN}"),
    "any-of": lambda: _guarded({"anyOf": [_ELSEWHERE, {"apiKey": _CALLERS}]}, _API_KEY),
    "redirect": lambda: Case(
        manifests.policy(rewrite=[{"redirect": {"to": _ORIGIN + "{{ request.target }}"}}]),
        status=302,
    ),
    "respond": _policy(content={"respond": {"body": "ok"}}),
}
