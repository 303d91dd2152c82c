"""Each fault breaks one part and mends it."""

import os
import random
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bench.soak.churn import Churn
from bench.soak.network import partition
from bench.soak.system import OPEN, System
from e2e.harness.gateway import Proxy
from e2e.harness.processes import wait_until
from e2e.limits.fleet import metric


class Kill(NamedTuple):
    proxy: Proxy
    moment: float


def children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for each in lists for child in each.read_text().split()]


def workers(proxy: Proxy) -> list[int]:
    """They are the children of the fork server."""
    return [worker for child in children(proxy.process.pid) for worker in children(child)]


class Faults:
    def __init__(self, system: System, churn: Churn, outage: float) -> None:
        """A part that does not come back by itself stays away for `outage` seconds."""
        self.kills: list[Kill] = []
        self.failovers: list[tuple[float, float]] = []
        self._system, self._churn, self._outage = system, churn, outage
        self._chance = random.Random(0)
        self.of_control = [self.kill_operator, self.kill_api_server, self.partition_control_plane]
        self.of_data = [self.kill_worker, self.kill_primary, self.partition_redis, self.kill_proxy]

    def kill_worker(self) -> None:
        proxy = self._system.proxies[1]
        os.kill(doomed := self._chance.choice(workers(proxy)), signal.SIGKILL)
        self.kills.append(Kill(proxy, time.monotonic()))
        wait_until(lambda: len({*workers(proxy)} - {doomed}) == proxy.workers, "a new worker")
        proxy.wait_ready()

    def kill_proxy(self) -> None:
        proxy = self._system.proxies.pop()
        self.kills.append(Kill(proxy, time.monotonic()))
        proxy.process.kill()
        self._system.proxies.append(self._system.new_proxy(proxy.workers))

    def kill_operator(self) -> None:
        self._system.operator.process.kill()
        self._system.start_operator()

    def kill_api_server(self) -> None:
        self._system.cluster.api_server.kill()
        self._system.cluster.start_api_server()

    def kill_primary(self) -> None:
        redis, began = self._system.redis, time.monotonic()
        self._chance.choice(redis.primaries).kill()
        wait_until(lambda: len(redis.primaries) == 3, "a failover")
        redis.start()
        self.failovers.append((began, time.monotonic()))

    def partition_redis(self) -> None:
        """The nodes still hear each other, so none takes over."""
        with partition(*(node.port for node in self._system.redis.primaries)):
            time.sleep(self._outage)

    def partition_control_plane(self) -> None:
        with partition(self._system.cluster.port, self._system.operator.port):
            time.sleep(self._outage)

    def wait_for_an_edit(self) -> None:
        """Until every proxy serves an edit made after now."""
        revision = self._churn.revision
        self._wait(lambda proxy: int(proxy.request("/", OPEN).header("x-revision")) > revision)

    def wait_for_redis(self) -> None:
        self._wait(lambda proxy: metric(proxy, "store_up") == [1, 1, 1])

    def _wait(self, is_whole: Callable[[Proxy], bool]) -> None:
        wait_until(lambda: all(map(is_whole, self._system.proxies)), "recovery", timeout=90)
