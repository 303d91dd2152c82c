"""Real proxies on three primaries and three replicas. bench/limits.py measures the same."""

import asyncio
import os
import signal
from contextlib import ExitStack

import pytest

from e2e.harness import manifests
from e2e.harness.backends import Scripted
from e2e.harness.processes import descendants, wait_until
from e2e.harness.redis import RedisCluster
from e2e.limits.fleet import fleet, limited, load, metric, passed, wait_until_counted

HOURLY = {"rateLimit": {"requests": 100, "per": "1h"}}


@pytest.fixture(scope="module")
def cluster():
    with RedisCluster(replicas=1, node_timeout=1.5, password="secret") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def slow_backend():
    with Scripted() as backend:
        yield backend


@pytest.fixture(scope="module")
def proxies(cluster, slow_backend, tmp_path_factory):
    objects = [
        limited("hourly", HOURLY),
        limited("small", {"rateLimit": {"requests": 10, "per": "1h"}}),
        limited("vast", {"rateLimit": {"requests": 1_000_000, "per": "1m"}}),
        limited("brief", {"rateLimit": {"requests": 5, "per": "1s"}}),
        limited("paced", {"throttle": {"rate": 50, "burst": 2}}),
        manifests.ingress(paths={"/": "slow"}),
        manifests.service("slow", slow_backend),
        manifests.policy(access=[{"concurrencyLimit": {"max": 2}}]),
    ]
    with fleet(tmp_path_factory.mktemp("fleet"), cluster.url, objects) as proxies:
        yield proxies


def test_the_first_requests_after_readiness_are_counted_exactly(proxies):
    statuses = [
        proxies[number % 3].request("/", "small.test", headers={"X-Key": "key"}).status
        for number in range(30)
    ]
    assert statuses == [200] * 10 + [429] * 20


async def test_a_burst_gets_exactly_the_allowance(proxies):
    assert passed(await load(proxies, "hourly", 300)) == 100
    refusal = proxies[0].request("/", "hourly.test", headers={"X-Key": "key"})
    assert refusal.status == 429
    assert refusal.all("x-ratelimit-remaining") == ["0"]
    assert 3400 < int(refusal.header("retry-after")) <= 3600


@pytest.mark.parametrize(
    ("host", "allowed", "most_scripts"), [("vast", 10_000, 200), ("hourly", 100, 100 + 100)]
)
async def test_a_hot_key_and_a_flood_seldom_reach_redis(
    proxies, cluster, host, allowed, most_scripts
):
    before = cluster.scripts_run()
    assert passed(await load(proxies, host, 10_000, keys=["hot"])) == allowed
    assert cluster.scripts_run() - before <= most_scripts


async def test_every_key_expires(proxies, cluster):
    for host in ("brief", "paced"):
        assert passed(await load(proxies, host, 400, keys=range(20))) >= 20
        assert -1 not in cluster.keys().values()


@pytest.mark.parametrize("fault", ["kill", "pause"])
async def test_losing_a_primary_fails_no_request(proxies, cluster, fault):
    wait_until_counted(proxies)
    lost = cluster.primaries[1]
    keys = [f"{fault}-{number}" for number in range(30)]
    traffic = asyncio.create_task(load(proxies, "hourly", 6000, 3000, keys))
    await asyncio.sleep(0.3)
    getattr(lost, fault)()
    assert 2400 <= passed(await traffic) <= 6000

    wait_until_counted(proxies)
    keys = [f"after-{key}" for key in keys[:10]]
    assert passed(await load(proxies, "hourly", 1500, keys=keys)) == 1000
    lost.kill()
    cluster.start()


async def test_without_redis_the_proxies_split_the_allowance(proxies, cluster):
    logged = [proxy.process.output().count("Redis is unavailable") for proxy in proxies]
    cluster.stop()
    wait_until(lambda: not any(up for proxy in proxies for up in metric(proxy, "store_up")))
    assert passed(await load(proxies, "hourly", 600, keys=["outage"])) == 100
    assert passed(await load(proxies[:1], "hourly", 600, keys=["skewed"])) == 25
    for proxy, before in zip(proxies, logged, strict=True):
        assert proxy.process.output().count("Redis is unavailable") == before + 1

    cluster.start()
    wait_until_counted(proxies)
    assert passed(await load(proxies[:1], "hourly", 600, keys=["recovered"])) == 100


def test_the_slots_of_a_killed_proxy_free_themselves(proxies, slow_backend):
    doomed, survivor = proxies[-1], proxies[0]
    with ExitStack() as stack:
        for _ in range(2):
            client = stack.enter_context(doomed.connect())
            client.send(b"GET / HTTP/1.1\r\nHost: %b\r\n\r\n" % manifests.HOST.encode())
            stack.enter_context(slow_backend.accept())
        assert survivor.request().status == 429

        for pid in descendants(doomed.process.pid):
            os.kill(pid, signal.SIGKILL)
        doomed.process.stop()
        wait_until(lambda: metric(survivor, "fleet_workers") == [6], "the fleet to shrink")
        stack.close()
        slow_backend.close()
        wait_until(lambda: survivor.request().status != 429, "the slots to lapse")
