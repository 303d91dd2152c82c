"""Eight workers in four proxies on one Redis, and paced traffic for them."""

import asyncio
import random
import time
from bisect import bisect_right
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import NamedTuple

from e2e.harness import manifests
from e2e.harness.gateway import Gateway
from e2e.harness.processes import wait_until

PROXIES, WORKERS_EACH = 4, 2


def limited(name, step):
    """Host NAME.test, which answers 200 past one limit whose key is the X-Key header."""
    ((kind, settings),) = step.items()
    access = [{kind: {"key": "request.headers['x-key']", **settings}}]
    return [
        manifests.ingress(name, f"{name}.test"),
        manifests.policy(name, name, access=access, content={"respond": {}}),
    ]


def metric(proxy, name):
    """The values of the series that start with `name`."""
    lines = proxy.admin("/metrics").body.decode().splitlines()
    prefix = f"phasegate_limiter_{name}"
    return [float(line.split()[-1]) for line in lines if line.startswith(prefix)]


@contextmanager
def fleet(folder, redis_url, objects):
    with ExitStack() as stack:
        proxies = [
            stack.enter_context(
                Gateway(
                    folder / str(number),
                    manifests.service("web"),
                    objects,
                    arguments=["--redis", redis_url, "--access-log", "off"],
                    workers=WORKERS_EACH,
                )
            )
            for number in range(PROXIES)
        ]
        for proxy in proxies:
            proxy.wait_ready()
        yield proxies


def wait_until_counted(proxies):
    """Until every worker reaches every shard, and every proxy has its share."""
    wait_until(
        lambda: all(
            all(metric(proxy, "store_up"))
            and metric(proxy, "fleet_workers") == [len(proxies) * WORKERS_EACH]
            and metric(proxy, "share") == [1 / len(proxies)]
            for proxy in proxies
        ),
        "the proxies to count each other",
    )


class Outcome(NamedTuple):
    sent: float
    answered: float
    status: int


class _Client(asyncio.Protocol):
    """Sends one request at a time. Every answer is small enough to arrive in one piece."""

    def __init__(self, idle, outcomes):
        self._idle, self._outcomes = idle, outcomes

    def connection_made(self, transport):
        self.transport = transport
        self._idle.put_nowait(self)

    def send(self, host, key):
        self._sent = time.monotonic()
        self.transport.write(
            f"GET / HTTP/1.1\r\nHost: {host}.test\r\nX-Key: {key}\r\n\r\n".encode()
        )

    def data_received(self, data):
        self._outcomes.append(Outcome(self._sent, time.monotonic(), int(data[9:12])))
        self._idle.put_nowait(self)


@asynccontextmanager
async def _clients(proxies, connections, outcomes):
    loop, pools = asyncio.get_running_loop(), [asyncio.Queue() for _ in proxies]
    with ExitStack() as stack:
        for proxy, pool in zip(proxies, pools, strict=True):
            for _ in range(connections):
                transport, _ = await loop.create_connection(
                    lambda pool=pool: _Client(pool, outcomes), "127.0.0.1", proxy.http_port
                )
                stack.callback(transport.close)
        yield pools
        for pool in pools:
            for _ in range(connections):
                await pool.get()


async def load(proxies, host, count, rate=1e9, keys=("key",), weights=None, connections=75):
    """Send `count` requests at an even `rate`, to proxies chosen by weight."""
    chance, outcomes = random.Random(0), []
    async with _clients(proxies, connections, outcomes) as pools:
        choices = chance.choices(pools, weights, k=count)
        started = time.monotonic()
        for number, pool in enumerate(choices):
            if (ahead := started + number / rate - time.monotonic()) > 0.001:
                await asyncio.sleep(ahead)
            (await pool.get()).send(host, keys[number % len(keys)])
    return outcomes


def surely_within(outcomes, span):
    """The most admitted requests that were both sent and answered inside one window."""
    admitted = sorted(outcome for outcome in outcomes if outcome.status == 200)
    sent = [outcome.sent for outcome in admitted]
    return max(
        sum(each.answered < start + span for each in admitted[i : bisect_right(sent, start + span)])
        for i, start in enumerate(sent)
    )


def passed(outcomes):
    assert {outcome.status for outcome in outcomes} <= {200, 429}
    return sum(outcome.status == 200 for outcome in outcomes)
