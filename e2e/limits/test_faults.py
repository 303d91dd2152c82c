"""Redis fails, moves and forgets. The limiter must carry on, and come back by itself."""

import asyncio
import logging
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from redis.crc import key_slot

from e2e.harness.processes import free_port
from e2e.harness.redis import RedisCluster, RedisServer
from e2e.limits.workers import (
    admitted,
    burst,
    eventually,
    headers,
    series,
    worker,
)
from phasegate_proxy.limiter.stores import store_key

# With `deny`, an admission proves that Redis decided it.
STRICT = {"requests": 1000, "per": "1h", "onStoreFailure": "deny"}
CLIENTS = [f"192.0.2.{number}" for number in range(24)]


def key_of(client):
    return store_key("window", "limit", client)


async def remaining(send, client):
    """None if Redis did not decide."""
    left = headers(await send(ip=client)).get("x-ratelimit-remaining")
    return left and int(left)


async def until_all_are_counted(send):
    async def all_pass():
        return admitted(await asyncio.gather(*(send(ip=ip) for ip in CLIENTS))) == len(CLIENTS)

    await eventually(all_pass, "every key to be counted in Redis")


@pytest.fixture(scope="module")
def shared_cluster():
    with RedisCluster(replicas=1, node_timeout=1.5) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.start()
    shared_cluster.flush()
    return shared_cluster


@contextmanager
def paused(server):
    server.nodes[0].pause()
    try:
        yield
    finally:
        server.nodes[0].resume()


@asynccontextmanager
async def service(target, delay=0):
    """A fixed port that leads to the port `target()`, as a Service leads to a pod."""
    writers = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        await asyncio.sleep(delay)
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target())
            writers.extend([writer, far_writer])
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
        writer.close()

    port = free_port()
    async with await asyncio.start_server(relay, "127.0.0.1", port):
        yield f"redis://localhost:{port}"
        for writer in writers:
            writer.close()


async def test_a_flushed_script_cache_costs_nothing(cluster):
    async with worker(cluster.url) as proxy:
        send = proxy.limit(rateLimit=STRICT)
        for expected in (999, 998, 997):
            counts = await asyncio.gather(*(remaining(send, client) for client in CLIENTS))
            assert set(counts) == {expected}
            for node in cluster.nodes:
                node.command("SCRIPT", "FLUSH")


async def test_a_key_is_counted_exactly_while_its_slot_moves(cluster):
    key = key_of(CLIENTS[0])
    slot, source = key_slot(key), cluster.owner_of(key)
    target = next(node for node in cluster.primaries if node is not source)
    source_id, target_id = (node.command("CLUSTER", "MYID") for node in (source, target))
    moves = [
        (target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source_id),
        (source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id),
        (source, "MIGRATE", "127.0.0.1", target.port, key, 0, 10_000),
        (target, "SCRIPT", "FLUSH"),
        (target, "CLUSTER", "SETSLOT", slot, "NODE", target_id),
        (source, "CLUSTER", "SETSLOT", slot, "NODE", target_id),
    ]
    async with worker(cluster.url) as proxy:
        send = proxy.limit(rateLimit=STRICT)
        counts = [await remaining(send, CLIENTS[0])]
        for node, *command in moves:
            node.command(*command)
            counts += [await remaining(send, CLIENTS[0]) for _ in range(2)]
    assert counts == list(range(999, 986, -1))
    assert target.command("EXISTS", key)


@pytest.mark.parametrize("fault", ["kill", "pause"])
async def test_only_the_lost_shard_falls_back_until_its_replica_takes_over(cluster, fault, caplog):
    caplog.set_level(logging.INFO)
    lost = cluster.owner_of(key_of(CLIENTS[0]))
    unaffected = [ip for ip in CLIENTS if cluster.owner_of(key_of(ip)) is not lost]
    async with worker(f"redis://127.0.0.1:{lost.port}") as proxy:
        send = proxy.limit(rateLimit=STRICT)
        await until_all_are_counted(send)
        before = await remaining(send, CLIENTS[0])
        (replica,) = [n for n in cluster.nodes if n.command("ROLE")[2:3] == [lost.port]]
        key = key_of(CLIENTS[0])
        await eventually(
            lambda: (
                lost.command("INFO", "keyspace").count(b"keys=")
                and replica.command("DBSIZE") == lost.command("DBSIZE")
                and replica.command("ROLE")[4] >= lost.command("ROLE")[1]
            ),
            "replication",
        )

        getattr(lost, fault)()
        first, *others = await asyncio.gather(*(send(ip=ip) for ip in [CLIENTS[0], *unaffected]))
        assert (first.status, admitted(others)) == (429, len(unaffected))
        assert proxy.metric("fallbacks_total", "deny") == [1]

        await until_all_are_counted(send)
        assert await remaining(send, CLIENTS[0]) < before
        assert replica.command("EXISTS", key)
        await eventually(lambda: proxy.metric("store_up") == [1, 1, 1], "three live primaries")
        lost.kill()
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]
    assert f"127.0.0.1:{lost.port}" in caplog.records[0].message


async def test_every_node_can_change_its_address():
    with RedisCluster() as cluster:
        async with service(lambda: cluster.nodes[0].port) as url, worker(url) as proxy:
            send = proxy.limit(rateLimit=STRICT)
            await until_all_are_counted(send)
            cluster.stop()
            for node in cluster.nodes:
                node.move()
            await asyncio.to_thread(cluster.start)
            await until_all_are_counted(send)
            await eventually(lambda: proxy.metric("store_up") == [1, 1, 1], "old nodes to go")


