"""CORS, addresses, limits and authentication."""

import base64

import pytest

from e2e.harness import manifests
from e2e.harness.wire import head
from e2e.nginx.site import shows

UI = {"Origin": "https://ui.example.com"}
PASSWORD = {"Authorization": "Basic " + base64.b64encode(b"ann:secret").decode()}
HASH = b"{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="
BASIC = {"auth-type": "basic", "auth-secret": "users"}


def cors_headers(response):
    start = "access-control-"
    pairs = ((name.lower(), value.replace(" ", "")) for name, value in response.headers)
    return {name.removeprefix(start): value for name, value in pairs if name.startswith(start)}


@shows("enable-cors")
def test_cors_defaults(site):
    site.serve({"enable-cors": "true", "allowlist-source-range": "10.0.0.0/8"})
    response = site.get(method="OPTIONS")
    assert response.status == 204
    sent = cors_headers(response)
    assert sent.pop("allow-headers").endswith("Content-Type,Range,Authorization")
    assert sent == {
        "allow-origin": "*",
        "allow-credentials": "true",
        "allow-methods": "GET,PUT,POST,DELETE,PATCH,OPTIONS",
        "max-age": "1728000",
    }


CORS = {
    "cors-allow-origin": "https://*.example.com, nonsense, http://localhost:3000",
    "cors-allow-methods": "GET, PURGE",
    "cors-allow-headers": "X-One,X-Two",
    "cors-allow-credentials": "false",
    "cors-expose-headers": "X-Total",
    "cors-max-age": "60",
}


@shows(*CORS)
def test_cors_settings(site):
    site.serve({"enable-cors": "true"} | CORS)
    assert cors_headers(site.get("/", UI)) == {
        "allow-origin": UI["Origin"],
        "allow-methods": "GET,PURGE",
        "allow-headers": "X-One,X-Two",
        "expose-headers": "X-Total",
        "max-age": "60",
    }
    stranger = site.get("/", {"Origin": "https://a.b.example.com"}, method="OPTIONS")
    assert (stranger.header("x-backend"), cors_headers(stranger)) == ("web", {})


def test_a_preflight_passes_a_token_check_whose_refusal_the_page_can_read(site, issuer):
    jwt = {"jwt": {"secretRef": {"name": "keys", "key": "pem"}}}
    policy = manifests.policy(namespace=site.namespace, access=[jwt])
    keys = site.secret("keys", {"pem": issuer.public_pem})
    site.serve({"enable-cors": "true", "cors-allow-origin": UI["Origin"]}, policy, keys)
    assert site.who("/api", UI | {"Access-Control-Request-Method": "POST"}, method="OPTIONS") == 204
    refused = site.get("/api", UI, method="POST", body=b"")
    assert (refused.status, cors_headers(refused)["allow-origin"]) == (401, UI["Origin"])


@shows("allowlist-source-range", "whitelist-source-range", "denylist-source-range")
def test_source_ranges(site):
    for name in ("allowlist-source-range", "whitelist-source-range"):
        site.serve({name: "127.0.1.9/24,\n 127.0.0.2,", "denylist-source-range": "127.0.1.5"})
        clients = ("127.0.0.1", "127.0.0.2", "127.0.1.4", "127.0.1.5")
        assert [site.who(client=client) for client in clients] == [403, "web", "web", 403]
    assert site.who("/", {"X-Forwarded-For": "127.0.0.2"}) == 403


@shows("satisfy")
def test_satisfy(site):
    users = site.secret("users", {"auth": b"ann:" + HASH})

    def verdicts(annotations):
        site.serve(BASIC | annotations, users)
        clients = ("127.0.0.1", "127.0.0.2")
        return [site.who("/", sent, client=c) for c in clients for sent in ({}, PASSWORD)]

    allowed = {"allowlist-source-range": "127.0.0.2"}
    assert verdicts(allowed | {"satisfy": "all"}) == [403, 403, 401, "web"]
    assert verdicts(allowed | {"satisfy": "any"}) == [401, "web", "web", "web"]
    denied = {"denylist-source-range": "127.0.0.1", "satisfy": "any"}
    assert verdicts(denied) == [403, 403, 401, "web"]


def admitted(site, count, **options):
    return [site.who(**options) for _ in range(count)].count("web")


@shows("limit-rps")
def test_limit_rps(site):
    site.serve({"limit-rps": "1"})
    with site.connect() as wire:
        wire.send(head("GET / HTTP/1.1", f"Host: {site.host}") * 40)
        statuses = [wire.read_message().status for _ in range(40)]
    assert statuses[:6] == [200] * 6
    assert 503 in statuses


