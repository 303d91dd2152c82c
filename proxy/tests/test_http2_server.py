"""HTTP/2 from clients, well-behaved and not, in front of an HTTP/1.1 backend."""

from contextlib import suppress

import pytest
from hyperframe.frame import ContinuationFrame, HeadersFrame, SettingsFrame
from hypothesis import given
from hypothesis import strategies as st
from memory_http2 import connect
from memory_proxy import OK, app, messages
from test_framing_properties import cut, cuts, essence, extras, pieces, seeded

from e2e.harness import manifests
from e2e.harness.frames import (
    CANCEL,
    INITIAL_WINDOW,
    INTERNAL_ERROR,
    MAX_STREAMS,
    PROTOCOL_ERROR,
    Frames,
)
from e2e.harness.wire import chunk, head
from phasegate_proxy.wire import http2_server

KIB = 1024
CHUNKED = head("HTTP/1.1 200 OK", "Transfer-Encoding: chunked")
SMUGGLED = "GET /admin HTTP/1.1\r\nHost: app.example.com\r\n\r\n"


@pytest.fixture
def client(proxy):
    return connect(proxy)


def upload(client, stream, *headers):
    return client.send(client.request(stream, *headers, method="POST", end=False))


def is_still_served(proxy, client, stream=101):
    for upstream in proxy.upstreams:
        upstream.take()
    client.send(client.request(stream))
    backend = proxy.asked()
    backend.take()
    backend.send(OK)
    return client[stream].message.body == b"ok"


def test_a_request_reaches_the_backend_as_http1_would_spell_it(proxy, client):
    crumbs = [("cookie", "a=1"), ("x-a", "\xe9"), ("cookie", "b=2"), ("x-real-ip", "10.0.0.1")]
    client.send(client.request(1, *crumbs, method="POST", path="/a%2Fb?c"))
    sent = proxy.asked().message()
    assert sent.line == "POST /a%2Fb?c HTTP/1.1"
    assert [sent.header(name) for name in ("host", "cookie", "x-a", "content-length")] == [
        *(manifests.HOST, "a=1; b=2", "\xe9", "0")
    ]
    assert sent.header("x-real-ip") == "198.51.100.7"


def test_blanks_around_a_value_are_no_fault(proxy, client):
    client.send(client.request(1, ("x-a", " a\t"), ("cookie", "a=1; ")))
    sent = proxy.asked().message()
    assert (sent.header("x-a"), sent.header("cookie")) == ("a", "a=1;")


def test_a_response_loses_only_what_belongs_to_its_connection(proxy, client):
    client.send(client.request(1))
    lines = ["Set-Cookie: a=1 ", "Keep-Alive: 5", "Connection: x-hop", "X-Hop: 1", "SET-COOKIE: b"]
    proxy.asked().send(
        head("HTTP/1.1 103 Early Hints", "Link: </a.css>"),
        head("HTTP/1.1 200 OK", *lines, "X-Empty:", "Transfer-Encoding: chunked"),
        chunk(b"ab") + head("0", "X-Sum: 1"),
    )
    assert client[1].heads[0][:2] == [(":status", "103"), ("link", "</a.css>")]
    response = client[1].message
    assert response.headers[1:4] == [("set-cookie", "a=1"), ("set-cookie", "b"), ("x-empty", "")]
    assert {name for name, _ in response.headers[4:]} == {"date", "server"}
    assert (response.body, response.trailers) == (b"ab", [("x-sum", "1")])


@pytest.mark.parametrize(
    ("method", "status", "length"), [("HEAD", 200, "9"), ("GET", 304, "9"), ("GET", 204, None)]
)
def test_a_bodiless_response_ends_with_its_head(proxy, client, method, status, length):
    client.send(client.request(1, method=method))
    proxy.asked().send(head(f"HTTP/1.1 {status} X", "Content-Length: 9"))
    assert client[1].has_ended
    assert client[1].message.header("content-length") == length


def test_the_body_is_invited_when_a_backend_is_there_to_take_it(proxy, client):
    upload(client, 1, ("expect", "100-continue"))
    assert client[1].heads == [[(":status", "100")]]
    assert b"expect" not in proxy.asked().take().lower()


