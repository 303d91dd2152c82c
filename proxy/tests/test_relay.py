from collections import Counter

import pytest
from memory_proxy import HOST, OK, app, endpoint, messages

from e2e.harness.manifests import platform_policy, policy, service
from e2e.harness.wire import chunk, head

GET = head("GET / HTTP/1.1", HOST)
DOWN = head("HTTP/1.1 503 Down", "Content-Length: 0")


def relaying(ports=(80,), **settings):
    return app(policy(content={"proxy": settings}), ports=ports)


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "PATCH"])
def test_a_request_that_may_have_had_an_effect_is_never_sent_again(start, method):
    proxy = start(app(ports=(1, 2)))
    client = proxy.connect().send(head(f"{method} / HTTP/1.1", HOST))
    proxy.asked().leave()
    assert client.message().status == 502
    assert len(proxy.upstreams) == 1


def test_a_body_moves_on_whole_when_a_connection_is_refused(start):
    proxy = start(app(ports=(1, 2)))
    proxy.refusing.add(1)
    for _ in range(4):
        client = proxy.connect().send(head("POST / HTTP/1.1", HOST, "Content-Length: 2") + b"hi")
        backend = proxy.asked()
        assert backend.message().body == b"hi"
        backend.send(OK)
        assert client.message().status == 200


def test_a_silent_endpoint_is_left_for_another_after_the_connect_timeout(start):
    proxy = start(app(ports=(1, 2)))
    proxy.silent |= {1, 2}
    client = proxy.connect().send(GET)
    proxy.silent.clear()
    proxy.pass_time(6)
    proxy.asked().send(OK)
    assert client.message().status == 200


def test_attempts_are_bounded(start):
    proxy = start(app(ports=range(1, 10)))
    proxy.refusing.update(range(1, 10))
    assert proxy.fetch().status == 502
    assert proxy.logged[0].attempts == 3


def test_a_silent_backend_gives_504_and_is_not_asked_again(start):
    proxy = start(app(ports=(1, 2)))
    client = proxy.connect().send(GET)
    proxy.pass_time(59)
    assert not client.received
    proxy.pass_time(61)
    assert client.message().status == 504
    assert [backend.was_reset for backend in proxy.upstreams] == [True]


def test_a_stream_may_be_silent_for_the_idle_timeout(proxy):
    client = proxy.connect().send(GET)
    proxy.asked().send(head("HTTP/1.1 200 OK", "Transfer-Encoding: chunked"), chunk(b"a"))
    proxy.pass_time(3599)
    assert not client.is_ended
    proxy.pass_time(3601)
    assert client.is_closed
    assert not client.take().endswith(b"0\r\n\r\n"), "a cut response must not look whole"


def test_a_listed_status_is_retried_for_safe_methods_only(start):
    proxy = start(relaying(ports=(1, 2), retries={"statuses": [503]}))
    assert proxy.fetch(method="POST", answer=DOWN).status == 503
    client = proxy.connect().send(GET)
    first = proxy.asked()
    first.take()
    first.send(DOWN)
    assert proxy.asked().send(OK).port != first.port
    assert client.message().status == 200


def test_a_failing_endpoint_is_avoided_across_updates(start):
    proxy = start(app(ports=(1, 2)))
    proxy.refusing.add(1)
    assert {proxy.fetch().status for _ in range(6)} == {200}
    proxy.refusing.clear()
    proxy.apply(app(policy(access=[{"require": "true"}]), ports=(1, 2, 3)))
    assert {proxy.fetch().port for _ in range(6)} == {2, 3}


def test_the_last_endpoint_is_never_avoided(proxy):
    proxy.refusing.add(80)
    assert {proxy.fetch().status for _ in range(5)} == {502}
    proxy.refusing.clear()
    assert proxy.fetch().status == 200


def test_an_unrelated_change_keeps_the_pool(proxy):
    proxy.fetch()
    proxy.apply(relaying(ports=(80, 81), timeouts={"read": "5s"}))
    assert Counter(proxy.fetch().port for _ in range(4)) == {80: 2, 81: 2}
    assert [backend.port for backend in proxy.upstreams] == [80, 81]


def test_a_removed_endpoint_finishes_its_request_and_then_closes(proxy):
    client = proxy.connect().send(GET)
    proxy.apply(app(ports=(81,)))
    backend = proxy.asked().send(OK)
    assert client.message().body == b"ok"
    assert backend.is_closed


def test_a_backend_that_appears_later_is_used(start):
    proxy = start(app()[0])
    assert proxy.fetch().status == 503
    proxy.apply(app())
    assert proxy.fetch().status == 200
    proxy.apply(app()[0])
    assert proxy.fetch().status == 503


