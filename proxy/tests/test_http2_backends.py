"""HTTP/2 to backends."""

import pytest
from memory_http2 import accept, connect
from memory_proxy import HOST, endpoint

from e2e.harness import manifests
from e2e.harness.frames import CANCEL, INITIAL_WINDOW, INTERNAL_ERROR, MAX_STREAMS, REFUSED_STREAM
from e2e.harness.wire import chunk, head

KIB = 1024
GET = head("GET /a?b HTTP/1.1", HOST)
POST = head("POST / HTTP/1.1", HOST, "Content-Length: 2") + b"hi"
OK = [(":status", "200")]
GRPC = ("content-type", "application/grpc+proto")


def h2c(*ports):
    return manifests.service("web", *map(endpoint, ports), app_protocol="kubernetes.io/h2c")


@pytest.fixture
def proxy(start):
    return start(manifests.ingress(), h2c(80))


def answer(backend, stream, body=b"ok"):
    return backend.headers(stream, OK) + backend.data(stream, body, end=True)


def test_a_request_and_its_answer_keep_their_meaning(proxy):
    lines = ["X-A: 1", "Connection: keep-alive, te", "TE: trailers", "Transfer-Encoding: chunked"]
    client = proxy.connect().send(head("PUT /a?b HTTP/1.1", HOST, *lines), chunk(b"ab"))
    backend = accept(proxy)
    client.send(head("0", "X-Sum: 1"))
    sent = backend[1].message
    assert (sent.line, sent.body, sent.trailers) == ("PUT /a?b HTTP/2", b"ab", [("x-sum", "1")])
    assert [sent.header(name) for name in (":authority", "x-a", "te")] == [
        *(manifests.HOST, "1", "trailers")
    ]
    assert not {"host", "connection", "transfer-encoding"} & dict(sent.headers).keys()
    backend.send(
        backend.headers(1, OK), backend.data(1, b"ok"), backend.headers(1, [("x-b", "2")], end=True)
    )
    response = client.message()
    assert (response.body, response.trailers) == (b"ok", [("x-b", "2")])


def test_a_request_with_no_host_still_has_an_authority(start):
    proxy = start(manifests.ingress(host=None), h2c(80))
    proxy.connect().send(head("GET / HTTP/1.0"))
    assert accept(proxy)[1].message.header(":authority") == "192.0.2.1:80"


def test_clients_share_a_connection_up_to_the_backends_limit(proxy):
    clients = [proxy.connect().send(POST) for _ in range(3)]
    first, second = accept(proxy, {MAX_STREAMS: 2}), accept(proxy, {MAX_STREAMS: 2})
    first.send(answer(first, 3, b"b"), answer(first, 1, b"a"))
    second.send(answer(second, 1, b"c"))
    assert [client.message().body for client in clients] == [b"a", b"b", b"c"]
    assert len(proxy.upstreams) == 2


@pytest.mark.parametrize("goaway_first", [True, False])
def test_an_answer_that_arrives_with_the_backends_farewell_is_delivered(proxy, goaway_first):
    client = proxy.connect().send(GET)
    backend = accept(proxy)
    parts = [answer(backend, 1), backend.goaway(1)]
    backend.send(b"".join(reversed(parts) if goaway_first else parts))
    assert client.message().body == b"ok"
    assert backend.end.is_closed


@pytest.mark.parametrize("how", ["refusal", "goaway"])
def test_what_the_backend_declined_is_sent_again_whatever_its_method(proxy, how):
    client = proxy.connect().send(POST)
    backend, stream = accept(proxy), 3
    if how == "refusal":
        backend.send(backend.reset(1, REFUSED_STREAM))
    else:
        backend.send(backend.goaway(0))
        backend, stream = accept(proxy), 1
    assert backend[stream].body == b"hi"
    backend.send(answer(backend, stream))
    assert client.message().status == 200


