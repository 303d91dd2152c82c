"""`content.proxy`: balancing, affinity, splits, retries and rewritten response heads."""

import random
from collections import Counter

import pytest
from memory_proxy import HOST, OK, app, endpoint

from e2e.harness import manifests
from e2e.harness.wire import head

CANARY = {"name": "canary", "port": 80}
GET = head("GET / HTTP/1.1", HOST)


def settings(**proxy):
    return manifests.policy(content={"proxy": proxy})


def with_canary(ports=(90,), **proxy):
    return app(manifests.service("canary", *map(endpoint, ports)), settings(**proxy))


def ports(proxy, count, *headers):
    return Counter(proxy.fetch("/", *headers).port for _ in range(count))


def cookie_of(response):
    return "Cookie: " + response.header("set-cookie").partition(";")[0]


@pytest.fixture(autouse=True)
def seeded():
    random.seed(3)


def test_round_robin_is_even(start):
    assert ports(start(app(ports=(1, 2, 3))), 30) == {1: 10, 2: 10, 3: 10}


def test_least_request_avoids_a_busy_endpoint(start):
    proxy = start(app(settings(balancing={"method": "leastRequest"}), ports=(1, 2)))
    proxy.connect().send(GET)
    busy = proxy.asked()
    busy.take()
    assert ports(proxy, 20) == {3 - busy.port: 20}


def test_a_cookie_keeps_a_client_on_its_endpoint_until_that_goes(start):
    policy = settings(affinity={})
    proxy = start(app(policy, ports=(1, 2, 3)))
    first = proxy.fetch()
    assert "192.0.2.1" not in first.header("set-cookie")
    proxy.apply(app(policy, ports=range(1, 9)))
    assert ports(proxy, 10, cookie_of(first)) == {first.port: 10}
    assert proxy.fetch("/", cookie_of(first)).header("set-cookie") is None

    proxy.refusing.add(first.port)
    for upstream in proxy.upstreams:
        upstream.leave()
    moved = proxy.fetch("/", cookie_of(first))
    assert moved.status == 200
    assert ports(proxy, 5, cookie_of(moved)) == {moved.port: 5}


@pytest.mark.parametrize(
    ("affinity", "scheme", "attributes"),
    [
        ({}, "http", "Path=/; HttpOnly; SameSite=Lax"),
        ({}, "https", "Path=/; HttpOnly; SameSite=Lax; Secure"),
        ({"sameSite": "None"}, "http", "Path=/; HttpOnly; SameSite=None; Secure"),
        (
            {"sameSite": "Unset", "domain": "a.test", "path": "/a", "ttl": "2d", "secure": True},
            "http",
            "Path=/a; HttpOnly; Domain=a.test; Max-Age=172800; Secure",
        ),
    ],
)
def test_the_cookies_attributes(start, affinity, scheme, attributes):
    proxy = start(app(settings(affinity=affinity)))
    response = proxy.fetch(client=proxy.connect(scheme=scheme))
    assert response.header("set-cookie").partition("; ")[2] == attributes


def test_a_split_follows_its_weight(start):
    proxy = start(with_canary(split=[{"service": CANARY, "weight": 12.5}]))
    assert 30 <= ports(proxy, 400)[90] <= 70


def test_a_condition_comes_before_weights(start):
    split = [
        {"service": CANARY, "weight": 0},
        {"service": CANARY, "when": "request.headers['x-canary'] == 'always'"},
    ]
    proxy = start(with_canary(split=split))
    assert ports(proxy, 5, "X-Canary: always") == {90: 5}
    assert ports(proxy, 5, "X-Canary: no") == ports(proxy, 5) == {80: 5}


def test_a_service_with_no_endpoints_gets_no_share(start):
    proxy = start(with_canary(ports=(), split=[{"service": CANARY, "weight": 100}]))
    assert ports(proxy, 5) == {80: 5}


def test_the_cookie_holds_a_client_on_its_side_of_a_split_while_that_has_a_share(start):
    def weighted(weight):
        return with_canary(affinity={}, split=[{"service": CANARY, "weight": weight}])

    proxy = start(weighted(50))
    cookies = {each.port: cookie_of(each) for each in (proxy.fetch() for _ in range(20))}
    for port in (80, 90):
        assert ports(proxy, 10, cookies[port]) == {port: 10}
    proxy.apply(weighted(0))
    assert ports(proxy, 3, cookies[90]) == {80: 3}
    proxy.apply(weighted(100))
    assert ports(proxy, 3, cookies[80]) == {90: 3}


