"""Eight workers in virtual time: what is admitted, when, and at what cost to Redis."""

import asyncio
import random

import pytest

from e2e.limits.simulation import busiest, passed, simulate, traffic
from e2e.limits.workers import admitted, burst, finish, headers, series

EVEN, SKEWED, ONE_BUSY = (1,) * 8, (93,) + (1,) * 7, (1,)
ROUND_TRIP = 0.0005


def window(requests, seconds=1, **more):
    return {"rateLimit": {"requests": requests, "per": f"{seconds}s", **more}}


def play(server, step, arrivals, **options):
    """The decisions, and the calls to Redis for each request."""

    async def scenario(simulation):
        decisions = await simulation.play(step, arrivals)
        return decisions, simulation.redis and simulation.redis.calls / len(decisions)

    return simulate(server, scenario, **options)


@pytest.mark.parametrize("weights", [EVEN, SKEWED], ids=["even", "skewed"])
@pytest.mark.parametrize("load", [1.2, 4])
@pytest.mark.parametrize(("requests", "span"), [(25, 1), (100, 60), (1000, 1), (1100, 20)])
def test_overload_uses_the_allowance_and_no_more(server, requests, span, load, weights):
    arrivals = traffic(load * requests / span, 4 * span, weights, steady=requests < 1000)
    decisions, _ = play(server, window(requests, span), arrivals)
    assert busiest(decisions, span - ROUND_TRIP) <= requests
    assert passed(decisions) >= 0.9 * 4 * requests


@pytest.mark.parametrize("weights", [EVEN, SKEWED, ONE_BUSY], ids=["even", "skewed", "one"])
@pytest.mark.parametrize(
    ("requests", "span", "clump"), [(5, 1, 1), (25, 1, 1), (2000, 1, 1), (2000, 60, 20)]
)
def test_a_steady_client_at_80_percent_is_not_refused(server, requests, span, clump, weights):
    arrivals = traffic(0.8 * requests / span, 4 * span, weights, steady=True, clump=clump)
    decisions, _ = play(server, window(requests, span), arrivals, workers=len(weights))
    assert passed(decisions) == len(decisions)


def test_a_small_limit_decides_as_one_perfect_counter(server_or_none):
    arrivals = [(round(time, 2) + 0.001 * index, index, key) for time, index, key in traffic(9, 60)]
    arrivals = sorted(set(arrivals))
    decisions, _ = play(server_or_none, window(10, 2.0005), arrivals, round_trip=0.0001)
    log = []
    for time, _, _ in arrivals:
        if sum(earlier > time - 2.0005 for earlier in log) < 10:
            log.append(time)
    assert sorted(each.arrived for each in decisions if each.admitted) == log


@pytest.mark.parametrize("seed", range(8))
def test_no_pattern_of_traffic_exceeds_the_allowance(server_or_none, seed):
    chance = random.Random(seed)
    requests, span = chance.choice([3, 40, 300, 1200]), chance.choice([1, 2, 10])
    round_trip = chance.choice([0.0002, 0.003, 0.02])
    arrivals, start = [], 0.0
    while len(arrivals) < 4000:
        weights = [chance.random() ** 4 for _ in range(3)]
        rate = requests / span * chance.choice([0.1, 0.5, 1, 3, 30])
        length = min(span * chance.random(), 1000 / rate)
        phase = traffic(rate, length, weights, clump=chance.choice([1, 9]), seed=chance.random())
        arrivals += [(start + time, index, key) for time, index, key in phase]
        start += length + span * chance.choice([0, 0, 0.9])
    step = window(requests, span)
    decisions, _ = play(server_or_none, step, arrivals, workers=3, round_trip=round_trip)
    assert requests / 2 < busiest(decisions, span - round_trip) <= requests


@pytest.mark.parametrize(
    "step",
    [
        window(1_000_000, 60),
        window(12_500),
        window(5000),
        {"throttle": {"rate": 12_500, "burst": 5000, "delay": False}},
    ],
    ids=["far below", "near", "over", "throttle"],
)
def test_a_hot_key_seldom_calls_redis(server, step):
    _, calls = play(server, step, traffic(10_000, 3))
    assert calls <= 0.02


