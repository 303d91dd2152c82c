import json
from urllib.parse import quote, unquote

import pytest
from guarded_proxy import guarded, problems
from memory_proxy import app

from e2e.harness.backends import Echo
from e2e.harness.manifests import HOST, ingress, platform_policy, policy
from e2e.harness.wire import head

COOKIES = ("Set-Cookie: a=1; Expires=Wed, 01 Jan 2031 00:00:00 GMT", "set-cookie: b=2")
SET = [cookie.partition(": ")[2] for cookie in COOKIES]
SESSION = {"key": "request.cookies.session"}


class Service(Echo):
    def __init__(self):
        super().__init__(answer=lambda wire, _: wire.respond(*self.says, body=b"private"))
        self.url, self.says = f"http://{self.address}", (202,)

    def step(self, **settings):
        return {"externalAuth": {"url": f"{self.url}/auth", **settings}}


@pytest.fixture
def service(own):
    return own(Service())


def test_the_call_describes_the_request_and_has_no_body(guard, service):
    own_headers = {"X-Tenant": "{{ request.host }}", "X-Real-IP": ""}
    proxy = guard(guarded(service.step(method="post", headers=own_headers)))
    forged = ("X-Original-URL: /public", "X_Original_Method: GET", "X-Tenant: other")
    response = proxy.ask(
        "/a/b?c=%2f", "Cookie: s=\xe9", "X-A: 1", "x-a: 2", *forged, method="PUT", body=b"data"
    )
    assert response.sent.body == b"data"
    (call,) = service.requests
    assert (call.line, call.body, call.all("x-a")) == ("POST /auth HTTP/1.1", b"", ["1", "2"])
    expected = {
        "host": service.address,
        "cookie": "s=\\xe9",
        "x-original-url": f"http://{HOST}/a/b?c=%2f",
        "x-original-method": "PUT",
        "x_original_method": None,
        "x-auth-request-redirect": "/a/b?c=%2f",
        "x-forwarded-uri": "/a/b?c=%2f",
        "x-forwarded-host": HOST,
        "x-forwarded-for": "198.51.100.7",
        "x-request-id": response.sent.header("x-request-id"),
        "x-tenant": HOST,
        "x-real-ip": None,
    }
    assert {name: call.header(name) for name in expected} == expected


def test_an_approval_gives_headers_and_claims_that_a_client_cannot(guard, service):
    service.says = (200, "x-auth-request-user: ann", "X-Auth-Request-Groups: a, b", "X-Other: 1")
    copied = ["X-Auth-Request-User", "X-Role", "Authorization"]
    proxy = guard(guarded(service.step(copyHeaders=copied) | {"when": "!request.under('/open')"}))
    forged = ("X-Auth-Request-User: root", "X_Role: admin", "Authorization: Bearer mine")
    sent = proxy.ask("/", *forged).sent
    assert sent.all("x-auth-request-user") == ["ann"]
    assert not any(map(sent.all, ("x_role", "authorization", "x-other")))
    assert json.loads(sent.header("x-claims")) == {"sub": "ann", "groups": ["a", "b"]}
    assert service.requests[0].header("authorization") == "Bearer mine"
    assert service.requests[0].header("x-auth-request-user") is None
    assert proxy.ask("/open", *forged).sent.header("x-auth-request-user") is None


def test_a_tenant_s_service_cannot_replace_the_platform_s_header(guard, service):
    service.says = (200, "X-Tier: gold")
    platform = platform_policy(rewrite=[{"headers": {"set": {"X-Tier": "free"}}}])
    proxy = guard(guarded(service.step(copyHeaders=["X-Tier"])), platform)
    assert proxy.ask().sent.all("x-tier") == ["free"]