@pytest.mark.parametrize(
    "answer",
    [
        OK + OK,
        head("HTTP/1.1 204 None") + b"junk",
        head("HTTP/1.1 200 OK", "Content-Length: 0", "Connection: close"),
        head("HTTP/1.0 200 OK", "Content-Length: 0"),
    ],
)
def test_a_connection_in_doubt_is_not_used_for_another_client(proxy, answer):
    proxy.fetch(answer=answer)
    assert proxy.upstreams[0].is_closed


def test_bytes_on_an_idle_connection_never_reach_a_client(proxy):
    proxy.fetch()
    assert proxy.upstreams[0].send(OK).is_closed


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 200 OK\nX-A: b c\nContent-Length: 2\n\nok",
        b"HTTP/1.1 200\r\nX-A: b\r\n c\r\nContent-Length: 2\r\n\r\nok",
        b"HTTP/1.1 200 OK\r\nX-A : b c\r\nContent-Length: 2\r\n\r\nok",
    ],
)
def test_a_sloppy_head_is_mended(proxy, answer):
    response = proxy.fetch(answer=answer)
    assert (response.header("x-a"), response.body) == ("b c", b"ok")


@pytest.mark.parametrize(
    "answer",
    [
        b"SSH-2.0-OpenSSH\r\n",
        head("HTTP/1.1 200 OK", "Content-Length: 1", "Transfer-Encoding: chunked"),
        head("HTTP/1.1 200 OK", "Content-Length: 1", "Content-Length: 2"),
        head("HTTP/1.1 200 OK", "A: " + "a" * 70_000),
    ],
    ids=range(4),
)
def test_an_unreadable_answer_gives_502_and_a_cause_in_the_log(proxy, answer):
    assert proxy.fetch(answer=answer).status == 502
    assert "malformed" in proxy.logged[0].failure


def test_a_backend_that_accepts_early_still_gets_the_whole_body(proxy):
    client = proxy.connect().send(head("POST / HTTP/1.1", HOST, "Content-Length: 4"), b"ab")
    backend = proxy.asked().send(OK)
    assert client.message().status == 200
    client.send(b"cd")
    assert backend.message().body == b"abcd"
    assert proxy.fetch(client=client).status == 200
    assert len(proxy.upstreams) == 1


def test_a_tenant_can_lower_the_platforms_body_limit_but_not_raise_it(start):
    ceiling = platform_policy(content={"proxy": {"maxBodySize": 10}})
    for own, passing in ((5, 5), (20, 10)):
        proxy = start(relaying(maxBodySize=own), ceiling)
        for size in (passing, passing + 1):
            framing = "Transfer-Encoding: chunked"
            client = proxy.connect().send(head("POST / HTTP/1.1", HOST, framing))
            client.send(chunk(b"x" * size), b"0\r\n\r\n")
            assert [m.status for m in messages(client.take())] == [413] * (size > passing)


def test_single_settings_merge_and_the_narrower_target_wins(start):
    wide = platform_policy(content={"proxy": {"timeouts": {"read": "9s", "connect": "1s"}}})
    proxy = start(relaying(timeouts={"read": "2s"}), wide)
    proxy.connect().send(GET)
    (relay,) = proxy.gateway.relays
    assert (relay.plan.read_timeout, relay.plan.connect_timeout) == (2, 1)


def test_the_breaker_opens_and_spares_the_backend(start):
    proxy = start(relaying(circuitBreaker={"failures": 2}))
    assert [bool(proxy.fetch(answer=DOWN).sent) for _ in range(4)] == [True, True, False, False]


def test_a_lost_endpoint_moves_only_its_own_keys(start):
    hashing = {"balancing": {"method": "consistentHash", "key": "request.path"}}
    proxy = start(relaying(ports=range(1, 6), **hashing))
    before = [proxy.fetch(f"/{key}").port for key in range(200)]
    proxy.apply(relaying(ports=range(1, 5), **hashing))
    after = [proxy.fetch(f"/{key}").port for key in range(200)]
    assert min(Counter(before).values()) > 20
    assert {old for old, new in zip(before, after, strict=True) if old != new} == {5}


def test_a_stalled_mirror_is_bounded_and_holds_nothing_up(start):
    mirror = {"service": {"name": "copy", "port": 80}}
    proxy = start(relaying(mirror=mirror), service("copy", endpoint(9)))
    proxy.silent.add(9)
    assert {proxy.fetch().status for _ in range(100)} == {200}
    assert (len(proxy.gateway.relays), proxy.gateway.mirrors.dropped) == (64, 36)
