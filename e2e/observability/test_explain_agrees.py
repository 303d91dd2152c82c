"""For random manifests and requests, `explain` says what a running proxy does."""

import asyncio
import random
from collections import Counter

from e2e.harness import manifests
from e2e.harness.backends import Echo
from phasegate_core.explanation import Explain
from phasegate_core.snapshot import Snapshot
from phasegate_operator.files import Library, scan
from phasegate_operator.render import Settings
from phasegate_proxy.explain import explain

ROUNDS, REQUESTS = 10, 80
RULE_HOSTS = ["a.test", "b.a.test", "*.a.test", "c.test", None]
HOSTS = ["a.test", "A.test:80", "b.a.test", "x.a.test", "c.test.", "other.test", "bad host"]
PATHS = ["/", "/a", "/a/", "/a/b", "/ab", "/admin", "/b/a"]
SEGMENTS = ["a", "a", "b", "ab", "admin", "Admin", "", "..", "%61", "a%2Fb", "admin;x", "%00"]
CONDITIONS = [
    "request.under('/admin')",
    "request.method == 'POST'",
    "request.headers['x-tier'] == 'gold'",
    "'x' in request.query",
    "claims.role == 'admin'",
    "vars.inside",
    "true",
]
KEY = {"name": "keys", "key": "public.pem"}
FRESH = "request.headers['x-request-id']"
STEPS = {
    "rewrite": [
        {"path": {"prefix": "/a", "to": "/admin"}},
        {"path": {"regex": "^/(\\w+)/(.*)", "to": "/$2/$1"}},
        {"query": {"alias": {"x": "copy"}, "remove": ["z"]}},
        {"headers": {"set": {"X-Tier": "{{ request.query.x }}"}}},
        {"set": {"inside": "client.inCidr('127.0.0.0/8')"}},
        {"redirect": {"to": "https://elsewhere.test{{ request.path }}"}, "when": CONDITIONS[1]},
    ],
    "access": [
        {"jwt": {"secretRef": KEY}},
        {"jwt": {"secretRef": KEY}, "onDeny": {"status": 418, "headers": {"X-Why": "token"}}},
        {"require": "claims.role == 'admin'"},
        {"require": "!request.under('/admin')"},
        {"rateLimit": {"requests": 5, "per": "1m", "key": FRESH}},
        {"rateLimit": {"requests": 1, "per": "1m", "key": FRESH, "cost": "request.query.x"}},
        {"ip": {"deny": ["127.0.0.0/8"]}, "when": CONDITIONS[0]},
        {"anyOf": [{"jwt": {"secretRef": KEY}}, {"ip": {"allow": ["10.0.0.0/8"]}}]},
        {"cors": {"allowOrigins": ["https://a.test"]}},
        {"concurrencyLimit": {"max": 1, "key": FRESH}},
        {"headers": {"set": {"X-User": "{{ claims.sub }}"}, "remove": ["X-Tier"]}},
    ],
    "response": [{"headers": {"add": {"X-Seen": "{{ response.status }} {{ request.path }}"}}}],
    "log": [{"fields": {"path": "request.path"}}],
}
CONTENT = [{"respond": {"status": 202, "body": "here"}}, {"proxy": {"maxBodySize": 3}}]
ANNOTATIONS = {
    "use-regex": "true",
    "rewrite-target": "/new",
    "enable-cors": "true",
    "app-root": "/a",
    "upstream-vhost": "inner.test",
    "force-ssl-redirect": "true",
}
UNCOMPARED = {"date", "server", "content-length", "content-type", "x-backend", "x-ratelimit-reset"}


def random_spec(draw):
    def conditional(step):
        return step | ({"when": draw.choice(CONDITIONS)} if draw.random() < 0.4 else {})

    spec = {
        phase: [
            conditional(step) for step in draw.sample(steps, draw.randint(0, 2) % (len(steps) + 1))
        ]
        for phase, steps in STEPS.items()
    }
    return conditional(
        spec | ({"content": conditional(draw.choice(CONTENT))} if draw.random() < 0.4 else {})
    )


