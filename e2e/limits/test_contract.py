"""What every store must do. Windows are long, so that nothing here depends on speed."""

import asyncio
from contextlib import AsyncExitStack, nullcontext

import pytest

from e2e.harness.redis import RedisCluster, RedisServer
from e2e.limits.workers import (
    Worker,
    admitted,
    burst,
    eventually,
    finish,
    headers,
    new_request,
    series,
    worker,
)

STORES = {
    "memory": nullcontext,
    "redis": lambda: RedisServer(password="p@ss/word #1"),
    "valkey-acl-tls": lambda: RedisServer(
        program="valkey-server", user="gate", password="secret", tls=True
    ),
    "cluster-acl-tls": lambda: RedisCluster(user="gate", password="secret", tls=True),
}


@pytest.fixture(scope="module", params=STORES)
def store(request):
    with STORES[request.param]() as store:
        yield store


@pytest.fixture
async def fleet(store):
    """Three proxies on Redis. Without it, one proxy."""
    async with AsyncExitStack() as stack:
        if store is None:
            workers = [await stack.enter_async_context(worker())] * 3
        else:
            store.flush()
            workers = [await stack.enter_async_context(worker(store.url)) for _ in range(3)]
        yield workers
        assert not any(count for each in workers for count in each.metric("fallbacks_total"))
    if store:
        assert -1 not in store.keys().values(), "every key expires"


def limit(fleet, id="limit", **step):
    return [each.limit(id, **step) for each in fleet]


async def test_a_burst_gets_exactly_the_allowance(fleet):
    senders = limit(fleet, rateLimit={"requests": 100, "per": "10m"})
    assert admitted(await burst(senders, 300)) == 100


async def test_a_series_gets_exactly_the_allowance_and_is_told_so(fleet):
    requests = await series(limit(fleet, rateLimit={"requests": 10, "per": "1h"}), 30)
    assert [request.status for request in requests] == [0] * 10 + [429] * 20
    told = [headers(request) for request in requests]
    assert {each["x-ratelimit-limit"] for each in told} == {"10"}
    assert [int(each["x-ratelimit-remaining"]) for each in told] == [*range(9, -1, -1)] + [0] * 20
    assert all(3400 < int(each["x-ratelimit-reset"]) <= 3600 for each in told)
    assert all(each["retry-after"] == each["x-ratelimit-reset"] for each in told[10:])
    assert not any("retry-after" in each for each in told[:10])


async def test_a_large_allowance_is_never_exceeded_and_is_all_usable(fleet):
    senders = limit(fleet, rateLimit={"requests": 3000, "per": "1h"})
    passed = admitted(await series(senders, 4000))
    assert 2900 <= passed <= 3000

    async def rest_is_used():
        nonlocal passed
        passed += admitted(await series(senders, 300))
        return passed >= 3000

    await eventually(rest_is_used, "unspent leases to come back")
    assert passed == 3000


async def test_remaining_counts_down_through_a_lease(fleet):
    requests = await series(limit(fleet[:1], rateLimit={"requests": 90_000, "per": "1h"}), 200)
    told = [int(headers(each)["x-ratelimit-remaining"]) for each in requests]
    assert told == list(range(89_999, 89_799, -1))


async def test_keys_and_steps_count_apart(fleet):
    step = {"requests": 2, "per": "1h", "key": "claims.sub"}
    users = ["ann", "Ann", "{a}b", "{a}c", "a\r\nb", "é\ud800", "x" * 9000, "x" * 9001, 7, ["a"]]
    for id in ("one", "two"):
        for user in users:
            senders = limit(fleet, id, rateLimit=step)
            assert admitted(await burst(senders, 4, claims={"sub": user})) == 2, user


async def test_requests_without_a_key_share_one_counter(fleet):
    senders = limit(fleet, rateLimit={"requests": 3, "per": "1h", "key": "claims.sub"})
    requests = [await senders[n % 3](ip=f"192.0.2.{n}") for n in range(9)]
    assert admitted(requests) == 3


async def test_changing_the_allowance_or_window_keeps_what_was_used(fleet):
    for requests, per, expected in [(5, "1h", 5), (8, "1h", 3), (4, "1h", 0), (10, "1d", 2)]:
        senders = limit(fleet, rateLimit={"requests": requests, "per": per})
        assert admitted(await burst(senders, 20)) == expected


async def test_the_allowance_can_come_from_a_claim(fleet):
    step = {"requests": "claims.plan", "defaultRequests": 2, "per": "1h", "key": "claims.sub"}
    senders = limit(fleet, rateLimit=step)
    for user, (plan, expected) in enumerate([(5, 5), ("7", 7), (0, 0), ("gold", 2), (-1, 2)]):
        requests = await burst(senders, 12, claims={"sub": user, "plan": plan})
        assert admitted(requests) == expected
        assert headers(requests[0])["x-ratelimit-limit"] == str(expected)