@pytest.mark.parametrize("how", ["reset", "close"])
def test_what_the_backend_may_have_started_on_is_not(start, how):
    proxy = start(manifests.ingress(), h2c(1, 2))
    client = proxy.connect().send(POST)
    backend = accept(proxy)
    if how == "reset":
        backend.send(backend.reset(1, INTERNAL_ERROR))
    else:
        backend.end.leave()
    assert client.message().status == 502
    assert len(proxy.upstreams) == 1


def test_a_backend_that_speaks_http1_is_named_in_the_log(proxy):
    client = proxy.connect().send(GET)
    proxy.asked().send(head("HTTP/1.1 400 Bad Request")).leave()
    assert client.message().status == 502
    assert "does not speak HTTP/2" in proxy.logged[0].failure


def test_a_backend_that_never_greets_is_left_for_another(start):
    proxy = start(manifests.ingress(), h2c(1, 2))
    proxy.connect().send(POST)
    proxy.pass_time(6)
    assert proxy.upstreams[0].is_closed
    assert accept(proxy)[1].body == b"hi"


@pytest.mark.parametrize(
    "headers",
    [
        [("x-a", "1\r\n\r\nHTTP/1.1 200 OK")],
        [("transfer-encoding", "chunked")],
        [("content-length", "1")],
        [("content-length", "2"), ("content-length", "3")],
    ],
)
def test_a_malformed_answer_never_passes_for_a_whole_one(proxy, headers):
    client = proxy.connect().send(GET)
    backend = accept(proxy)
    backend.send(backend.headers(1, OK + headers) + backend.data(1, b"ok", end=True))
    seen = client.take()
    assert seen.startswith(b"HTTP/1.1 502") or (client.is_closed and seen.endswith(b"\r\n\r\n"))


def test_a_slow_client_holds_back_only_its_own_stream(proxy):
    slow, quick = proxy.connect().send(GET), proxy.connect().send(GET)
    backend = accept(proxy)
    backend.send(backend.headers(1, OK))
    slow.protocol.pause_writing()
    assert backend.fill(1) <= 512 * KIB
    backend.send(answer(backend, 3))
    assert quick.message().body == b"ok"
    slow.protocol.resume_writing()
    assert backend.send().window(1) > 0


def test_an_upload_goes_no_faster_than_the_backend_takes_it(proxy):
    client = proxy.connect().send(head("PUT / HTTP/1.1", HOST, f"Content-Length: {512 * KIB}"))
    backend = accept(proxy, {INITIAL_WINDOW: 0})
    assert client.send(*[bytes(64 * KIB)] * 8).is_paused
    backend.send(backend.credit(1, 512 * KIB))
    assert (len(backend[1].body), backend[1].has_ended) == (512 * KIB, True)


def test_a_client_that_leaves_cancels_its_stream_only(proxy):
    leaving, staying = proxy.connect().send(GET), proxy.connect().send(GET)
    backend = accept(proxy)
    leaving.leave()
    assert backend[1].reset == CANCEL
    backend.send(answer(backend, 1) + answer(backend, 3))
    assert staying.message().body == b"ok"


def test_a_removed_endpoint_finishes_its_streams_and_is_then_closed(proxy):
    client = proxy.connect().send(GET)
    backend = accept(proxy)
    proxy.apply(manifests.ingress(), h2c(81))
    backend.send(answer(backend, 1))
    assert client.message().body == b"ok"
    proxy.pass_time(1)
    assert backend.end.is_closed


def test_a_grpc_call_that_breaks_off_ends_with_a_status(proxy):
    client = connect(proxy)
    client.send(client.request(1, GRPC, method="POST", end=False))
    backend = accept(proxy)
    backend.send(backend.headers(1, [*OK, GRPC])).end.leave()
    assert dict(client[1].message.trailers)["grpc-status"] == "14"


def test_grpc_web_is_ordinary_http(start):
    proxy = start(manifests.ingress(), manifests.service("web", endpoint(80)))
    client = connect(proxy)
    web = ("content-type", "application/grpc-web+proto")
    client.send(client.request(1, web, method="POST", end=False))
    assert proxy.asked().take().startswith(b"POST / HTTP/1.1")