def random_objects(draw, backends, issuer):
    for namespace in ("one", "two", "phasegate"):
        if draw.random() < 0.9:
            yield manifests.secret("keys", {"public.pem": issuer.public_pem}, namespace)
        for backend in backends:
            yield manifests.service(backend.name, backend, namespace=namespace)
        yield manifests.service("empty", namespace=namespace)
    services = [backend.name for backend in backends] * 5 + ["empty", "absent"]
    for number in range(8):
        name, namespace = f"app{number}", draw.choice(["one", "one", "two"])
        ingress = manifests.ingress(
            name,
            draw.choice(RULE_HOSTS),
            {path: draw.choice(services) for path in draw.sample(PATHS, 3)},
            path_type=draw.choice(["Prefix", "Prefix", "Exact"]),
            namespace=namespace,
        )
        if draw.random() < 0.25:
            chosen = draw.sample(sorted(ANNOTATIONS), 2)
            ingress["metadata"]["annotations"] = {
                f"nginx.ingress.kubernetes.io/{name}": ANNOTATIONS[name] for name in chosen
            }
        if draw.random() < 0.3:
            service = {"name": draw.choice(services), "port": {"number": 80}}
            ingress["spec"]["defaultBackend"] = {"service": service}
        yield ingress
        for index in range(draw.randint(0, 2)):
            yield manifests.policy(
                f"{name}-{index}", name, namespace=namespace, **random_spec(draw)
            )
    if draw.random() < 0.4:
        yield manifests.platform_policy(
            **random_spec(draw) | {"when": "!request.host.contains('harness')"}
        )


def random_request(draw, tokens, request_id):
    target = "/" + "/".join(draw.choices(SEGMENTS, k=draw.choice([0, 1, 1, 2, 2, 3])))
    target += draw.choice(["", "", "?x=gold", "?x=2&z=1"])
    headers = {"X-Request-ID": request_id}
    for name, values in (
        ("Authorization", tokens),
        ("X-Tier", ["gold", "tin"]),
        ("Origin", ["https://a.test", "https://b.test"]),
        ("X-User", ["forged"]),
        ("X-Forwarded-For", ["192.0.2.1"]),
    ):
        if draw.random() < 0.7:
            headers[name] = draw.choice(values)
    body = draw.choice([None, None, None, b"ab", b"abcdef"])
    return draw.choice(HOSTS), target, headers, body


def comparable(headers):
    return [
        (name, "hidden" if name == "Authorization" else value)
        for name, value in headers
        if name.lower() not in UNCOMPARED
    ]


def test_explain_and_the_running_proxy_agree(run_gateway, own, issuer):
    backends = [own(Echo("web")), own(Echo("api"))]
    tokens = [f"Bearer {t}" for t in (issuer.token(), issuer.token(role="admin"), "nonsense")]
    gateway = run_gateway()
    # Who holds a host depends on what came before, so both sides see the same history.
    library, snapshot = Library(Settings(ingress_class=None)), Snapshot()
    explained = {}
    for seed in range(ROUNDS):
        draw = random.Random(seed)
        gateway.apply(list(random_objects(draw, backends, issuer)))
        snapshot.apply(library.load(scan([gateway.file]).files).update)
        for number in range(REQUESTS):
            request_id = f"{seed}-{number}"
            host, target, headers, body = random_request(draw, tokens, request_id)
            method = "GET" if body is None else "POST"
            lines = {"Host": host} | headers | ({"Content-Length": len(body)} if body else {})
            question = Explain(
                method=method,
                scheme="http",
                target=target.encode(),
                headers="".join(f"\r\n{name}: {value}" for name, value in lines.items()).encode(),
                body=body or b"",
                client="127.0.0.1",
            )
            calls = sum(len(backend.requests) for backend in backends)
            said = asyncio.run(explain(question, snapshot))
            assert sum(len(backend.requests) for backend in backends) == calls
            real = gateway.request(target, host, method=method, headers=headers, body=body)

            assert said.certain
            assert said.status == real.status, question
            assert comparable(said.response_headers) == comparable(
                pair for pair in real.headers if pair[0] != "Connection"
            )
            assert (said.answered_by == "backend") == bool(real.header("x-backend"))
            if said.upstream:
                (backend,) = [each for each in backends if each.name == real.header("x-backend")]
                seen = backend.requests[-1]
                assert said.upstream.endpoints == [backend.address]
                assert (said.upstream.method, said.upstream.target) == (seen.method, seen.target)
                assert comparable(said.upstream.headers) == comparable(seen.headers)
            else:
                assert said.response_body == real.body.decode()
            explained[request_id] = said

    gateway.request("/", headers={"X-Request-ID": "the-last"})
    gateway.logged("the-last")
    for line in gateway.access_log():
        if said := explained.get(line["id"]):
            location = said.location and (said.location.ingress, said.location.path)
            assert (location or ("", "/")) == (line.get("ingress", ""), line["location"])
            assert said.refused_by == line.get("refused_by")

    statuses = Counter(said.status for said in explained.values())
    assert statuses.keys() >= {200, 202, 302, 400, 401, 403, 404, 413, 418, 429, 503}, statuses
    assert statuses[200] > ROUNDS * REQUESTS / 6