@pytest.mark.parametrize("step", [window(100_000, 60), window(100_000)])
def test_many_keys_far_below_their_limits_seldom_call_redis(server, step):
    _, calls = play(server, step, traffic(10_000, 3, ONE_BUSY, keys=100))
    assert calls <= 0.02


def test_a_flood_is_refused_from_memory(server):
    decisions, calls = play(server, window(100, 60), traffic(5000, 5))
    assert passed(decisions) == 100
    assert calls <= 0.01


def test_a_leased_throttle_is_ahead_by_at_most_a_tenth_of_a_second(server):
    step = {"throttle": {"rate": 1000, "burst": 199, "delay": False}}
    decisions, _ = play(server, step, traffic(4000, 3, SKEWED))
    for span in (0.05, 1, 3):
        assert busiest(decisions, span) <= 200 + 1000 * (span + 0.1)
    assert passed(decisions) >= 0.9 * 3000


def test_unspent_leases_do_not_eat_a_long_quota(server):
    async def scenario(simulation):
        step = window(10_000, 86_400)
        for visit in range(10):
            arrivals = traffic(1000, 0.1, steady=True, seed=visit)[:100]
            assert passed(await simulation.play(step, arrivals)) == 100
            await asyncio.sleep(12)
        return headers(await simulation.workers[0].limit(**step)(ip="key-0"))

    assert simulate(server, scenario)["x-ratelimit-remaining"] == "8999"


def test_retry_after_is_when_a_request_passes_again(server_or_none):
    async def scenario(simulation):
        send = simulation.workers[0].limit(**window(2, 60))
        await send()
        await asyncio.sleep(20.5)
        await send()
        assert headers(await send())["retry-after"] == "40"
        await asyncio.sleep(1)
        assert headers(await send())["retry-after"] == "39"
        await asyncio.sleep(38)
        assert headers(await send())["retry-after"] == "1"
        await asyncio.sleep(0.5)
        assert [request.status for request in await series([send], 2)] == [0, 429]

    simulate(server_or_none, scenario)


def test_throttle_spaces_its_queue_across_workers(server_or_none):
    step = {"throttle": {"rate": 50, "burst": 2}}
    decisions, _ = play(server_or_none, step, [(0, index, "key") for index in range(5)])
    delays = [each.decided for each in decisions if each.admitted]
    assert delays == pytest.approx([0, 0.02, 0.04], abs=0.001)


@pytest.mark.parametrize("step", [window(2, 10), {"throttle": {"rate": 1, "per": "5s"}}])
def test_a_clock_that_steps_back_does_not_lock_a_key(server, step):
    async def scenario(simulation):
        send = simulation.workers[0].limit(**step)
        await series([send], 3)
        simulation.redis.skew -= 3600 * 10**6
        await asyncio.sleep(3)
        assert (await send()).status == 429
        await asyncio.sleep(10)
        assert (await send()).status == 0

    simulate(server, scenario)


@pytest.mark.parametrize(("mode", "expected"), [("local", 40), ("allow", 200), ("deny", 0)])
@pytest.mark.parametrize("state", ["down", "silent"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("rateLimit", {"requests": 43, "per": "1h"}),
        ("throttle", {"rate": 1, "per": "1h", "burst": 42, "delay": False}),
        ("concurrencyLimit", {"max": 43}),
    ],
)
def test_without_redis_each_proxy_follows_the_failure_mode(
    server, kind, settings, state, mode, expected
):
    async def scenario(simulation):
        simulation.redis.state = state
        step = {kind: settings | {"onStoreFailure": mode}}
        decisions = await simulation.play(step, traffic(100, 2, (1,) * 4, steady=True)[:200])
        assert passed(decisions) == expected
        assert max(each.decided - each.arrived for each in decisions) <= 0.076

    simulate(server, scenario, workers=4)


def test_a_share_has_room_for_one_costly_request(server):
    async def scenario(simulation):
        simulation.redis.state = "down"
        send = simulation.workers[0].limit(**window(100, 60, cost=50))
        assert admitted(await series([send], 3)) == 1

    simulate(server, scenario)


