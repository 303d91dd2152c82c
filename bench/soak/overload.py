"""Offers one worker twice what it can serve, from clients that do not wait for each other."""

import asyncio
import math
import statistics
import time
from collections.abc import AsyncIterator

import aiohttp

from bench.soak.system import COSTLY
from bench.soak.traffic import PATIENCE
from bench.soak.verdicts import Finding
from e2e.harness.gateway import Proxy
from e2e.limits.fleet import Outcome

_QUICK = 1.0


async def overload(proxy: Proxy, seconds: float) -> AsyncIterator[Finding]:
    """For `seconds` from the first 503."""
    ends = math.inf
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, timeout=PATIENCE) as session:

        async def fetch(url: str = proxy.url) -> Outcome:
            nonlocal ends
            sent, status = time.monotonic(), 0
            try:
                async with session.get(url, headers={"Host": COSTLY}) as response:
                    await response.read()
                    status = response.status
            except (aiohttp.ClientError, OSError):
                pass
            if status == 503:
                ends = min(ends, time.monotonic() + seconds)
            return Outcome(sent, time.monotonic(), status)

        async def offer(rate: float, seconds: float, url: str = proxy.url) -> list[Outcome]:
            tasks, start = [], time.monotonic()
            for number in range(round(rate * seconds)):
                if time.monotonic() > ends:
                    break
                await asyncio.sleep(start + number / rate - time.monotonic())
                tasks.append(asyncio.create_task(fetch(url)))
            return await asyncio.gather(*tasks)

        before = _cpu_seconds(proxy)
        for _ in range(10):
            await asyncio.gather(*(fetch() for _ in range(10)))
        capacity = 100 / (_cpu_seconds(proxy) - before)

        health = f"http://{proxy.machine.address}:{proxy.admin_port}/healthz"
        outcomes, probes = await asyncio.gather(
            offer(2 * capacity, 15 + seconds), offer(5, 15 + seconds, health)
        )
        await asyncio.sleep(1.5)
        afterwards = [await fetch() for _ in range(20)]

    served, shed = ([each for each in outcomes if each.status == code] for code in (200, 503))
    settled = [each.answered - each.sent for each in outcomes[-round(capacity) :]]
    yield Finding(
        bool(served and shed)
        and len(served + shed) == len(outcomes)
        and statistics.median(settled) < _QUICK,
        f"at twice its {capacity:.0f} costly requests a second, a worker served {len(served)} and "
        f"shed {len(shed)} of {len(outcomes)}; in the end it answered in "
        f"{statistics.median(settled):.2f} s, at worst {max(settled):.2f} s",
    )
    yield Finding({each.status for each in probes} == {200}, "it stayed live meanwhile")
    yield Finding(
        {each.status for each in afterwards} == {200}, "it served all requests 1.5 s later"
    )


def _cpu_seconds(proxy: Proxy) -> float:
    lines = proxy.admin("/metrics").body.decode().splitlines()
    name = "phasegate_worker_cpu_seconds_total "
    return next(float(line.removeprefix(name)) for line in lines if line.startswith(name))
