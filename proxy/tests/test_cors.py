import pytest
from guarded_proxy import guarded, problems
from memory_proxy import app
from signers import Signer

from e2e.harness.manifests import platform_policy, policy, secret
from e2e.harness.wire import head

UI = "https://ui.example.com"
CORS = {"allowOrigins": [UI]}
CLOSED = {"require": "false"}
JWT = {"jwt": {"secretRef": {"name": "keys", "key": "key"}}}
KEYS = secret("keys", {"key": Signer().stored})
OPEN_BACKEND = head(
    "HTTP/1.1 200 OK", "access-control-allow-origin: *", "Vary: Accept", "Content-Length: 0"
)


def preflight(proxy, *headers, origin=UI, target="/"):
    asking = (f"Origin: {origin}", "Access-Control-Request-Method: POST")
    return proxy.ask(target, *asking, *headers, method="OPTIONS")


def cors_of(response):
    names = {name.lower() for name, _ in response.headers}
    return {n[15:]: response.header(n) for n in names if n.startswith("access-control-")}


def test_a_preflight_passes_guards_written_before_it_and_refusals_carry_the_headers(guard):
    proxy = guard(app(policy("a", access=[JWT]), policy("b", access=[JWT, {"cors": CORS}]), KEYS))
    response = preflight(proxy, "Access-Control-Request-Headers: authorization,x-a")
    assert (response.status, response.sent) == (204, None)
    assert cors_of(response) == {
        "allow-origin": UI,
        "allow-methods": "GET, HEAD, POST, PUT, PATCH, DELETE",
        "allow-headers": "authorization,x-a",
        "max-age": "3600",
    }
    response = proxy.ask("/", f"Origin: {UI}", method="POST")
    assert (response.status, cors_of(response)) == (401, {"allow-origin": UI})
    assert proxy.ask("/", f"Origin: {UI}", method="OPTIONS").status == 401
    response = preflight(proxy, origin="https://other.test")
    assert (response.status, cors_of(response)) == (401, {})


@pytest.mark.parametrize(
    ("origin", "is_allowed"),
    [
        ("https://a.example.com", True),
        ("https://A-1.Example.com", True),
        ("http://localhost:3000", True),
        ("https://shop.test", True),
        ("https://example.com", False),
        ("https://a.b.example.com", False),
        ("http://a.example.com", False),
        ("https://a.example.com:8443", False),
        ("https://a.example.com.other.test", False),
        ("https://a.exampleXcom", False),
        ("http://localhost:30000", False),
        ("null", False),
        ("", False),
    ],
)
def test_the_policy_and_not_the_backend_decides_on_origins(guard, origin, is_allowed):
    origins = ["https://*.example.com", "http://localhost:3000", "HTTPS://Shop.test:443/"]
    proxy = guard(guarded({"cors": {"allowOrigins": origins}}))
    response = proxy.ask("/", f"Origin: {origin}", answer=OPEN_BACKEND)
    assert cors_of(response) == ({"allow-origin": origin} if is_allowed else {})
    assert response.all("vary") == ["Accept", "Origin"]


def test_every_option_as_ingress_nginx_has_it(guard):
    settings = {
        "allowOrigins": ["*"],
        "allowMethods": ["GET", "PUT"],
        "allowHeaders": ["X-A", "X-B"],
        "exposeHeaders": ["X-C"],
        "allowCredentials": True,
        "maxAge": "0s",
        "anyOptions": True,
    }
    proxy = guard(app(policy(rewrite=[{"cors": settings}, {"redirect": {"to": "/new"}}])))
    responses = [proxy.ask(method="OPTIONS"), proxy.ask("/", f"Origin: {UI}")]
    assert [response.status for response in responses] == [204, 302]
    for response in responses:
        assert not response.all("vary")
        assert cors_of(response) == {
            "allow-origin": "*",
            "allow-methods": "GET, PUT",
            "allow-headers": "X-A, X-B",
            "expose-headers": "X-C",
            "allow-credentials": "true",
            "max-age": "0",
        }


def test_steps_add_up_and_obey_when(guard):
    public = {"when": "request.under('/public')", "cors": {"allowOrigins": ["https://b.test"]}}
    proxy = guard(guarded(CLOSED, {"cors": CORS}, public))
    for origin, target, expected in (
        (UI, "/public", (204, UI)),
        ("https://b.test", "/public", (204, "https://b.test")),
        ("https://b.test", "/", (403, None)),
    ):
        response = preflight(proxy, origin=origin, target=target)
        assert (response.status, cors_of(response).get("allow-origin")) == expected
        assert response.all("vary").count("Origin") == 1


def test_running_first_does_not_settle_a_policy_s_when_too_early(guard):
    late = policy("b", when="has(claims.sub)", access=[{"cors": CORS}, CLOSED])
    proxy = guard(app(policy("a", access=[JWT]), late, KEYS))
    assert preflight(proxy, Signer().bearer()).status == 403


def test_the_platform_s_guards_come_first_and_their_refusals_are_readable(guard):
    response = preflight(guard(guarded({"cors": CORS}), platform_policy(access=[CLOSED])))
    assert (response.status, cors_of(response)) == (403, {"allow-origin": UI})


@pytest.mark.parametrize(
    "origin", ["example.com", "https://a.test/path", "https://a*.test", "null"]
)
def test_a_bad_origin_is_named(origin):
    assert "is not an origin" in problems(guarded({"cors": {"allowOrigins": [origin]}}))[0]
