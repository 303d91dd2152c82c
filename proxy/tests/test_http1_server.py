import pytest
from memory_proxy import HOST, OK, app, messages

from e2e.harness.wire import chunk, head
from phasegate_proxy.settings import ClientLimits

GET = head("GET / HTTP/1.1", HOST)
CHUNKED = "Transfer-Encoding: chunked"


def post(*headers):
    return head("POST / HTTP/1.1", HOST, *headers)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (post("Content-Length: 1", CHUNKED), 400),
        (post(CHUNKED, "Content-Length: 1"), 400),
        (post("Content-Length: 1", "Content-Length: 1"), 400),
        (post("Content-Length: 1, 1"), 400),
        (post("Content-Length: +1"), 400),
        (post("Content-Length: " + "0" * 5000), 400),
        (post("Transfer-Encoding: identity"), 400),
        (post("Transfer-Encoding:"), 400),
        (post(CHUNKED, CHUNKED), 400),
        (post("Transfer-Encoding: gzip, chunked"), 501),
        (post("Transfer-Encoding : chunked"), 400),
        (post("A: b", " folded"), 400),
        (post("A: b\nC: d"), 400),
        (post("A: \0"), 400),
        (post("Host: other.example.com"), 400),
        (post("Expect: miracles"), 417),
        (post(CHUNKED) + b"1\nx\r\n0\r\n\r\n", 400),
        (post(CHUNKED) + b"1\r\nxy\r\n0\r\n\r\n", 400),
        (post(CHUNKED) + b"1;a\nb\r\nx\r\n0\r\n\r\n", 400),
        (post(CHUNKED) + b"0x1\r\nx\r\n0\r\n\r\n", 400),
        (post(CHUNKED) + b"1;" + b"a" * 5000, 400),
        (post(CHUNKED) + b"0\r\nA: " + b"a" * 70_000, 431),
        (head("POST / HTTP/1.0", HOST, CHUNKED), 400),
        (head("GET / HTTP/1.1"), 400),
        (head("GET / HTTP/1.1", "Host: a b"), 400),
        (head("GET / HTTP/1.1", "Host: user@app.example.com"), 400),
        (head("GET /a b HTTP/1.1", HOST), 400),
        (head("GET a HTTP/1.1", HOST), 400),
        (head("delete / HTTP/1.1", HOST), 400),
        (head("GET /%00 HTTP/1.1", HOST), 400),
        (head("GET / HTTP/3.0", HOST), 505),
        (head("CONNECT app.example.com:443 HTTP/1.1", HOST), 405),
        (head("CONNECT /x HTTP/1.1", HOST), 405),
        (b"GET / HTTP/1.1\nHost: app.example.com\n\n", 400),
        (b"\x16\x03\x01\x02\x00\x01", 400),
        (head(f"GET /{'a' * 17_000} HTTP/1.1", HOST), 414),
        (b"GET /" + b"a" * 70_000, 414),
        (post("A: " + "a" * 70_000), 431),
        (post(*["A: b"] * 256), 431),
    ],
    ids=lambda value: repr(value)[:90],
)
def test_what_cannot_be_read_safely_is_refused_and_ends_the_connection(proxy, data, status):
    client = proxy.connect().send(data, GET)
    assert client.message().status == status
    assert client.is_ended
    assert not proxy.upstreams
    assert [request.status for request in proxy.logged] == [status]


def test_requests_just_within_the_limits_pass(proxy):
    cookie, target = "c" * 47_000, "/" + "t" * 16_000
    sent = proxy.fetch(target, f"Cookie: {cookie}", *["A: b"] * 254).sent
    assert (sent.target, sent.header("cookie"), len(sent.all("a"))) == (target, cookie, 254)


def test_any_method_and_raw_bytes_in_the_target_pass(proxy):
    assert proxy.fetch("/caf\xc3\xa9?q=\xff|{}", method="BAN").sent.line == (
        "BAN /caf\xc3\xa9?q=\xff|{} HTTP/1.1"
    )


def test_an_absolute_target_names_the_host(proxy):
    sent = proxy.fetch("http://app.example.com?x", host="Host: other.example.com").sent
    assert (sent.target, sent.header("host")) == ("/?x", "app.example.com")