async def test_a_proxy_starts_and_limits_while_redis_is_down():
    with RedisServer() as server:
        server.stop()
        async with worker(server.url) as proxy:
            assert (
                admitted(await burst([proxy.limit(rateLimit={"requests": 4, "per": "1h"})], 9)) == 4
            )
            assert proxy.metric("store_up") == [0]
            await asyncio.to_thread(server.start)
            await until_all_are_counted(proxy.limit(rateLimit=STRICT))
            assert proxy.metric("store_up") == [1]


async def test_a_call_that_timed_out_is_not_sent_again(server):
    server.flush()
    async with worker(server.url) as proxy:
        send = proxy.limit(rateLimit=STRICT)
        assert await remaining(send, CLIENTS[0]) == 999
        with paused(server):
            assert admitted(await series([send], 20, ip=CLIENTS[0])) == 0
            assert proxy.metric("store_up") == [0]
        await eventually(lambda: proxy.metric("store_up") == [1], "recovery")
        assert await remaining(send, CLIENTS[0]) >= 997


async def test_requests_admitted_during_a_hiccup_are_counted_after_it(server, caplog):
    server.flush()
    async with worker(server.url) as proxy:
        send = proxy.limit(rateLimit={"requests": 10, "per": "1h"})
        with paused(server):
            assert admitted(await burst([send], 4)) == 4
        assert proxy.metric("fallbacks_total", "local") == [4]
        assert admitted(await series([send], 30)) == 6
    assert not caplog.records


async def test_a_late_event_loop_is_not_taken_for_an_outage(server):
    server.flush()
    async with worker(server.url) as proxy:
        send = proxy.limit(rateLimit=STRICT)
        for turns_before_the_stall in range(4):
            requests = asyncio.ensure_future(burst([send], 3))
            for _ in range(turns_before_the_stall):
                await asyncio.sleep(0)
            time.sleep(0.3)  # noqa: ASYNC251
            assert admitted(await requests) == 3


async def test_a_slow_first_connection_is_not_taken_for_an_outage(server):
    async with service(lambda: server.nodes[0].port, delay=0.3) as url, worker(url) as proxy:
        assert (await proxy.limit(rateLimit=STRICT)()).status == 0


async def test_a_proxy_starts_while_redis_is_silent(server):
    with paused(server):
        async with worker(server.url) as proxy:
            assert (await proxy.limit(rateLimit={"requests": 1, "per": "1h"})()).status == 0
            assert "no answer" in proxy.limiter.shards()[f"127.0.0.1:{server.nodes[0].port}"]


@pytest.mark.parametrize(
    ("harm", "cure", "cause"),
    [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "OOM"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "NOREPLICAS"),
        ("ACL SETUSER default -@scripting", "ACL SETUSER default +@all", "NOPERM"),
    ],
)
async def test_a_server_that_answers_but_cannot_count_is_down(server, caplog, harm, cure, cause):
    async with worker(server.url) as proxy:
        send = proxy.limit(rateLimit=STRICT)
        await until_all_are_counted(send)
        server.nodes[0].command(*harm.split())
        try:
            assert (await send()).status == 429
            await eventually(lambda: proxy.metric("store_up") == [0], "the breaker to open")
        finally:
            server.nodes[0].command(*cure.split())
        await until_all_are_counted(send)
    (line,) = caplog.messages
    assert cause in line


async def test_one_damaged_key_affects_only_itself(server):
    server.flush()
    server.nodes[0].command("LPUSH", key_of("192.0.2.99"), "junk")
    async with worker(server.url) as proxy:
        send = proxy.limit(rateLimit=STRICT)
        for _ in range(5):
            assert (await send(ip="192.0.2.99")).status == 429
            assert (await send()).status == 0


async def test_a_wrong_password_is_named_but_not_shown(caplog):
    with RedisServer(password="right") as server:
        async with worker(server.url.replace("right", "hunter2")) as proxy:
            assert (await proxy.limit(rateLimit=STRICT)()).status == 429
    assert "refused the user name or password" in caplog.text
    assert "hunter2" not in caplog.text


async def test_the_password_can_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("PHASEGATE_REDIS_PASSWORD", "right\n")
    with RedisServer(password="right") as server:
        async with worker(server.url.replace(":right@", "") + "/3") as proxy:
            await until_all_are_counted(proxy.limit(rateLimit=STRICT))
        assert "db3" in server.nodes[0].info("INFO", "keyspace")


async def test_an_untrusted_certificate_is_refused(caplog):
    with RedisServer(tls=True) as server:
        async with worker(urlsplit(server.url)._replace(query="").geturl()) as proxy:
            assert (await proxy.limit(rateLimit=STRICT)()).status == 429
    assert "CERTIFICATE_VERIFY_FAILED" in caplog.text


async def test_many_keys_at_once_are_all_counted_and_few_are_remembered(server, monkeypatch):
    monkeypatch.setattr("phasegate_proxy.limiter.meter.MOST_ACCOUNTS", 20)
    server.flush()
    async with worker(server.url) as proxy:
        send = proxy.limit(rateLimit={"requests": 2, "per": "1h", "key": "claims.sub"})
        for expected in (300, 300, 0):
            requests = await asyncio.gather(*(send(claims={"sub": n}) for n in range(300)))
            assert admitted(requests) == expected
        assert len(proxy.limiter._ledger.accounts) == 20


async def test_a_worker_that_stops_gives_its_leases_back(server):
    server.flush()
    step = {"requests": 100_000, "per": "1h"}
    async with worker(server.url) as proxy:
        await series([proxy.limit(rateLimit=step)], 500)
    async with worker(server.url) as proxy:
        assert await remaining(proxy.limit(rateLimit=step), "192.0.2.1") == 100_000 - 501
