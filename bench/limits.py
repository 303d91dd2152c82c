"""Measures the limiter: `python -m bench.limits [steps] [keys] [accuracy] [calls] [faults]`.

The first two run in this process, on one Redis. The rest use eight workers in four proxies, on a
cluster of three primaries and three replicas, with default settings.
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from e2e.harness.processes import memory_mib
from e2e.harness.redis import RedisCluster, RedisServer
from e2e.limits.fleet import fleet, limited, load, metric, passed, surely_within, wait_until_counted
from e2e.limits.workers import finish, new_request, worker

LIMITS = {
    "100-1m": {"rateLimit": {"requests": 100, "per": "1m"}},
    "10-1s": {"rateLimit": {"requests": 10, "per": "1s"}},
    "1000-1s": {"rateLimit": {"requests": 1000, "per": "1s"}},
    "12500-1s": {"rateLimit": {"requests": 12_500, "per": "1s"}},
    "1000000-1m": {"rateLimit": {"requests": 1_000_000, "per": "1m"}},
    "throttle": {"throttle": {"rate": 50, "burst": 2}},
}


def per_user(requests):
    return {"rateLimit": {"requests": requests, "per": "1h", "key": "claims.sub"}}


async def send_to_step(action, users):
    """CPU seconds spent on one request for each of `users`, 200 at a time."""
    spent = 0.0
    for start in range(0, len(users), 200):
        requests = [new_request(claims={"sub": f"u{user}"}) for user in users[start : start + 200]]
        started = time.process_time()
        outcomes = list(map(action, requests))
        spent += time.process_time() - started
        if waiting := [outcome for outcome in outcomes if asyncio.isfuture(outcome)]:
            started = time.process_time()
            await asyncio.gather(*waiting)
            spent += time.process_time() - started
        for request in requests:
            finish(request)
    return spent


def redis_seconds(server):
    usage = server.nodes[0].info("INFO", "cpu")
    return float(usage["used_cpu_sys"]) + float(usage["used_cpu_user"])


async def steps(server):
    few, many = list(range(100)) * 2000, range(100_000)
    for store, url in (("Redis", server.url), ("memory", None)):
        async with worker(url) as proxy:
            for name, step, users in [
                ("100 hot keys", per_user(10**9), few),
                ("100,000 cold keys", per_user(10**9), many),
                ("refused flood", per_user(1), few),
            ]:
                before = redis_seconds(server)
                spent = await send_to_step(proxy.action(name, step), users)
                print(
                    f"{store}, {name}: {spent / len(users) * 1e6:.2f} µs in the worker,",
                    f"{(redis_seconds(server) - before) / len(users) * 1e6:.2f} µs in Redis",
                )


async def keys(server):
    for store, url in (("Redis", server.url), ("memory", None)):
        server.flush()
        async with worker(url) as proxy:
            action, sizes = proxy.action("keys", per_user(100)), []
            for start in range(0, 1_000_000, 250_000):
                await send_to_step(action, range(start, start + 250_000))
                sizes.append(f"{memory_mib(os.getpid()):.0f}")
            print(f"{store}: MiB resident after each 250,000 keys: {', '.join(sizes)}")
            if url:
                used = int(server.nodes[0].info("INFO", "memory")["used_memory"])
                print(f"Redis holds {used / 1e6:.0f} bytes a key")


def fallbacks(proxies):
    return int(sum(count for proxy in proxies for count in metric(proxy, "fallbacks_total")))


async def accuracy(cluster, proxies):
    print("Burst of 300 against 100 a minute:", passed(await load(proxies, "100-1m", 300)), "pass")
    for allowance in (10, 1000):
        for name, weights in (("even", None), ("skewed", (97, 1, 1, 1))):
            for factor in (0.8, 3):
                rate, key = allowance * factor, f"{name} {factor}"
                outcomes = await load(
                    proxies, f"{allowance}-1s", int(rate * 5), rate, [key], weights
                )
                print(
                    f"{allowance} a second, {name} traffic at {factor:.0%}:",
                    f"{len(outcomes) - passed(outcomes)} refused,",
                    f"{passed(outcomes) / allowance / 5:.1%} of the allowance used,",
                    f"busiest second {surely_within(outcomes, 1)}",
                )
    outcomes = await load(proxies, "throttle", 1000, 200)
    print(f"Throttle of 50 a second, burst 2, for 5 s at 200 a second: {passed(outcomes)} pass")


async def calls(cluster, proxies):
    for name, host, rate, options in [
        ("One key", "1000000-1m", 10_000, {}),
        ("One key", "12500-1s", 10_000, {}),
        (
            "100 keys on one proxy",
            "1000000-1m",
            10_000,
            {"keys": range(100), "weights": (1, 0, 0, 0)},
        ),
        ("A flood", "100-1m", 5000, {"keys": ["flood"]}),
    ]:
        await asyncio.sleep(5)  # until earlier leases are settled
        before = cluster.scripts_run()
        outcomes = await load(proxies, host, rate * 5, rate, **options)
        print(
            f"{name} at {len(outcomes) / (outcomes[-1].answered - outcomes[0].sent):.0f} a second",
            f"against {host}: {(cluster.scripts_run() - before) / len(outcomes):.4f} scripts",
            f"a request, {passed(outcomes)} pass",
        )


async def faults(cluster, proxies):
    users = [f"user {number}" for number in range(100_000)]

    def counting_resumes():
        started = time.monotonic()
        while not all(all(metric(proxy, "store_up")) for proxy in proxies):
            time.sleep(0.1)
        return time.monotonic() - started

    def lose_a_primary(fault):
        lost = cluster.primaries[1]
        others = [node for node in cluster.nodes if node is not lost]
        getattr(lost, fault)()
        while sum(node.is_primary for node in others) < 3:
            time.sleep(0.05)
        resumed = counting_resumes()
        lost.kill()
        return resumed

    def lose_everything():
        cluster.stop()
        time.sleep(2)
        cluster.start()
        return counting_resumes()

    for name, fault in [
        ("No fault", lambda: 0),
        ("Primary killed", lambda: lose_a_primary("kill")),
        ("Primary paused", lambda: lose_a_primary("pause")),
        ("All of Redis stopped", lose_everything),
    ]:
        traffic = asyncio.create_task(load(proxies, "100-1m", 8000, 1000, users))
        await asyncio.sleep(1)
        resumed = await asyncio.to_thread(fault)
        outcomes = await traffic
        print(
            f"{name}: {len(outcomes) - passed(outcomes)} of {len(outcomes)} not answered 200,",
            f"slowest {max(each.answered - each.sent for each in outcomes) * 1000:.0f} ms,",
            f"shared counting resumed {resumed:.1f} s after Redis did",
        )
        cluster.start()
        wait_until_counted(proxies)


async def main(chosen):
    in_process = [part for part in (steps, keys) if part.__name__ in chosen or not chosen]
    on_fleet = [part for part in (accuracy, calls, faults) if part.__name__ in chosen or not chosen]
    if len(in_process + on_fleet) < len(chosen):
        sys.exit(__doc__)
    for part in in_process:
        with RedisServer() as server:
            await part(server)
    if not on_fleet:
        return
    objects = [limited(name, step) for name, step in LIMITS.items()]
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisCluster(replicas=1) as cluster,
        fleet(Path(folder), cluster.url, objects) as proxies,
    ):
        wait_until_counted(proxies)
        for part in on_fleet:
            before = fallbacks(proxies)
            await part(cluster, proxies)
            print(f"Decisions made without Redis meanwhile: {fallbacks(proxies) - before}")


if __name__ == "__main__":
    uvloop.run(main(set(sys.argv[1:])))