async def test_a_refused_cost_leaves_room_for_smaller_ones(fleet):
    send, *_ = limit(fleet, rateLimit={"requests": 10, "per": "1h", "cost": "vars.cost"})
    costs = [1, 6, 6, 11, 2, 2, 0, 1, 1]
    requests = await asyncio.gather(*(send(vars={"cost": cost}) for cost in costs))
    assert [request.status for request in requests] == [0, 0, 429, 429, 0, 429, 0, 0, 429]


async def test_count_when_counts_only_matching_responses(fleet):
    step = {"requests": 3, "per": "1h", "countWhen": "response.status == 401"}
    send, *_ = limit(fleet, rateLimit=step)
    seen = []
    for status in [200] * 10 + [401, 200, 499, 200, 401, 200]:
        request = await send()
        finish(request, status)
        seen.append(request.status)
    assert seen == [200] * 10 + [401, 200, 499, 200, 401, 429]


async def test_count_when_cannot_be_outrun_by_parallel_guesses(fleet):
    step = {"requests": 5, "per": "1h", "countWhen": "response.status == 401"}
    assert admitted(await burst(limit(fleet, rateLimit=step), 60)) == 5


async def test_a_dry_run_counts_but_does_not_refuse(fleet):
    step = {"requests": 4, "per": "1h"}
    senders = limit(fleet[:1], rateLimit=step | {"dryRun": True})
    requests = await burst(senders, 10)
    assert admitted(requests) == 10
    assert not any(request.response_headers for request in requests)
    assert [each.log_fields for each in requests].count({"dryRunRefusedBy": "limit"}) == 6
    assert fleet[0].metric("dry_run_refusals_total", "limit") == [6]
    assert admitted(await burst(limit(fleet, rateLimit=step), 3)) == 0


@pytest.mark.parametrize(
    "step",
    [
        {"rateLimit": {"requests": 2, "per": "1h"}},
        {"rateLimit": {"requests": 2, "per": "1h", "scope": "pod"}},
        {"throttle": {"rate": 1, "per": "1h", "burst": 1, "delay": False}},
        {"concurrencyLimit": {"max": 2}},
    ],
    ids=["window", "pod", "pace", "slots"],
)
async def test_a_preview_sees_the_counter_and_charges_nothing(fleet, step):
    send, preview = fleet[0].limit(**step), Worker(fleet[0].limiter.preview()).limit(**step)
    for status in (0, 0, 429):
        assert [each.status for each in await burst([preview], 4)] == [status] * 4
        assert (await send()).status == status
    assert fleet[0].limiter.most_refused(5) == [("limit", "192.0.2.1", 1)]


async def test_pod_scope_counts_for_each_proxy(fleet):
    senders = limit(fleet, rateLimit={"requests": 5, "per": "1h", "scope": "pod", "status": 503})
    requests = await burst(senders, 30)
    assert admitted(requests) == 5 * len(set(fleet))
    assert {request.status for request in requests} == {0, 503}


async def test_throttle_passes_the_burst_and_one_more(fleet):
    step = {"rate": 1, "per": "1h", "burst": 4, "delay": False}
    requests = await burst(limit(fleet, throttle=step), 30)
    assert admitted(requests) == 5
    assert all(3400 < int(headers(each)["retry-after"]) <= 3600 for each in requests if each.status)


async def test_throttle_queues_the_burst(fleet):
    send, *_ = limit(fleet, throttle={"rate": 1, "per": "1h", "burst": 2})
    tasks = [asyncio.create_task(send()) for _ in range(6)]
    assert [each.status for each in await asyncio.gather(tasks[0], *tasks[3:])] == [0] + [429] * 3
    assert tasks[1].cancel() and tasks[2].cancel()


async def test_concurrency_slots_are_exact_and_come_back(fleet):
    senders = limit(fleet, concurrencyLimit={"max": 7})
    for _ in range(3):
        held = []

        async def all_are_held(held=held):
            held.extend(await burst(senders, 30))
            return admitted(held) >= 7

        await eventually(all_are_held, "released slots to be free")
        assert admitted(held + await burst(senders, 30)) == 7
        for request in held:
            finish(request)
    await eventually(lambda: not any(w.limiter.slots.holdings for w in fleet), "an empty table")


async def test_a_client_that_leaves_while_waiting_holds_no_slot(fleet):
    action = fleet[0].action("limit", {"concurrencyLimit": {"max": 1}})
    request = new_request()
    if waiting := action(request):
        waiting.cancel()
    finish(request, 499)
    await eventually(lambda: not fleet[0].limiter.slots.holdings, "the slot to be given back")
    assert admitted(await burst(limit(fleet, concurrencyLimit={"max": 1}), 3)) == 1


async def test_slots_survive_an_edit_of_the_step(fleet):
    assert admitted(await burst(limit(fleet, concurrencyLimit={"max": 2}), 6)) == 2
    assert admitted(await burst(limit(fleet, concurrencyLimit={"max": 3}), 6)) == 1
