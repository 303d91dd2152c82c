"""Many requests in one turn of the loop, to a backend that has no connection yet."""

import asyncio
import errno
import random
from collections import Counter
from itertools import pairwise

import pytest
from memory_proxy import HOST, OK, app

from e2e.harness.manifests import policy
from e2e.harness.wire import head
from phasegate_core import snapshot
from phasegate_proxy import traffic_clock
from phasegate_proxy.upstream import openings
from phasegate_proxy.upstream.http1_pool import KEPT_CONNECTIONS, SURPLUS_SECONDS

BURST = 1000


def burst(proxy, each_turn=lambda clients: None, size=BURST):
    clients = [proxy.connect() for _ in range(size)]

    async def play():
        for number, client in enumerate(clients):
            client.protocol.data_received(head(f"GET /{number} HTTP/1.1", HOST))
        for _ in range(100):
            await asyncio.sleep(0)
            each_turn(clients)

    proxy.loop.run_until_complete(play())
    proxy.settle()
    return clients


def echo(proxy, chance=None):
    """Each backend connection answers with its request's target, and by `chance` then closes."""
    for backend in [end for end in proxy.upstreams if end.received and not end.is_closed]:
        target = backend.take().split()[1]
        answer = head("HTTP/1.1 200 OK", f"Content-Length: {len(target)}") + target
        backend.protocol.data_received(answer)
        if chance and chance.random() < 0.2:
            backend.close()


def open_connections(proxy):
    return sum(not backend.is_closed for backend in proxy.upstreams)


def test_a_quick_backend_carries_a_burst_on_few_connections(proxy):
    clients = burst(proxy, lambda _: echo(proxy))
    assert [client.message().body for client in clients] == [b"/%d" % n for n in range(BURST)]
    assert len(proxy.upstreams) < BURST / 2


def test_a_slow_backend_gets_a_connection_for_each_request(proxy):
    burst(proxy)
    assert sum(bool(backend.received) for backend in proxy.upstreams) == BURST


def test_however_long_the_line_a_turn_opens_only_so_many(proxy, cpu):
    totals = [0]
    burst(proxy, lambda _: totals.append(len(proxy.upstreams)), 5000)
    assert max(after - before for before, after in pairwise(totals)) == openings.MOST_PER_TURN


def test_surplus_connections_outlast_a_lull_but_not_a_pause(proxy):
    for _ in range(2):
        burst(proxy)
        proxy.run(echo, proxy)
        proxy.pass_time(0)
        assert open_connections(proxy) == len(proxy.upstreams) == BURST
    proxy.pass_time(SURPLUS_SECONDS + 1)
    assert open_connections(proxy) == KEPT_CONNECTIONS


@pytest.mark.parametrize("seed", range(5))
def test_answers_reach_the_right_clients_while_both_sides_hang_up(proxy, seed):
    chance = random.Random(seed)

    def each_turn(clients):
        echo(proxy, chance)
        for client in chance.sample(clients, 3):
            client.close()

    clients = burst(proxy, each_turn, 400)
    staying = {number: client for number, client in enumerate(clients) if not client.is_closed}
    assert staying
    assert all(client.message().body == b"/%d" % number for number, client in staying.items())
    assert not proxy.gateway.relays
    proxy.pass_time(3600)
    assert open_connections(proxy) == 0


def test_time_in_line_does_not_count_as_time_to_connect(start):
    proxy = start(app(policy(content={"proxy": {"timeouts": {"connect": "1ms"}}})))
    clients = burst(proxy, lambda _: proxy.gateway.relays.expire_due(proxy.loop.time() + 1))
    assert not any(client.received for client in clients)


def test_a_total_timeout_in_line_is_not_the_endpoints_fault(start, caplog):
    settings = {"timeouts": {"total": "1ms"}, "circuitBreaker": {"failures": 1}}
    proxy = start(app(policy(content={"proxy": settings})))
    proxy.configuration.backends.openings.take = lambda: False
    for _ in range(5):
        client = proxy.connect().send(head("GET / HTTP/1.1", HOST))
        proxy.loop.run_until_complete(asyncio.sleep(0.002))
        proxy.settle()
        assert client.message().status == 504
    assert not caplog.records


def test_connections_that_come_free_in_the_turn_of_a_burst_carry_it(proxy):
    burst(proxy, size=200)
    clients = [proxy.connect() for _ in range(200)]

    def one_turn():
        for client in clients:
            client.protocol.data_received(head("GET / HTTP/1.1", HOST))
        echo(proxy)

    proxy.run(one_turn)
    proxy.settle()
    assert sum(bool(backend.received) for backend in proxy.upstreams) == len(proxy.upstreams) == 200


def test_a_change_of_configuration_is_not_time_in_line(proxy, cpu):
    line = proxy.configuration.backends.openings

    def configure(_):
        with traffic_clock.stopped():
            cpu.seconds += 2 * openings.LONGEST_WAIT
            assert line.longest_wait() == 0
        assert line.longest_wait() == 0

    assert not any(client.received for client in burst(proxy, configure))


def test_a_line_that_has_waited_too_long_is_refused_without_blame(proxy, monkeypatch, caplog):
    monkeypatch.setattr(openings, "LONGEST_WAIT", 1e-9)
    clients = burst(proxy)
    proxy.run(echo, proxy)
    proxy.settle()
    statuses = Counter(client.message().status for client in clients)
    assert statuses == {200: openings.PER_TURN, 503: BURST - openings.PER_TURN}
    assert not caplog.records


def test_running_out_of_descriptors_is_not_the_backends_fault(proxy, caplog):
    async def exhausted(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    connect, proxy.loop.create_connection = proxy.loop.create_connection, exhausted
    for _ in range(5):
        response = proxy.fetch()
        assert response.status == 503 and b"Too many open files" in response.body
    assert not caplog.records
    proxy.loop.create_connection = connect
    assert proxy.fetch(answer=OK).status == 200


def test_bodies_and_upgrades_wait_in_line_while_their_endpoint_is_removed(proxy):
    clients = [proxy.connect() for _ in range(300)]
    upgrade = head("GET / HTTP/1.1", HOST, "Connection: Upgrade", "Upgrade: websocket")
    upload = head("POST / HTTP/1.1", HOST, "Content-Length: 6")
    backend = proxy.configuration.backends.get("demo/web:80")

    async def play():
        for number, client in enumerate(clients):
            client.protocol.data_received(upload + b"%3d" % number if number % 2 else upgrade)
        await asyncio.sleep(0)
        backend.update(snapshot.Backend())
        for client in clients[1::2]:
            client.protocol.data_received(b"end")

    proxy.loop.run_until_complete(play())
    proxy.settle()
    sent = [end.message() for end in proxy.upstreams]
    assert [each.body for each in sent[1::2]] == [b"%3dend" % n for n in range(1, 300, 2)]
    assert [each.header("upgrade") for each in sent[::2]] == ["websocket"] * 150
    proxy.run(lambda: [end.protocol.data_received(OK) for end in proxy.upstreams])
    proxy.settle()
    assert {client.message().status for client in clients} == {200}
    assert open_connections(proxy) == 0