def test_a_response_that_breaks_off_is_reset_after_what_did_arrive(proxy, client):
    client.send(client.request(1))
    proxy.asked().send(CHUNKED, chunk(b"ab"), b"nonsense\r\n")
    assert (client[1].body, client[1].has_ended, client[1].reset) == (b"ab", False, INTERNAL_ERROR)
    assert is_still_served(proxy, client)


@pytest.mark.parametrize(
    ("headers", "pseudo"),
    [
        ([("x-a", f"1\r\n\r\n{SMUGGLED}")], {}),
        ([("x-a", "1\nx-b: 2")], {}),
        ([("x-a", "1\0")], {}),
        ([("x-a", "1\x0b")], {}),
        ([("x-a: 1\r\nx-b", "2")], {}),
        ([("x a", "1")], {}),
        ([("x-a:", "1")], {}),
        ([("", "1")], {}),
        ([("X-A", "1")], {}),
        ([("transfer-encoding", "chunked")], {}),
        ([("connection", "x-forwarded-for")], {}),
        ([("upgrade", "websocket")], {}),
        ([("te", "chunked")], {}),
        ([("content-length", "5")], {}),
        ([("content-length", "0"), ("content-length", "5")], {}),
        ([("content-length", "+0")], {}),
        ([("content-length", " 0")], {}),
        ([("host", "other.example.com")], {}),
        ([], {"path": "/a "}),
        ([], {"method": " GET"}),
        ([], {"method": "Delete"}),
        ([(":path", "/admin")], {}),
        ([("x-a", "1"), (":protocol", "websocket")], {}),
        ([], {"path": "/ HTTP/1.1\r\nX: "}),
        ([], {"path": "/a b"}),
        ([], {"path": "/a\tb"}),
        ([], {"path": "http://other.example.com/"}),
        ([], {"path": ""}),
        ([], {"method": "GET /admin HTTP/1.1\r\nX:"}),
        ([], {"method": "GET /admin"}),
        ([], {"method": "CONNECT"}),
        ([], {"host": "app.example.com\r\nx-a: 1"}),
        ([], {"host": "user@app.example.com"}),
    ],
)
def test_a_malformed_head_never_reaches_a_backend(proxy, client, headers, pseudo):
    client.send(client.request(1, *headers, **pseudo))
    assert client.goaways or client[1].reset or client[1].message.status in (400, 405)
    assert not proxy.upstreams
    assert is_still_served(proxy, connect(proxy))


@pytest.mark.parametrize("length", [0, 3, 999])
def test_a_body_that_belies_its_length_is_never_completed(proxy, client, length):
    upload(client, 1, ("content-length", str(length)))
    backend = proxy.asked()
    client.send(client.data(1, b"abc" + SMUGGLED.encode(), end=True))
    assert client.goaways or client[1].reset == PROTOCOL_ERROR
    assert backend.is_closed
    assert b"admin" not in backend.take()


def test_trailers_cannot_forge_identity_or_framing(proxy, client):
    upload(client, 1)
    trailers = [("x-sum", "1"), ("x-forwarded-for", "10.0.0.1"), ("authorization", "a")]
    client.send(client.data(1, b"ab"), client.headers(1, trailers, end=True))
    assert proxy.asked().message().trailers == [("x-sum", "1")]


@pytest.mark.parametrize(
    ("headers", "path", "status"),
    [
        ([("x-a", "a" * 33 * KIB)] * 2, "/", 431),
        ([(f"x-{number}", "a") for number in range(300)], "/", 431),
        ([], "/" + "a" * 17 * KIB, 414),
    ],
)
def test_a_head_past_a_limit_costs_only_its_stream(proxy, client, headers, path, status):
    client.send(client.request(1, *headers, path=path))
    assert client[1].message.status == status
    assert is_still_served(proxy, client)


def test_a_large_cookie_in_many_crumbs_passes(proxy, client):
    client.send(client.request(1, *[("cookie", f"c{n}={'v' * 50}") for n in range(400)]))
    assert len(proxy.asked().message().header("cookie")) > 16 * KIB


