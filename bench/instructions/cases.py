"""What is counted: manifests beside Ingress `app` and Service `web`, and requests sent in turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bench.workloads import BROWSER_HEADERS, HEADERS, TARGET, identities
from e2e.harness import manifests
from e2e.harness.wire import head
from phasegate_core.spec.fields import PHASES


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
    records: bool = True
    """Whether requests reach the metrics and the access log."""


def _policy(**spec) -> Callable[[], Case]:
    return lambda: Case(manifests.policy(**spec))


def _gateway(allowance: int, status: int) -> Case:
    policy = manifests.policy(
        rewrite=[_REWRITE],
        access=[_JWT, {"rateLimit": {"requests": allowance, "per": "1h", "key": "claims.sub"}}],
    )
    return Case([_keys(), policy], [request(user=user) for user in range(100)], status)


def _varied() -> Case:
    numbers = range(10_000)
    return Case(
        requests=[request(f"X-Trace: {n}", target=f"/v1/items/{n}?x=1") for n in numbers],
        answers=[answer(f'ETag: "{n}"') for n in numbers],
    )


def _script(phase: str, body: str = "pass", kind: str = "def") -> Callable[[], Case]:
    step = {"script": {"name": "hook"}}
    policy = manifests.policy(**{phase: step if phase == "content" else [step]})
    return lambda: Case([manifests.scripts(hook=f"{kind} {phase}(ctx): {body}"), policy])


def _keys() -> manifests.Manifest:
    return manifests.secret("keys", {"public.pem": identities(100).public_pem})


_BALANCER_HEADERS = ("X-Forwarded-For: 203.0.113.9", "X-Forwarded-Proto: https")
_REWRITE = {"path": {"prefix": "/v1/", "to": "/v2/"}}
_JWT = {"jwt": {"secretRef": {"name": "keys", "key": "public.pem"}}}

CASES: dict[str, Callable[[], Case]] = {
    "plain": Case,
    "varied": _varied,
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
    "script-async": _script("access", kind="async def"),
    "script-await": _script("access", "await ctx.sleep(0)", "async def"),
    "script-header": _script("access", "ctx.request.headers['x-client'] = ctx.client.ip"),
    "script-incr": _script("log", "ctx.shared('stats').incr('total')"),
    "jwt": lambda: Case([_keys(), manifests.policy(access=[_JWT])]),
}