def test_connection_cannot_name_away_framing_or_what_the_proxy_adds(proxy):
    listed = "Connection: X-Private, Content-Length, Host, X-Forwarded-For"
    proxy.connect().send(post(listed, "X-Private: 1", "Content-Length: 2"), b"hi")
    sent = proxy.asked().message()
    assert sent.body == b"hi"
    assert sent.all("x-private") == sent.all("connection") == []
    assert sent.header("x-forwarded-for") == "198.51.100.7"


def test_a_refused_request_keeps_its_connection_if_its_body_is_small(proxy):
    client = proxy.connect().send(head("POST / HTTP/1.1", "Host: x", f"Content-Length: {len(GET)}"))
    assert client.message().status == 404
    client.send(GET)
    assert not proxy.upstreams, "the discarded body was taken for a request"
    assert proxy.fetch(client=client).status == 200


@pytest.mark.parametrize(
    "framing",
    [["Content-Length: 2000000"], [CHUNKED], ["Content-Length: 1", "Expect: 100-continue"]],
)
def test_a_refused_request_ends_its_connection_if_its_body_cannot_be_skipped(proxy, framing):
    client = proxy.connect().send(head("POST / HTTP/1.1", "Host: x", *framing))
    assert client.message().header("connection") == "close"
    assert client.saw_eof
    assert not client.is_closed, "closing on unread input would reset the connection"
    proxy.pass_time(6)
    assert client.is_closed


def test_a_flood_of_pipelined_requests_is_not_buffered(proxy):
    client = proxy.connect().send(*[GET * 100] * 40)
    assert client.is_paused
    for _ in range(4000):
        backend = proxy.asked()
        assert len(messages(backend.take())) == 1
        backend.send(OK)
    assert len(messages(client.take())) == 4000
    assert not client.is_paused


def test_each_side_is_read_only_as_fast_as_the_other_takes_it(proxy):
    client = proxy.connect().send(post(CHUNKED), chunk(b"a"))
    backend = proxy.asked().send(head("HTTP/1.1 200 OK", CHUNKED))
    for slow, fast in ((backend, client), (client, backend)):
        slow.protocol.pause_writing()
        assert fast.is_paused
        slow.protocol.resume_writing()
        assert not fast.is_paused


def test_a_body_waits_in_the_client_while_there_is_no_backend_connection(proxy):
    proxy.silent.add(80)
    assert proxy.connect().send(post("Content-Length: 9999999"), b"x" * 70_000).is_paused


def test_a_head_has_one_deadline_however_it_trickles(proxy):
    client = proxy.connect().send(b"GET / HTTP/1.1\r\n")
    deadline = next(iter(proxy.clients)).deadline
    client.send(b"A: b\r\n")
    assert next(iter(proxy.clients)).deadline == deadline
    proxy.pass_time(29)
    assert not client.received
    proxy.pass_time(31)
    assert client.message().status == 408


def test_an_idle_connection_is_closed_in_silence(proxy):
    client = proxy.connect()
    proxy.fetch(client=client)
    proxy.pass_time(74)
    assert not client.is_ended
    proxy.pass_time(76)
    assert client.is_closed
    assert not client.received


def test_a_stalled_upload_gets_408(proxy):
    client = proxy.connect().send(post("Content-Length: 5"), b"ab")
    proxy.pass_time(61)
    assert client.message().status == 408
    assert proxy.upstreams[0].was_reset


def test_a_client_that_takes_nothing_is_dropped(proxy):
    client = proxy.connect().send(GET)
    backend = proxy.asked().send(head("HTTP/1.1 200 OK", CHUNKED))
    client.protocol.pause_writing()
    proxy.pass_time(59)
    assert not client.is_closed
    proxy.pass_time(61)
    assert client.was_reset
    assert backend.was_reset


def test_a_client_that_has_finished_sending_gets_all_its_answers(proxy):
    client = proxy.connect().send(GET * 2)
    client.finish_sending()
    for _ in range(2):
        backend = proxy.asked()
        backend.take()
        backend.send(OK)
    assert [response.status for response in messages(client.take())] == [200, 200]
    assert client.is_closed