@shows("limit-rpm", "limit-burst-multiplier")
def test_limit_rpm_is_shared_by_an_ingress_and_separate_for_each_client(site):
    site.serve({"limit-rpm": "1", "limit-burst-multiplier": "2"}, paths={"/": "web", "/b": "web"})
    assert admitted(site, 5) == 3
    assert site.who("/b") == 503
    assert admitted(site, 5, client="127.0.0.2") == 3


@shows("limit-allowlist", "limit-whitelist")
def test_exempt_clients(site):
    for name in ("limit-allowlist", "limit-whitelist"):
        site.serve({"limit-rpm": "1", name: "10.0.0.0/8,127.0.0.2"})
        assert admitted(site, 8, client="127.0.0.2") == 8
        assert admitted(site, 8) < 8


@shows("limit-connections")
def test_limit_connections(site, backend):
    site.serve({"limit-connections": "1"}, endpoints=[backend])
    with site.connect() as first:
        first.send(head("GET / HTTP/1.1", f"Host: {site.host}"))
        upstream = backend.accept()
        assert site.who() == 503
        upstream.read_head()
        upstream.respond(200)
        assert first.read_message().status == 200


GLOBAL = {
    "global-rate-limit": "2",
    "global-rate-limit-window": "1h",
    "global-rate-limit-key": "${http_x_user}",
    "global-rate-limit-ignored-cidrs": "127.0.0.3/32",
}


@shows(*GLOBAL)
def test_global_rate_limit(site):
    site.serve(GLOBAL)
    ann = {"X-User": "ann"}
    assert admitted(site, 3, headers=ann) == admitted(site, 3, headers={"X-User": "bob"}) == 2
    refused = site.get("/", ann, client="127.0.0.2")
    assert refused.status == 429
    assert int(refused.header("retry-after")) > 3000
    assert admitted(site, 3) == admitted(site, 3, client="127.0.0.2") == 2
    assert admitted(site, 3, headers=ann, client="127.0.0.3") == 3


@shows("auth-type", "auth-secret", "auth-realm", "auth-secret-type")
def test_basic_auth(site):
    for kind, data in (("auth-file", {"auth": b"ann:" + HASH}), ("auth-map", {"ann": HASH})):
        more = {"auth-realm": "Staff only", "auth-secret-type": kind}
        site.serve(BASIC | more, site.secret("users", data))
        challenge = site.get()
        assert challenge.status == 401
        assert challenge.header("www-authenticate").startswith('Basic realm="Staff only"')
        assert site.seen("/", PASSWORD).header("authorization") is None


def test_a_challenge_is_answered_on_a_protected_host(site):
    path = "/.well-known/acme-challenge/t_1-A"
    solver = site.service("solver", site.backend("solver"))
    challenge = site.ingress({}, {path: "solver"}, name="solver", path_type="Exact")
    users = site.secret("users", {"auth": b"ann:" + HASH})
    site.serve(BASIC | {"use-regex": "true"}, users, solver, challenge, tls="absent")
    assert [site.who(path), site.who(path + "x"), site.get_tls().status] == ["solver", 308, 401]


def test_a_challenge_in_the_protected_ingress_is_open_only_to_a_service_of_its_own(site):
    start = "/.well-known/acme-challenge/"
    paths = {"/": "web", f"{start}own": "solver", f"{start}shared": "web"}
    solver, users = (
        site.service("solver", site.backend("solver")),
        site.secret("users", {"auth": b"ann:" + HASH}),
    )
    site.serve(BASIC, solver, users, paths=paths, path_type="ImplementationSpecific")
    assert [site.who(path) for path in paths] == [401, "solver", 401]


@pytest.fixture
def judge(site):
    """An auth service that answers with the status in the request's X-Verdict."""

    def answer(wire, request):
        status = int(request.header("x-verdict") or 200)
        wire.respond(status, "X-User: ann", "X-Other: x", "WWW-Authenticate: Bearer", *judge.more)

    judge = site.backend("judge", answer=answer)
    judge.more, judge.url = [], {"auth-url": f"http://{judge.address}/check"}
    return judge


@shows("auth-url", "auth-response-headers")
def test_external_auth(site, judge):
    url = f"http://{judge.address}/check?for=$host"
    site.serve({"auth-url": url, "auth-response-headers": "X-User, X-Role"})
    seen = site.seen("/a?b", {"X-Role": "admin", "Cookie": "c=1"}, method="POST", body=b"hi")
    assert [seen.header(name) for name in ("x-user", "x-role", "x-other")] == ["ann", None, None]
    (call,) = judge.requests
    assert (call.method, call.target, call.body) == ("GET", f"/check?for={site.host}", b"")
    expected = {
        "host": judge.address,
        "cookie": "c=1",
        "x-original-url": f"http://{site.host}/a?b",
        "x-original-method": "POST",
        "x-auth-request-redirect": "/a?b",
        "x-sent-from": "nginx-ingress-controller",
        "x-real-ip": "127.0.0.1",
        "x-request-id": seen.header("x-request-id"),
        "x-forwarded-proto": None,
    }
    assert {name: call.header(name) for name in expected} == expected
    verdicts = [site.who("/", {"X-Verdict": status}) for status in ("401", "403", "302", "404")]
    assert verdicts == [401, 403, 500, 500]


