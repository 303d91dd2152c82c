"""HTTP/1 through real sockets. Framing is covered in memory, beside the proxy's source."""

import contextlib
import socket
import threading

import pytest

from e2e.harness import manifests
from e2e.harness.processes import wait_until
from e2e.harness.wire import chunk, head
from e2e.traffic.parts import HOST_LINE, app, relayed


@pytest.fixture(params=["http", "https"])
def client(request, gateway, backend, own):
    gateway.apply(app(backend))
    return own(gateway.connect_tls() if request.param == "https" else gateway.connect())


@pytest.mark.parametrize(
    "rewrite", [{"regex": "^/mq(/|$)(.*)", "to": "/$2"}, {"prefix": "/mq/", "to": "/"}]
)
def test_a_rewrite_keeps_escapes(gateway, echo, rewrite):
    gateway.apply(app(echo), manifests.policy(rewrite=[{"path": rewrite}]))
    seen = gateway.request("/mq/queues/%2F/a%20b%24c?x=%26").echoed
    assert seen.target == "/queues/%2F/a%20b%24c?x=%26"


def test_any_spelling_of_the_host_matches_and_is_passed_on(gateway, echo):
    gateway.apply(app(echo))
    for host in (
        "app.example.com:30080",
        "app.example.com:80",
        "APP.example.com.:",
        "App.Example.Com",
    ):
        assert gateway.request(host=host).echoed.header("host") == host


def test_the_backend_learns_who_asked_and_how(gateway, echo):
    gateway.apply(app(echo))
    with gateway.connect_tls() as client:
        response = client.request("/", manifests.HOST, headers={"X-Forwarded-For": "10.0.0.1"})
    seen = dict(response.echoed.headers)
    assert len(seen.pop("X-Request-ID")) == 32
    assert seen == {
        "Host": manifests.HOST,
        "X-Forwarded-For": "127.0.0.1",
        "X-Real-IP": "127.0.0.1",
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Host": manifests.HOST,
        "X-Forwarded-Port": "443",
    }
    assert response.header("server") == "phasegate"
    assert response.header("date").endswith(" GMT")


def test_cookies_stay_separate_and_are_never_replayed(gateway, echo):
    cookies = ["a=1; Expires=Wed, 01 Jan 2031 00:00:00 GMT", "b=2", "c=3"]
    names = ["Set-Cookie", "set-cookie", "Set-Cookie"]
    echo.answer = lambda wire, _: wire.respond(200, *map("{}: {}".format, names, cookies))
    gateway.apply(app(echo), manifests.policy(response=[{"headers": {"set": {"X-A": "1"}}}]))
    for _ in range(2):
        assert gateway.request("/login").all("set-cookie") == cookies
    assert echo.requests[1].header("cookie") is None


def test_a_large_cookie_passes_both_ways(client, backend):
    cookie = "a=" + "v" * 16 * 1024
    client.send(head("GET / HTTP/1.1", HOST_LINE, f"Cookie: {cookie}"))
    upstream = backend.accept()
    upstream.respond(200, f"Set-Cookie: {upstream.read_message().header('cookie')}")
    assert client.read_message().header("set-cookie") == cookie


def test_a_continue_is_followed_by_the_real_status(gateway, client, backend):
    client.send(head("PUT /held HTTP/1.1", HOST_LINE, "Expect: 100-continue", "Content-Length: 4"))
    assert client.read_head().status == 100
    upstream = backend.accept()
    request = upstream.read_head()
    upstream.send(head("HTTP/1.1 100 Continue"))
    client.send(b"body")
    assert upstream.read_body(request).body == b"body"
    upstream.respond(401)
    assert client.read_message().status == 401
    assert gateway.logged(request.header("x-request-id"))["status"] == 401


@pytest.mark.parametrize(
    ("policy", "status"),
    [(manifests.policy(access=[{"require": "false"}]), 403), (relayed(maxBodySize=3), 413)],
)
def test_our_own_refusal_comes_without_a_continue(gateway, backend, policy, status):
    gateway.apply(app(backend), policy)
    with gateway.connect() as client:
        client.send(head("PUT / HTTP/1.1", HOST_LINE, "Expect: 100-continue", "Content-Length: 4"))
        assert client.read_head().status == status
    assert not backend.has_caller