@pytest.mark.parametrize(("method", "status"), [("GET", 200), ("DELETE", 504)])
def test_a_timeout_is_retried_if_asked_and_safe(start, method, status):
    proxy = start(app(settings(retries={"onTimeout": True}), ports=(1, 2)))
    client = proxy.connect().send(head(f"{method} / HTTP/1.1", HOST))
    silent = proxy.asked()
    silent.take()
    proxy.pass_time(61)
    assert silent.is_closed
    if status == 200:
        proxy.asked().send(OK)
    assert client.message().status == status


def test_no_attempt_starts_after_the_retry_window(start):
    proxy = start(app(settings(retries={"within": "5s"}), ports=(1, 2)))
    client = proxy.connect().send(GET)
    (relay,) = proxy.gateway.relays
    relay.request.started -= 6
    proxy.asked().leave()
    assert client.message().status == 502
    assert len(proxy.upstreams) == 1


@pytest.mark.parametrize(
    ("sent", "seen"),
    [
        ("Location: http://web:8080/a?b", "https://app.example.com/shop/a?b"),
        ("location: /old/a", "/new/a"),
        ("Location: https://other.test/old/", "https://other.test/old/"),
        ("Refresh: 3; URL=/old/a", "3; URL=/new/a"),
        ("Content-Location: /old/a", "/old/a"),
        ("Set-Cookie: a=1; domain=.WEB.local; Path=/old/x", "a=1; domain=a.test; Path=/new/x"),
        ("Set-Cookie: a=1; Domain=web.local.test", "a=1; Domain=web.local.test"),
        ("Set-Cookie: path=/old/; HttpOnly", "path=/old/; HttpOnly"),
    ],
)
def test_the_backends_own_names_are_replaced(start, sent, seen):
    moved = {"from": "/old/", "to": "/new/"}
    absolute = {"from": "http://web:8080/", "to": "https://{{ request.host }}/shop/"}
    policy = settings(
        rewriteLocation=[absolute, moved],
        rewriteCookieDomain=[{"from": "web.local", "to": "a.test"}],
        rewriteCookiePath=[moved],
    )
    answer = head("HTTP/1.1 302 Found", sent, "Content-Length: 0")
    assert start(app(policy)).fetch(answer=answer).header(sent.partition(":")[0]) == seen


def test_ewma_avoids_an_endpoint_that_answered_slowly(start):
    proxy = start(app(settings(balancing={"method": "ewma"}), ports=(1, 2)))
    proxy.connect().send(GET)
    (relay,) = proxy.gateway.relays
    relay.request.started -= 600
    slow = proxy.asked()
    slow.take()
    slow.send(OK)
    assert ports(proxy, 20) == {3 - slow.port: 20}


@pytest.mark.parametrize(("size", "used"), [(1, 1), (3, 3), (64, 6)])
def test_a_key_goes_to_a_subset_of_the_given_size(start, size, used):
    balancing = {"method": "consistentHash", "subsetSize": size}
    assert len(ports(start(app(settings(balancing=balancing), ports=range(1, 7))), 60)) == used


@pytest.mark.parametrize(
    ("mirror", "seen"),
    [
        ({"url": "http://192.0.2.9:90{{ request.target }}"}, ("/a%20b?c", "192.0.2.9:90", b"hi")),
        ({"url": "http://192.0.2.9:90?x=/", "host": "a.test"}, ("/?x=/", "a.test", b"hi")),
        ({"service": CANARY, "body": False}, ("/a%20b?c", manifests.HOST, b"")),
    ],
)
def test_a_mirrors_copy(start, mirror, seen):
    proxy = start(with_canary(mirror=mirror))
    proxy.connect().send(head("POST /a%20b?c HTTP/1.1", HOST, "Content-Length: 2") + b"hi")
    (real,) = (upstream for upstream in proxy.upstreams if upstream.port == 80)
    assert real.message().body == b"hi"
    real.send(OK)
    copy = proxy.asked().message()
    assert (copy.target, copy.header("host"), copy.body) == seen


def test_in_a_cluster_a_mirror_cannot_be_the_proxys_own_machine(start):
    proxy = start(app(settings(mirror={"url": "http://127.0.0.1:90/"})))
    proxy.configuration.backends.destinations.restricts_tenants = True
    assert proxy.fetch().status == 200
    assert [upstream.port for upstream in proxy.upstreams] == [80]