@shows("auth-signin", "auth-signin-redirect-param")
def test_sign_in(site, judge):
    def page(annotations):
        site.serve(judge.url | annotations)
        status, location = site.redirect("/a?b=1&c", {"X-Verdict": "401"})
        assert status == 302
        return location

    own = {"auth-signin": "https://$host/start?rd=$escaped_request_uri"}
    assert page(own) == f"https://{site.host}/start?rd=%2Fa%3Fb%3D1%26c"
    named = {"auth-signin": "https://sso.example/?x=1", "auth-signin-redirect-param": "next"}
    start, _, back = page(named).partition("&next=")
    assert start == "https://sso.example/?x=1"
    assert back.endswith(f"{site.host}%2Fa%3Fb%3D1%26c")


@shows("auth-method", "auth-request-redirect", "auth-proxy-set-headers")
def test_the_call_can_be_changed(site, judge):
    annotations = {
        "auth-method": "POST",
        "auth-request-redirect": "/home",
        "auth-proxy-set-headers": f"{site.namespace}/extra",
    }
    site.serve(judge.url | annotations, site.config_map("extra", {"X-From": "$remote_addr"}))
    assert site.who("/a") == "web"
    (call,) = judge.requests
    names = ("x-auth-request-redirect", "x-from", "x-original-uri", "x-scheme")
    assert [call.method, *map(call.header, names)] == ["POST", "/home", "127.0.0.1", "/a", "http"]


@shows("auth-cache-key", "auth-cache-duration")
def test_verdicts_are_remembered(site, judge):
    def calls(*requests):
        judge.requests.clear()
        for number, (token, verdict) in enumerate(requests):
            site.get(f"/{number}", {"Authorization": token, "X-Verdict": verdict})
        return len(judge.requests)

    cached = judge.url | {"auth-cache-key": "$remote_user$http_authorization"}
    site.serve(cached)
    assert calls(("a", "200"), ("a", "200"), ("b", "200")) == 2
    assert calls(("c", "403"), ("c", "403")) == 2
    site.serve(cached | {"auth-cache-duration": "202 10m, 403 1h"})
    assert calls(("d", "403"), ("d", "403")) == 1
    assert calls(("e", "200"), ("e", "200")) == 2


@shows("auth-always-set-cookie")
def test_the_auth_services_cookies_stay_apart(site, judge):
    cookies = ["a=1; Expires=Wed, 01 Jan 2031 00:00:00 GMT", "b=2"]
    judge.more = [f"Set-Cookie: {cookie}" for cookie in cookies]
    site.web.answer = lambda wire, request: wire.respond(int(request.target[1:]))
    site.serve(judge.url)
    assert [site.get(path).all("set-cookie") for path in ("/200", "/404")] == [cookies, []]
    site.serve(judge.url | {"auth-always-set-cookie": "true"})
    assert site.get("/404").all("set-cookie") == cookies
    judge.more = []
    assert site.get("/200").all("set-cookie") == []


@pytest.mark.parametrize(
    "annotations",
    [
        {"allowlist-source-range": "10.0.0.0/33"},
        {"whitelist-source-ranges": "10.0.0.0/8"},
        {"denylist-source-range": ","},
        {"limit-rps": "ten"},
        {"global-rate-limit": "5"},
        {"auth-url": "auth.example.com"},
        {"auth-url": "http://$http_x_judge/check"},
        {"auth-url": "http://127.0.0.1:1/$unknown"},
        {"auth-type": "basic"},
        {"auth-secret": "users"},
        BASIC | {"auth-secret": "absent"},
        BASIC | {"auth-secret": "other/users"},
        BASIC | {"auth-type": "digest"},
        {"auth-tls-verify-client": "on"},
        {"enable-modsecurity": "true"},
    ],
    ids=str,
)
def test_a_guard_that_cannot_be_applied_closes_its_own_ingress(site, annotations):
    users = {"auth": b"ann:" + HASH}
    secrets = [site.secret("users", users), manifests.secret("users", users, "other")]
    site.serve(annotations, secrets, site.ingress({}, {"/open": "web"}, name="open"))
    assert [site.who("/", PASSWORD), site.who("/open")] == [503, "web"]
