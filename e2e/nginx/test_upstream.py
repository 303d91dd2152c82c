"""Bodies, timeouts, retries, balancing, affinity and mirroring."""

import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import parsedate_to_datetime
from types import SimpleNamespace

import pytest

from e2e.harness.processes import free_port, wait_until
from e2e.harness.wire import chunk, head
from e2e.nginx.site import cookie_in, shows


def pods(site, count):
    return [site.backend(f"pod-{number}") for number in range(count)]


def failing(status, delay=0.0):
    def answer(wire, _):
        time.sleep(delay)
        wire.respond(status)

    return answer


@shows("proxy-body-size")
def test_body_size(site):
    site.serve({"proxy-body-size": "1K"})
    assert [site.who(method="PUT", body=b"x" * size) for size in (1024, 1025)] == ["web", 413]
    with site.connect() as wire:
        lines = ("PUT / HTTP/1.1", f"Host: {site.host}", "Transfer-Encoding: chunked")
        wire.send(head(*lines), chunk(b"x" * 2000))
        assert wire.read_message().status == 413


@shows("proxy-connect-timeout")
def test_connect_timeout(site, own):
    """A listener whose queue is full leaves new connections unanswered."""
    listener = own(socket.create_server(("127.0.0.1", free_port()), backlog=0))
    for _ in range(3):
        filler = own(socket.socket())
        filler.setblocking(False)
        filler.connect_ex(listener.getsockname())
    endpoint = SimpleNamespace(host="127.0.0.1", port=listener.getsockname()[1])
    site.serve({"proxy-connect-timeout": "1"}, endpoints=[endpoint])
    assert site.who("/unanswered") == 504
    entry = site.gateway.logged("/unanswered")
    assert "connecting" in entry["error"]
    assert entry["micros"] < 5_000_000, "that is the default"


@shows("proxy-read-timeout")
def test_read_timeout(site, backend):
    site.serve({"proxy-read-timeout": "1"}, endpoints=[backend])
    with site.connect() as stalled:
        stalled.send(head("GET / HTTP/1.1", f"Host: {site.host}"))
        upstream = backend.accept()
        upstream.read_head()
        upstream.send(head("HTTP/1.1 200 OK", "Content-Length: 9"), b"part")
        assert site.who() == 504
        assert stalled.read_to_end().endswith(b"part")


@shows("proxy-send-timeout")
def test_send_timeout(site, backend):
    site.serve({"proxy-send-timeout": "1"}, endpoints=[backend])
    with site.connect() as wire:
        wire.send(head("PUT /unread HTTP/1.1", f"Host: {site.host}", f"Content-Length: {1 << 30}"))
        wire.socket.settimeout(0.5)
        with suppress(OSError):
            while True:
                wire.send(bytes(1 << 20))
        assert site.gateway.logged("/unread")["status"] == 504


@shows("proxy-next-upstream", "proxy-next-upstream-tries")
def test_next_upstream(site):
    broken = [site.backend(f"pod-{n}", answer=failing(503)) for n in range(5)]

    def attempts(annotations, **options):
        site.serve(annotations, endpoints=broken)
        before = sum(len(pod.requests) for pod in broken)
        assert site.who(**options) == 503
        return sum(len(pod.requests) for pod in broken) - before

    retrying = {"proxy-next-upstream": "error http_503 non_idempotent"}
    assert attempts({"proxy-next-upstream": "error timeout"}) == 1
    assert attempts(retrying) == 3
    assert attempts(retrying | {"proxy-next-upstream-tries": "5"}) == 5
    assert attempts(retrying, method="POST", body=b"") == 1


def test_next_upstream_off(site):
    gone = SimpleNamespace(host="127.0.0.1", port=free_port())
    site.serve({"proxy-next-upstream": "off"}, endpoints=[gone, site.web])
    assert {site.who(), site.who()} == {502, "web"}


@shows("proxy-next-upstream-timeout")
def test_no_attempt_starts_late(site):
    slow = [site.backend(f"pod-{n}", answer=failing(503, delay=1.05)) for n in range(2)]
    annotations = {"proxy-next-upstream": "http_503", "proxy-next-upstream-timeout": "1"}
    site.serve(annotations, endpoints=slow)
    assert site.who() == 503
    assert sum(len(pod.requests) for pod in slow) == 1


