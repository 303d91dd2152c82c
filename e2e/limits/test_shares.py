"""However proxies come, go and lose Redis, their fallbacks add up to at most one allowance."""

import asyncio
import itertools
import random
from contextlib import AsyncExitStack
from unittest.mock import patch

import pytest

from e2e.limits.simulation import VirtualRedis, simulate
from e2e.limits.workers import admitted, series, worker
from phasegate_proxy.limiter.redis.script import numbers
from phasegate_proxy.limiter.rules import Claim

LIMITS = {
    "rateLimit": {"requests": 60, "per": "1h"},
    "throttle": {"rate": 1, "per": "1h", "burst": 59, "delay": False},
    "concurrencyLimit": {"max": 60},
}


class Proxies(AsyncExitStack):
    """Each has its own link to Redis."""

    def __init__(self, server):
        super().__init__()
        self._server, self._ids = server, itertools.count()
        self._exits = {}

    def link(self):
        return VirtualRedis(self._server.nodes[0], 0.0005)

    async def start(self, workers=1, port=None, then_wait=3.0):
        exits = await self.enter_async_context(AsyncExitStack())
        clock, address = asyncio.get_running_loop().time, port and ("", port)
        with patch("phasegate_proxy.limiter.worker.RedisClient", lambda *_: self.link()):
            proxy = await exits.enter_async_context(
                worker(self._server.url, clock, workers, address)
            )
        self._exits[proxy] = exits
        await asyncio.sleep(then_wait)
        return proxy

    async def stop(self, proxy):
        await self._exits.pop(proxy).aclose()

    async def kill(self, proxy):
        connect(proxy, "down")
        await self.stop(proxy)

    async def outage(self, kind="rateLimit"):
        """What each admits of a limit of 60, if all lose Redis for a moment."""
        id, counts = str(next(self._ids)), []
        for proxy in self._exits:
            before = connect(proxy, "down")
            counts.append(admitted(await series([proxy.limit(id, **{kind: LIMITS[kind]})], 61)))
            connect(proxy, before)
        return counts


def connect(proxy, state):
    link = proxy.limiter.stores.redis
    before, link.state = link.state, state
    return before


@pytest.fixture
def play(server):
    async def with_proxies(scenario):
        async with Proxies(server) as proxies:
            await scenario(proxies)

    return lambda scenario: simulate(server, lambda _: with_proxies(scenario), workers=0)


def test_a_proxy_that_is_cut_off_keeps_its_share_to_itself(play):
    async def scenario(proxies):
        alone, _ = await proxies.start(workers=2), await proxies.start()
        connect(alone, "down")
        await asyncio.sleep(60)
        assert await proxies.outage() == [40, 20]
        await proxies.start(then_wait=2.1)
        assert await proxies.outage() == [40, 10, 10]
        connect(alone, "up")
        await asyncio.sleep(4)
        assert await proxies.outage() == [30, 15, 15]

    play(scenario)


@pytest.mark.parametrize("kind", LIMITS)
def test_a_newcomer_gets_only_what_the_others_have_given_up(play, kind):
    async def scenario(proxies):
        await proxies.start(then_wait=0.5)
        newcomer = await proxies.start(workers=2, then_wait=0.1)
        assert await proxies.outage(kind) == [60, 0]
        await newcomer.limiter.wait_for_share()
        assert await proxies.outage(kind) == [20, 40]

    play(scenario)


def test_a_rollout_leaves_nothing_reserved(play):
    async def scenario(proxies):
        for old in [await proxies.start() for _ in range(3)]:
            await proxies.start()
            await proxies.stop(old)
        await asyncio.sleep(10)
        assert await proxies.outage() == [20, 20, 20]

    play(scenario)


def test_a_crash_loop_takes_over_its_own_share(play):
    async def scenario(proxies):
        await proxies.start(port=1)
        for _ in range(4):
            await proxies.kill(await proxies.start(port=2))
            await asyncio.sleep(10)
        await proxies.start(port=2)
        assert await proxies.outage() == [30, 30]

    play(scenario)


def test_the_share_of_a_dead_proxy_is_free_after_five_minutes(play):
    async def scenario(proxies):
        survivor = await proxies.start()
        await proxies.kill(await proxies.start())
        for minutes, expected in ((4, 30), (1, 60)):
            connect(survivor, "down")  # which spares the test its reports
            await asyncio.sleep(minutes * 60)
            connect(survivor, "up")
            await asyncio.sleep(8)
            assert await proxies.outage() == [expected]

    play(scenario)


def test_a_proxy_of_0_1_0_counts_and_is_counted(play):
    async def scenario(proxies):
        link, counts = proxies.link(), []
        claim = numbers(*Claim(0, 1, 2, 0, 4_000_000).parameters)
        link.run(Claim.script, b"phasegate:v1:proxies", (claim,), counts.append)
        await asyncio.sleep(0.1)
        await proxies.start(then_wait=0.1)
        assert await proxies.outage() == [20]
        link.run(Claim.script, b"phasegate:v1:proxies", (claim,), counts.append)
        await asyncio.sleep(0.1)
        assert counts == [0, 1]

    play(scenario)


def test_a_grant_that_a_later_report_has_disowned_is_not_used(play):
    async def scenario(proxies):
        proxy = await proxies.start()
        link, share = proxy.limiter.stores.redis, proxy.limiter.stores.fleet._share
        replies = []
        with patch.object(link, "run", lambda *call: replies.append(call[-1])):
            share.renew(link, 1, 1.0)
            share.renew(link, 1, 0.5)
        replies[0](numbers(1.0))
        assert await proxies.outage() == [30]

    play(scenario)


@pytest.mark.parametrize("seed", range(3))
def test_no_order_of_events_gives_out_more_than_the_whole(play, seed):
    async def scenario(proxies):
        chance, running = random.Random(seed), []
        for _ in range(40):
            event = chance.choice(["start", "start", "stop", "kill", "up", "up", "down", "deaf"])
            if event == "start" or not running:
                running.append(await proxies.start(chance.randint(1, 4), then_wait=0.01))
            elif event in ("stop", "kill"):
                await getattr(proxies, event)(running.pop(chance.randrange(len(running))))
            else:
                connect(chance.choice(running), event)
            for _ in range(chance.choice([1, 5, 40])):
                assert sum(each.metric("share")[0] for each in running) <= 1 + 1e-9
                await asyncio.sleep(0.23)

    play(scenario)