@pytest.mark.parametrize(
    ("says", "settings", "status", "header"),
    [
        ((401, "WWW-Authenticate: Basic"), {}, 401, ("www-authenticate", "Basic")),
        ((403, "X-Why: private"), {"signIn": {"url": "/in"}}, 403, ("x-why", None)),
        ((302, "Location: /in"), {}, 503, ("location", None)),
        ((302, "Location: /in"), {"passRedirects": True}, 302, ("location", "/in")),
        ((404,), {"errorStatus": 500}, 500, ("location", None)),
    ],
)
def test_anything_but_2xx_refuses(guard, service, says, settings, status, header):
    service.says = says
    response = guard(guarded(service.step(**settings))).ask()
    assert (response.status, response.header(header[0])) == (status, header[1])
    assert response.sent is None and b"private" not in response.body
    assert len(service.requests) == 1


@pytest.mark.parametrize(
    ("sign_in", "location"),
    [
        ({"url": "https://{{ request.host }}/start"}, "https://{host}/start?rd={url}"),
        ({"url": "/in?a=1", "param": "next"}, "/in?a=1&next={url}"),
        ({"url": "/in?rd={{ request.target }}"}, "/in?rd={target}"),
    ],
)
def test_sign_in(guard, service, sign_in, location):
    service.says, target = (401, *COOKIES), "/a%20b?c=1&d=2"
    response = guard(guarded(service.step(signIn=sign_in))).ask(target)
    escaped = {"url": quote(f"http://{HOST}{target}", ""), "target": quote(target, "")}
    assert (response.status, response.all("set-cookie")) == (302, SET)
    assert response.header("location") == location.format(host=HOST, **escaped)


def test_a_failing_service_closes_and_the_log_says_why(guard, service):
    proxy = guard(guarded(service.step(timeout="50ms")))
    service.answer = lambda *_: None
    assert proxy.ask().status == 503
    assert proxy.logged[-1].failure == "externalAuth: no answer within 0.05s"
    proxy.apply(guarded(service.step()))
    service.answer = lambda wire, _: wire.send(b"nonsense\r\n\r\n")
    assert proxy.ask().status == 503
    service.close()
    assert proxy.ask().status == 503
    assert "Cannot connect" in proxy.logged[-1].failure


@pytest.mark.parametrize(("always", "on_error"), [(True, SET), (False, [])])
def test_cookies_stay_apart_and_reach_only_their_client(guard, service, always, on_error):
    proxy = guard(guarded(service.step(alwaysSetCookie=always, cache=SESSION)))
    service.says = (200, *COOKIES)
    own = head("HTTP/1.1 200 OK", "Set-Cookie: c=3", "Content-Length: 0")
    assert proxy.ask("/", "Cookie: session=1", answer=own).all("set-cookie") == ["c=3", *SET]
    error = head("HTTP/1.1 500 X", "Content-Length: 0")
    assert proxy.ask(answer=error).all("set-cookie") == on_error
    service.says = (200,)
    assert proxy.ask("/", "Cookie: session=1").all("set-cookie") == []
    assert [call.header("cookie") for call in service.requests] == ["session=1", None, "session=1"]
    assert service.connections == 1


def test_the_cache_keeps_an_approval_for_one_caller_method_and_target(guard, service):
    proxy = guard(guarded(service.step(cache=SESSION, copyHeaders=["X-User"])))
    service.says = (200, "X-User: ann")
    for request in (["/", "Cookie: session=1"], ["/"], ["/", "Cookie: session="]):
        assert proxy.ask(*request).status == 200
    service.says = (401,)
    proxy.now += 59
    assert proxy.ask("/", "Cookie: session=1").sent.header("x-user") == "ann"
    assert {
        proxy.ask("/", "Cookie: session=2").status,
        proxy.ask("/admin", "Cookie: session=1").status,
        proxy.ask("/", "Cookie: session=1", method="DELETE").status,
        proxy.ask("/", "Cookie: session=").status,
        proxy.ask("/").status,
    } == {401}
    proxy.now += 1
    assert proxy.ask("/", "Cookie: session=1").status == 401
    service.says = (200,)
    assert proxy.ask("/", "Cookie: session=1").status == 200


def test_a_cache_key_sees_a_credential_that_is_kept_from_the_backend(guard, service):
    cache = {"key": "client.ip + request.headers[?'authorization'].orValue('')"}
    proxy = guard(guarded(service.step(cache=cache, copyHeaders=["Authorization"])))
    assert proxy.ask("/", "Authorization: Bearer good").status == 200
    service.says = (401,)
    assert [proxy.ask("/", f"Authorization: Bearer {t}").status for t in ("good", "bad")] == [
        200,
        401,
    ]