def test_refusals_are_tallied_for_a_while(server_or_none):
    async def scenario(simulation):
        (worker,) = simulation.workers
        by_address = worker.limit("ip", **window(1, 600))
        by_secret = worker.limit("key", **window(1, 600, key="request.headers['x-key']"))
        await series([by_address], 4)
        await series([by_secret], 3, headers=b"\r\nX-Key: hunter2")
        await series([by_address], 2, ip="192.0.2.2")
        assert worker.limiter.most_refused(2) == [
            ("ip", "192.0.2.1", 3),
            ("key", "sha256:f52fbd32", 2),
        ]
        await asyncio.sleep(21)
        assert worker.limiter.most_refused(2) == []

    simulate(server_or_none, scenario, workers=1)


def test_shares_survive_an_outage_and_follow_the_fleet(server):
    async def scenario(simulation):
        *others, last = simulation.workers
        simulation.redis.state = "down"
        await asyncio.sleep(30)
        simulation.redis.state = "up"
        for _ in range(60):
            await asyncio.sleep(0.1)
            assert [each.metric("fleet_workers") for each in simulation.workers] == [[4]] * 4
        last.limiter._timer.cancel()  # as if killed
        await asyncio.sleep(10)
        assert [each.metric("fleet_workers") for each in others] == [[3]] * 3

    simulate(server, scenario, workers=4)


def test_one_deadline_covers_all_limits_of_a_request(server):
    async def scenario(simulation):
        simulation.redis.state = "silent"
        loop, (worker,) = asyncio.get_running_loop(), simulation.workers
        steps = [window(5), {"throttle": {"rate": 5}}, {"concurrencyLimit": {"max": 5}}] * 2
        started, request = loop.time(), None
        for number, step in enumerate(steps):
            request = await worker.limit(str(number), **step)(request)
        assert request.status == 0
        assert loop.time() - started <= 0.096

    simulate(server, scenario, workers=1)


def test_a_refused_key_stays_refused_through_an_outage(server):
    async def scenario(simulation):
        send = simulation.workers[0].limit(**window(5, 60))
        assert admitted(await series([send], 6)) == 5
        simulation.redis.state = "down"
        await asyncio.sleep(50)
        assert admitted(await series([send], 6)) == 0
        await asyncio.sleep(10)
        assert admitted(await series([send], 6)) == 5

    simulate(server, scenario, workers=1)


def test_slots_last_as_long_as_their_worker_and_no_longer(server):
    async def scenario(simulation):
        first, second = simulation.workers
        senders = [each.limit(concurrencyLimit={"max": 3}) for each in simulation.workers]
        assert admitted(await burst(senders[:1], 3)) == 3
        await asyncio.sleep(60)
        assert admitted(await burst(senders[1:], 3)) == 0

        server.flush()
        await asyncio.sleep(3.1)
        assert admitted(await burst(senders[1:], 3)) == 0

        first.limiter.slots.close()  # as if killed: it neither renews nor releases
        await asyncio.sleep(10.1)
        requests = await burst(senders[1:], 5)
        assert admitted(requests) == 3
        for request in requests:
            finish(request)
        await asyncio.sleep(0.01)
        assert not second.limiter.slots.holdings

    simulate(server, scenario, workers=2)


@pytest.mark.parametrize("seed", range(4))
def test_requests_in_flight_never_exceed_the_maximum(server_or_none, seed):
    chance, in_flight, peaks = random.Random(seed), set(), []

    async def client(send):
        for _ in range(60):
            request = await send()
            if request.status == 0:
                in_flight.add(id(request))
                peaks.append(len(in_flight))
                await asyncio.sleep(chance.expovariate(500))
                in_flight.remove(id(request))
            finish(request)
            await asyncio.sleep(chance.expovariate(1000))

    async def scenario(simulation):
        senders = [each.limit(concurrencyLimit={"max": 5}) for each in simulation.workers]
        await asyncio.gather(*map(client, senders * 6))
        await asyncio.sleep(0.01)
        assert max(peaks) == admitted(await burst(senders, 12)) == 5

    simulate(server_or_none, scenario, workers=3)


def test_idle_keys_are_forgotten(server):
    async def scenario(simulation):
        (worker,) = simulation.workers
        await simulation.play(window(5000), traffic(1000, 1, ONE_BUSY, keys=300))
        assert worker.limiter._ledger.accounts
        await asyncio.sleep(60)
        assert not worker.limiter._ledger.accounts

    simulate(server, scenario, workers=1)