def test_a_head_that_inflates_from_the_table_ends_the_connection(proxy, client):
    bomb = client.request(1, *[("x-a", "a" * 4000)] * 900)
    assert len(bomb) < 6 * KIB
    assert client.send(bomb).end.is_closed
    assert not proxy.upstreams


def test_a_continuation_flood_ends_the_connection(client):
    client.send(HeadersFrame(1, b"\x82").serialize(), *[ContinuationFrame(1).serialize()] * 20)
    assert client.end.is_closed


def test_streams_that_are_reset_at_once_cost_no_backend_and_end_the_connection(proxy, client):
    flood = b"".join(client.request(n) + client.reset(n) for n in range(1, 4000, 2))
    assert client.send(flood).end.is_closed
    assert not proxy.upstreams


def test_a_client_cannot_make_us_reset_its_streams_without_end(proxy, client):
    for stream in range(1, 10_000, 2):
        upload(client, stream).send(client.headers(stream, [("x-a", "1")]))
        if client.end.is_closed:
            return
    pytest.fail(f"it caused {len(proxy.upstreams)} backend requests")


def test_a_cancelled_stream_frees_its_backend(proxy, client):
    client.send(client.request(1), client.request(3))
    client.send(client.reset(1))
    assert [upstream.is_closed for upstream in proxy.upstreams] == [True, False]
    assert [request.status for request in proxy.logged] == [499]


def test_streams_past_the_limit_are_not_served(proxy, client):
    limit = client.settings[MAX_STREAMS]
    client.send(b"".join(client.request(2 * n + 1) for n in range(limit)))
    assert len(proxy.upstreams) == limit == 128
    client.send(client.request(2 * limit + 1))
    assert client.goaways or client[2 * limit + 1].reset
    assert len(proxy.upstreams) == limit


@pytest.mark.parametrize("frame", [Frames().ping(), SettingsFrame(0).serialize()])
def test_a_client_that_asks_but_never_reads_is_dropped(client, frame):
    client.end.protocol.pause_writing()
    assert client.send(frame * 2000).end.is_closed


def test_a_client_that_takes_nothing_is_not_read_for_ever(proxy, client):
    client.end.protocol.pause_writing()
    for _ in range(20):
        client.send(bytes.fromhex("004000ee0000000000") + bytes(16 * KIB))
    assert client.end.is_paused
    proxy.pass_time(61)
    assert client.end.was_reset


def test_a_stalled_reader_stops_its_own_backend_only(proxy):
    client = connect(proxy, {INITIAL_WINDOW: 1000})
    client.send(client.request(1))
    backend = proxy.asked()
    backend.send(CHUNKED, *[chunk(bytes(64 * KIB))] * 8, head("0"))
    assert backend.is_paused
    assert len(client[1].body) == 1000
    assert is_still_served(proxy, client)
    client.send(client.credit(1, 1 << 20))
    assert (len(client[1].body), client[1].has_ended) == (512 * KIB, True)


@pytest.mark.parametrize("ending", [b"", head("0")])
def test_a_stream_that_is_never_read_is_reset(proxy, ending):
    client = connect(proxy, {INITIAL_WINDOW: 0})
    client.send(client.request(1))
    proxy.asked().send(CHUNKED + chunk(b"ab") + ending)
    proxy.pass_time(0)
    proxy.pass_time(30)
    assert client[1].reset is None
    proxy.pass_time(61)
    assert client[1].reset == CANCEL


def test_stalled_uploads_are_bounded_and_do_not_stall_another(proxy, client):
    held = 0
    for stream in range(1, 80, 2):
        upload(client, stream)
        proxy.upstreams[-1].protocol.pause_writing()
        held += client.fill(stream)
    assert held <= 8 * 1024 * KIB + 40 * 128 * KIB
    upload(client, 99)
    for _ in range(64):
        client.send(client.data(99, bytes(32 * KIB)))
        assert client.window(99) >= 32 * KIB
    assert len(proxy.upstreams[-1].take()) > 2048 * KIB