def test_the_cache_for_a_whole_location_with_a_time_for_each_status(guard, service):
    lifetimes = [{"statuses": [200], "ttl": "10m"}, {"statuses": [401], "ttl": "5s"}]
    proxy = guard(
        guarded(service.step(cache=SESSION | {"scope": "location", "lifetimes": lifetimes}))
    )
    statuses = []
    for says, wait, target in ((401, 0, "/a"), (200, 4, "/b"), (200, 1, "/c"), (401, 599, "/d")):
        service.says, proxy.now = (says,), proxy.now + wait
        statuses.append(proxy.ask(target, "Cookie: session=1").status)
    assert (statuses, len(service.requests)) == ([401, 401, 200, 200], 2)


@pytest.mark.parametrize(
    "target",
    [
        "/public/../admin",
        "/%61dmin",
        "//admin",
        "/admin;x",
        "/admin%2Fx",
        "/admin\\x",
        "/a/..%2Fadmin",
    ],
)
def test_no_spelling_gets_past_a_service_that_judges_by_path(guard, service, target):
    def judge(wire, call):
        segments = call.header("x-original-uri").split("/")
        assert unquote(call.target) == unquote(f"/check{call.header('x-original-uri')}")
        wire.respond(403 if segments[1] == "admin" else 200)

    service.answer = judge
    proxy = guard(guarded(service.step(url=service.url + "/check{{ request.target }}")))
    assert proxy.ask(target).status == (400 if ".." in target and "%" in target else 403)
    assert proxy.ask("/files/a%2Fb;v=1").sent.target == "/files/a%2Fb;v=1"


def test_a_value_stays_in_its_part_of_the_url(guard, service):
    url = service.url + "/check/{{ request.query.id }}?id={{ request.query.id }}"
    proxy = guard(guarded(service.step(url=url)))
    assert proxy.ask("/?id=a%3Fb%26c%20").status == 200
    assert [proxy.ask(target).status for target in ("/?id=../ping", "/")] == [400, 400]
    assert [call.target for call in service.requests] == ["/check/a%3Fb%26c%20?id=a%3Fb%26c%20"]


def test_a_client_cannot_choose_its_own_judge(guard, service):
    step = service.step(url=f"http://{{{{ request.host }}}}:{service.port}/auth")
    rest = [*app()[1:], policy(access=[step])]
    proxy = guard(ingress(host=None), rest)
    assert proxy.ask(host="Host: localhost").status == 503
    assert not service.requests
    proxy.apply(ingress(host="localhost"), rest)
    assert proxy.ask(host="Host: localhost").status == 200


def test_a_call_that_comes_back_to_its_own_step_ends_there(guard, service):
    proxy = guard(guarded(service.step()))
    proxy.ask()
    returning = [
        f"{name.lower()}: {value}" for name, value in service.requests[0].headers if name != "Host"
    ]
    assert proxy.ask("/auth", *returning).status == 503
    assert "came back" in proxy.logged[-1].failure


def test_in_a_cluster_only_a_tenant_s_service_is_under_the_address_check(guard, service):
    assert guard(guarded(service.step()), in_cluster=True).ask().status == 503
    assert service.connections == 0
    assert guard(app(platform_policy(access=[service.step()])), in_cluster=True).ask().status == 200


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("auth.test/check", "must be an http:// or https:// URL"),
        ("http://auth.test:http/", "must be an http:// or https:// URL"),
        ("http://user:hush@auth.test/", "cannot hold a user name"),
        ("http://{{ request.query.host }}/", "its host must be written out"),
        ("http://auth.test{{ request.query.path }}", "its host must be written out"),
        ("http://{{ request.host }}.auth.test/", "its host must be written out"),
        ("{{ vars.url }}", "its host must be written out"),
    ],
)
def test_a_bad_url_is_named(url, message):
    assert f"url: {message}" in problems(guarded({"externalAuth": {"url": url}}))[0]