@shows("proxy-http-version")
def test_http_version(site):
    site.serve({"proxy-http-version": "1.0"})
    assert [site.seen().line for _ in range(2)] == ["GET / HTTP/1.0"] * 2
    assert site.web.connections == 2


@shows("connection-proxy-header")
@pytest.mark.parametrize(("value", "connections"), [("keep-alive", 1), ("close", 2)])
def test_connection_header(site, value, connections):
    site.serve({"connection-proxy-header": value})
    assert [site.seen().header("connection") for _ in range(2)] == [value] * 2
    assert site.web.connections == connections


@shows("upstream-vhost")
def test_upstream_vhost(site):
    site.serve({"upstream-vhost": "$service_name.$namespace.svc:$service_port"})
    seen = site.seen()
    assert seen.header("host") == f"web.{site.namespace}.svc:80"
    assert seen.header("x-forwarded-host") == site.host


@shows("service-upstream")
def test_service_upstream(site):
    virtual = site.backend("cluster-ip")
    service, *slices = site.service("api", site.web)
    service["spec"] = {"clusterIP": virtual.host, "ports": [{"name": "http", "port": virtual.port}]}
    options = {"paths": {"/": "api"}, "port": virtual.port}
    direct = site.ingress(name="direct", host="direct.example.org", **options)
    site.serve({"service-upstream": "true"}, service, slices, direct, **options)
    assert [site.who(), site.who(host="direct.example.org")] == ["cluster-ip", "web"]


@shows("load-balance")
def test_ewma_avoids_a_slow_endpoint(site):
    slow = site.backend("slow", answer=failing(200, delay=0.4))
    site.serve({"load-balance": "ewma"}, endpoints=[slow, site.web])
    answers = [site.who() for _ in range(20)]
    assert answers.count("web") > 14


@shows("upstream-hash-by", "upstream-hash-by-subset", "upstream-hash-by-subset-size")
def test_hashing(site):
    endpoints, hashed = pods(site, 5), {"upstream-hash-by": "$arg_user:$http_x_tenant"}
    site.serve(hashed, endpoints=endpoints)
    assert len({site.who(f"/{n}?user=a") for n in range(10)}) == 1
    assert len({site.who(f"/?user={n}") for n in range(30)}) > 1
    hashed["upstream-hash-by-subset"] = "true"
    for size, more in ((3, {}), (2, {"upstream-hash-by-subset-size": "2"})):
        site.serve(hashed | more, endpoints=endpoints)
        assert len({site.who("/?user=a") for _ in range(50)}) == size


def back(response):
    cookie = cookie_in(response)
    return {"Cookie": f"{cookie.key}={cookie.value}"}


@shows("affinity")
def test_affinity(site):
    site.serve({"affinity": "cookie"}, paths={"/": "web", "/a": "web"}, endpoints=pods(site, 3))
    first = site.get("/a/b")
    cookie = cookie_in(first)
    assert (cookie.key, cookie["path"], cookie["httponly"]) == ("INGRESSCOOKIE", "/a", True)
    assert not (cookie["secure"] or cookie["samesite"])
    for again in (site.get("/a", back(first)) for _ in range(6)):
        assert again.header("x-backend") == first.header("x-backend")
        assert again.header("set-cookie") is None
    assert cookie_in(site.get_tls())["secure"]


COOKIE = {
    "session-cookie-name": "route",
    "session-cookie-max-age": "600",
    "session-cookie-expires": "7200",
    "session-cookie-path": "/app",
    "session-cookie-domain": "example.com",
    "session-cookie-samesite": "Strict",
    "session-cookie-secure": "true",
}


@shows(*COOKIE)
def test_the_cookies_attributes(site):
    site.serve({"affinity": "cookie"} | COOKIE)
    cookie = cookie_in(site.get())
    attributes = [cookie[name] for name in ("max-age", "path", "domain", "samesite", "secure")]
    assert [cookie.key, *attributes] == ["route", "600", "/app", "example.com", "Strict", True]
    assert 7100 < parsedate_to_datetime(cookie["expires"]).timestamp() - time.time() <= 7200