def test_a_few_uploads_get_a_wide_window(client):
    for stream in range(1, 40, 2):
        upload(client, stream).send(client.data(stream, bytes(32 * KIB)))
    assert sum(client.window(stream) > 64 * KIB for stream in range(1, 40, 2)) == 8


def test_a_refused_upload_is_answered_and_then_stopped(start):
    proxy = start(app(manifests.policy(content={"proxy": {"maxBodySize": 10}})))
    client = upload(connect(proxy), 1)
    while client[1].reset is None:
        client.send(client.data(1, bytes(16 * KIB)))
    assert (client[1].message.status, client[1].has_ended, client[1].reset) == (413, True, 0)
    assert is_still_served(proxy, client)


def test_a_stalled_upload_gets_408(proxy, client):
    upload(client, 1)
    proxy.pass_time(61)
    assert client[1].message.status == 408


def test_an_idle_connection_is_told_to_go(proxy, client):
    proxy.pass_time(76)
    assert [frame.error_code for frame in client.send().goaways] == [0]
    assert client.end.is_closed


def test_a_head_that_never_ends_does_not_hold_the_connection(proxy, client):
    client.send(HeadersFrame(1, b"\x82").serialize())
    for seconds in (76, 140):
        proxy.pass_time(seconds)
    assert client.end.is_closed


def test_a_connection_that_is_past_its_time_finishes_what_it_accepted(proxy, client, monkeypatch):
    monkeypatch.setattr(http2_server, "SHUTDOWN_NOTICE_SECONDS", 3600)
    client.send(client.request(1))
    proxy.run(proxy.clients.drain)
    assert client.send().goaways[0].last_stream_id == 2**31 - 1
    client.send(client.request(3))  # it was already on its way
    (connection,) = proxy.clients
    proxy.run(connection.shut_down)
    assert client.send().goaways[1].last_stream_id == 3
    for backend in proxy.upstreams:
        backend.send(OK)
    assert client[1].body == client[3].body == b"ok"
    assert client.end.is_closed


def lowered(pairs):
    return [(name.lower(), value) for name, value in pairs]


def conversation(client, requests):
    """The requests' frames, taking turns."""
    data = client.greeting(is_client=True) + client.settings_ack()
    for number, (headers, _, _) in enumerate(requests):
        pairs = lowered(headers)
        data += client.request(2 * number + 1, *pairs, method="PUT", path=f"/{number}", end=False)
    for turn in range(4):
        for number, (_, parts, _) in enumerate(requests):
            data += client.data(2 * number + 1, b"".join(parts[turn : turn + 1]))
    for number, (_, _, trailers) in enumerate(requests):
        pairs = lowered(trailers)
        stream = 2 * number + 1
        data += (
            client.headers(stream, pairs, end=True) if pairs else client.data(stream, b"", end=True)
        )
    return data


requests = st.lists(st.tuples(extras, pieces, extras), min_size=1, max_size=3)


@seeded
@given(requests, cuts)
def test_requests_arrive_whole_however_they_are_cut(shared, sent, positions):
    shared.upstreams.clear()
    end = shared.connect().send(*cut(conversation(Frames(), sent), positions))
    seen = sorted((upstream.message() for upstream in shared.upstreams), key=lambda m: m.target)
    end.leave()
    assert [essence(message) for message in seen] == [
        (lowered(headers), b"".join(parts), lowered(trailers)) for headers, parts, trailers in sent
    ]


@seeded
@given(requests, st.lists(st.tuples(st.integers(50, 400), st.integers(0, 255)), max_size=3), cuts)
def test_damaged_frames_never_make_a_second_request(shared, sent, changes, positions):
    shared.upstreams.clear()
    data = bytearray(conversation(Frames(), sent))
    for position, byte in changes:
        data[position % len(data)] = byte
    shared.connect().send(*cut(bytes(data), positions)).leave()
    for upstream in shared.upstreams:
        with suppress(ConnectionError):  # it was cut short
            assert len(messages(upstream.take())) <= 1
    assert not shared.gateway.relays