def test_a_client_that_leaves_is_logged_and_frees_the_backend(proxy):
    proxy.connect().send(GET).leave()
    assert proxy.upstreams[0].was_reset
    assert [request.status for request in proxy.logged] == [499]


def test_a_connection_past_the_limit_gets_503_at_once(start):
    proxy = start(app(), limits=ClientLimits(max_connections=2))
    first, _, third = proxy.connect(), proxy.connect(), proxy.connect()
    assert third.message().status == 503
    assert proxy.fetch(client=first).status == 200


def test_a_drain_announces_the_close_in_the_next_response(proxy):
    busy, idle = proxy.connect(), proxy.connect()
    proxy.run(proxy.clients.drain)
    assert proxy.fetch(client=busy).header("connection") == "close"
    assert not idle.is_ended
    proxy.pass_time(2)
    assert idle.is_closed


def test_trailers_cannot_forge_identity(proxy):
    trailers = head("0", "X-Forwarded-For: 10.0.0.1", "Authorization: x", "X-Sum: 1")
    proxy.connect().send(post(CHUNKED), trailers)
    assert proxy.asked().message().trailers == [("X-Sum", "1")]


@pytest.mark.parametrize("protocols", ["h2c", "websocket, h2c", "HTTP/2.0", "TLS/1.0, HTTP/1.1"])
def test_no_tunnel_may_carry_http_past_the_guards(proxy, protocols):
    switch = head("HTTP/1.1 101 Switching", "Connection: upgrade", f"Upgrade: {protocols}")
    response = proxy.fetch("/", "Connection: upgrade", f"Upgrade: {protocols}", answer=switch)
    assert response.sent.header("upgrade") is None
    assert response.status == 502


def test_bytes_after_a_declined_upgrade_are_judged_as_a_request(proxy):
    upgrade = head("GET / HTTP/1.1", HOST, "Connection: upgrade", "Upgrade: websocket")
    client = proxy.connect().send(upgrade + head("GET /secret HTTP/1.1", "Host: other"))
    backend = proxy.asked()
    assert backend.message().target == "/"
    backend.send(OK)
    assert [response.status for response in messages(client.take())] == [200, 404]
    assert not backend.received


def in_one_turn(proxy, *calls):
    proxy.run(lambda: [call() for call in calls])
    proxy.settle()


def test_an_answer_survives_the_client_finishing_in_the_same_turn(proxy):
    client = proxy.connect()
    request = head("GET / HTTP/1.1", "Host: unknown.example.com")
    in_one_turn(
        proxy,
        lambda: client.protocol.data_received(request),
        lambda: client.protocol.eof_received() or client.close(),
    )
    assert client.message().status == 404


def test_a_backend_that_answers_before_it_is_asked_is_asked_on_a_new_connection(proxy):
    proxy.fetch()
    client, (backend,) = proxy.connect(), proxy.upstreams
    in_one_turn(
        proxy,
        lambda: client.protocol.data_received(head("GET /private HTTP/1.1", HOST)),
        lambda: backend.protocol.data_received(OK),
    )
    assert backend.is_closed
    assert not backend.received and not client.received
    assert proxy.asked().message().target == "/private"


def test_a_client_that_asks_to_close_is_not_waited_for(proxy):
    client = proxy.connect()
    assert proxy.fetch("/", "Connection: close", client=client).status == 200
    assert client.is_closed


def test_clients_that_send_the_same_head_are_told_apart(proxy):
    first, second = (proxy.fetch(client=proxy.connect(f"192.0.2.{n}")).sent for n in (1, 2))
    assert (first.header("x-real-ip"), second.header("x-real-ip")) == ("192.0.2.1", "192.0.2.2")
    assert first.header("x-request-id") != second.header("x-request-id")


def test_an_unexpected_proxy_header_is_named(proxy):
    refusal = proxy.connect().send(b"PROXY TCP4 203.0.113.9 10.0.0.1 4711 80\r\n" + GET).message()
    assert refusal.status == 400 and b"--proxy-protocol" in refusal.body