@pytest.mark.parametrize("framing", ["Transfer-Encoding: chunked", "Connection: close"])
def test_events_are_forwarded_as_they_arrive(client, backend, framing):
    client.send(head("GET /events HTTP/1.1", HOST_LINE))
    upstream = backend.accept()
    upstream.read_message()
    upstream.send(head("HTTP/1.1 200 OK", "Content-Type: text/event-stream", framing))
    assert client.read_head().status == 200
    for event in (b"data: 1\n\n", b"data: 2\n\n"):
        upstream.send(chunk(event) if "chunked" in framing else event)
        assert client.read_chunk() == event
    client.close()
    assert upstream.read_to_end() == b""


def test_an_offer_to_upgrade_to_h2c_is_ignored(gateway, echo):
    gateway.apply(app(echo))
    offer = {
        "Connection": "Upgrade, HTTP2-Settings",
        "Upgrade": "h2c",
        "HTTP2-Settings": "AAMAAABk",
    }
    seen = gateway.request("/orders", method="POST", headers=offer, body=b"{}").echoed
    assert seen.body == b"{}"
    assert [seen.header(name) for name in offer] == [None] * 3


@pytest.mark.parametrize(("method", "status"), [("GET", 200), ("POST", 502)])
def test_a_connection_that_closes_as_it_is_reused(gateway, echo, method, status):
    answered = set()

    def answer_once(wire, request):
        if wire in answered:
            raise ConnectionError
        answered.add(wire)
        wire.respond()

    def meets_a_used_connection():
        assert gateway.request().status == 200
        before = len(echo.requests), echo.connections
        response = gateway.request(method=method)
        counts = len(echo.requests) - before[0], echo.connections - before[1]
        return counts != (1, 1) and (response.status, counts)

    echo.answer = answer_once
    gateway.apply(app(echo))
    assert wait_until(meets_a_used_connection) == (status, (2, 1) if status == 200 else (1, 0))


def test_a_connection_that_closed_while_idle_causes_no_error(client, backend):
    for _ in range(2):
        client.send(head("POST / HTTP/1.1", HOST_LINE, "Content-Length: 0"))
        upstream = backend.accept()
        upstream.read_message()
        upstream.respond()
        assert client.read_message().status == 200
        upstream.socket.shutdown(socket.SHUT_WR)
        assert upstream.read_to_end() == b""


def test_an_early_refusal_reaches_a_client_that_is_still_sending(client, backend):
    client.send(head("PUT / HTTP/1.1", HOST_LINE, "Content-Length: 8000000"), bytes(100_000))
    upstream = backend.accept()
    upstream.read_head()
    upstream.respond(413, "Connection: close", body=b"too much")
    upstream.close()
    client.send(bytes(7_900_000))
    response = client.read_message()
    assert (response.status, response.body) == (413, b"too much")


def test_a_body_of_unknown_length_is_held_to_the_limit(gateway, echo):
    gateway.apply(app(echo), relayed(maxBodySize="64Ki"))
    for size, status in ((65_536, 200), (65_537, 413)):
        with gateway.connect() as client:
            client.send(head("POST / HTTP/1.1", HOST_LINE, "Transfer-Encoding: chunked"))
            client.send(chunk(bytes(size)), head("0"))
            assert client.read_message().status == status
    assert len(echo.requests) == 1


def test_a_large_response_survives_the_close_that_ends_it(client, backend):
    body = bytes(range(256)) * 20_000
    client.send(head("GET / HTTP/1.0", HOST_LINE))
    upstream = backend.accept()
    upstream.read_message()

    def send():
        with contextlib.closing(upstream):
            upstream.send(head("HTTP/1.0 200 OK"), body)

    threading.Thread(target=send, daemon=True).start()
    assert client.read_message().body == body


def test_pipelined_requests_are_answered_in_order(gateway, echo):
    gateway.apply(app(echo))
    with gateway.connect_tls() as client:
        client.send(*(head(f"GET /{number} HTTP/1.1", HOST_LINE) for number in range(50)))
        assert [client.read_message().echoed.target for _ in range(50)] == [
            f"/{number}" for number in range(50)
        ]


def test_ambiguous_framing_ends_the_connection(client, backend):
    lines = ["Content-Length: 5", "Transfer-Encoding: chunked"]
    client.send(
        head("POST / HTTP/1.1", HOST_LINE, *lines), head("0"), head("GET / HTTP/1.1", HOST_LINE)
    )
    assert client.read_message().status == 400
    assert client.read_to_end() == b""
    assert not backend.has_caller


@pytest.mark.parametrize("timeout", ["read", "total"])
def test_a_silent_backend_gives_504(gateway, backend, timeout):
    gateway.apply(app(backend), relayed(timeouts={timeout: "100ms"}))
    assert gateway.request().status == 504