@shows("session-cookie-conditional-samesite-none")
def test_old_browsers_get_no_same_site(site):
    conditional = {"session-cookie-conditional-samesite-none": "true"}
    site.serve({"affinity": "cookie", "session-cookie-samesite": "None"} | conditional)
    agents = {"Chrome/60.0": "", "(iPhone; CPU iPhone OS 12_4)": "", "Chrome/160.0": "None"}
    assert {a: cookie_in(site.get("/", {"User-Agent": a}))["samesite"] for a in agents} == agents


@shows("affinity-mode")
@pytest.mark.parametrize("mode", ["balanced", "persistent"])
def test_scaling_up(site, mode):
    annotations, new = {"affinity": "cookie", "affinity-mode": mode}, site.backend("new")
    site.serve(annotations)
    clients = [back(site.get()) for _ in range(40)]
    site.serve(annotations, endpoints=[site.web, new])
    homes = [site.who("/", cookie) for cookie in clients]
    assert set(homes) == ({"web", "new"} if mode == "balanced" else {"web"})
    assert [site.who("/", cookie) for cookie in clients] == homes


@shows("session-cookie-change-on-failure")
@pytest.mark.parametrize("changes", [True, False])
def test_when_the_cookies_endpoint_fails(site, changes):
    endpoints = {pod.name: pod for pod in pods(site, 2)}
    annotations = {"affinity": "cookie", "session-cookie-change-on-failure": str(changes)}
    site.serve(annotations, endpoints=endpoints.values())
    first = site.get()
    endpoints.pop(first.header("x-backend")).close()
    second = site.get("/", back(first))
    if changes:
        assert site.who("/", back(second)) == second.header("x-backend") in endpoints
    else:
        assert second.status == 502


@shows("limit-rate", "limit-rate-after")
def test_bandwidth(site):
    body = bytes(range(256)) * 160
    site.web.answer = lambda wire, _: wire.respond(200, body=body)
    site.serve({"limit-rate": "64"})
    started = time.monotonic()
    assert site.get().body == body
    assert time.monotonic() - started > 0.5
    site.serve({"limit-rate": "1", "limit-rate-after": "40"})
    assert site.get().body == body  # at that rate, the client would have given up


def test_a_paced_stream_arrives_whole_and_ends_when_its_client_leaves(site, backend):
    site.serve({"limit-rate": "4096"}, endpoints=[backend])
    body = random.Random(0).randbytes(1 << 20)
    with site.connect() as wire, ThreadPoolExecutor(1) as thread:
        wire.send(head("GET / HTTP/1.1", f"Host: {site.host}") * 2)
        upstream = backend.accept()
        opening = head("HTTP/1.1 200 OK", "Transfer-Encoding: chunked")
        upstream.read_head()
        thread.submit(upstream.send, opening, chunk(body), b"0\r\nX-Sum: 1\r\n\r\n")
        response = wire.read_message()
        assert (response.body, response.trailers) == (body, [("X-Sum", "1")])
        upstream.read_head()
        upstream.send(opening, chunk(b"more"))
        wire.read_head()
    with pytest.raises(OSError, match=r"reset|pipe"):
        while True:
            upstream.send(chunk(body))


@shows("mirror-target", "mirror-host", "mirror-request-body")
def test_mirror(site):
    def copy(annotations):
        mirror = site.backend("mirror")
        site.serve({"mirror-target": f"http://{mirror.address}$request_uri"} | annotations)
        assert site.seen("/a%20b?c", method="POST", body=b"hello").body == b"hello"
        (seen,) = wait_until(lambda: mirror.requests, "the copy")
        return seen.target, seen.header("host").partition(":")[0], seen.body

    assert copy({}) == ("/a%20b?c", "127.0.0.1", b"hello")
    more = {"mirror-host": "copy.example", "mirror-request-body": "off"}
    assert copy(more) == ("/a%20b?c", "copy.example", b"")
