import time

import pytest
from memory_http2 import connect
from memory_proxy import HOST, OK, messages

from e2e.harness.wire import head
from phasegate_proxy import traffic_clock
from phasegate_proxy.overload import Overload


def after(turns):
    """A worker that has been through these turns, each as (seconds, CPU seconds)."""
    overload, now, cpu_time = Overload(), 0.0, 0.0
    for seconds, cpu_seconds in [(0.05, 0), *turns]:
        now, cpu_time = now + seconds, cpu_time + cpu_seconds
        overload.observe(now, cpu_time)
    return overload


@pytest.mark.parametrize(
    "turns",
    [
        [(0.2, 0.2)] * 1000,
        [(9, 9), *[(0.05, 0.04)] * 10] * 10,
        [(5, 0.02)] * 100,
    ],
    ids=["saturated with a short queue", "large jobs", "starved of CPU"],
)
def test_what_is_not_overload(turns, caplog):
    assert not after(turns).is_on
    assert not caplog.records


def test_one_large_configuration_after_another_is_not_overload(cpu):
    overload = Overload()
    for second in range(10):
        with traffic_clock.stopped():
            cpu.seconds += 1
        overload.observe(second, traffic_clock.now())
        assert not overload.is_on


def test_shedding_lasts_until_a_second_passes_without_it(caplog):
    overload = after([(0.4, 0.4), (0.1, 0.05), (1.0, 1.0)])
    assert overload.is_on
    for turn in range(100):
        now = 2 + turn / 8
        overload.shed += 1
        overload.observe(now, now)
        assert overload.is_on and now < overload.sheds_after <= now + 0.1
    overload.observe(now + 0.9, now)
    assert overload.is_on
    overload.observe(now + 1.1, now)
    assert not overload.is_on
    assert len(caplog.records) == 1


def test_nothing_new_is_served_while_the_line_for_connections_is_slow():
    overload = after([])
    overload.observe(time.monotonic(), 0, longest_wait=0.4)
    assert not overload.is_on
    overload.observe(time.monotonic() - 0.001, 0, longest_wait=0.6)
    assert overload.is_on and overload.sheds()


@pytest.fixture
def overload(proxy):
    proxy.clients.overload.is_on = True
    return proxy.clients.overload


def test_only_a_request_past_the_time_for_serving_is_shed(proxy, overload):
    client = proxy.connect()
    response = proxy.fetch(client=client)
    assert (response.status, response.header("retry-after"), response.sent) == (503, "1", None)
    overload.sheds_after = time.monotonic() + 3600
    assert proxy.fetch(client=client).status == 200
    assert (overload.shed, len(proxy.logged)) == (1, 1)


def test_each_pipelined_request_gets_its_own_refusal(proxy, overload):
    client = proxy.connect().send(head("GET / HTTP/1.1", HOST) * 2000)
    assert [each.status for each in messages(client.take())] == [503] * 2000
    assert not client.is_ended


@pytest.mark.parametrize(
    "framing", ["Content-Length: 100", "Transfer-Encoding: chunked", "Connection: close"]
)
def test_what_follows_a_shed_head_is_never_taken_for_a_request(proxy, overload, framing):
    inner = head("GET /inner HTTP/1.1", HOST)
    client = proxy.connect().send(head("POST / HTTP/1.1", HOST, framing) + inner)
    overload.is_on = False
    response = client.send(inner).message()
    assert (response.status, response.header("connection")) == (503, "close")
    assert client.is_ended and not proxy.upstreams


def test_an_http2_connection_outlives_its_shed_streams(proxy, overload):
    client = connect(proxy)
    client.send(client.request(1), client.request(3, method="POST", end=False))
    assert [client[stream].message.status for stream in (1, 3)] == [503, 503]
    overload.is_on = False
    client.send(client.request(5))
    proxy.asked().send(OK)
    assert (client[5].message.body, overload.shed) == (b"ok", 2)


def test_a_client_that_pipelines_is_read_no_faster_than_it_is_refused(proxy, overload):
    client = proxy.connect()
    request = head("GET / HTTP/1.1", HOST, "Padding: " + "x" * 1000)

    async def read_once():
        client.protocol.data_received(request * 200)
        return client.is_paused

    assert proxy.loop.run_until_complete(read_once())
    proxy.settle()
    assert len(messages(client.take())) == 200 and not client.is_paused
