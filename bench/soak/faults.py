"""Each fault breaks one part and mends it."""

import os
import random
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from bench.soak.churn import Churn
from bench.soak.network import HOME, partition
from bench.soak.system import OPEN, System
from e2e.harness.gateway import Proxy
from e2e.harness.processes import wait_until
from e2e.harness.redis import RedisNode
from e2e.limits.fleet import metric

_SHARDS = 3


class Kill(NamedTuple):
    proxy: Proxy
    moment: float


class Period(NamedTuple):
    began: float
    ended: float


class Faults:
    def __init__(self, system: System, churn: Churn, outage: float) -> None:
        """A part that does not come back by itself stays away for `outage` seconds."""
        self.kills: list[Kill] = []
        self.failovers: list[Period] = []
        self._system, self._churn, self._outage = system, churn, outage
        self._chance = random.Random(0)
        self.of_control = [
            self.kill_operator,
            self.kill_api_server,
            self.cut_a_proxy_from_operator,
            self.cut_operator_from_api_server,
        ]
        # The failovers are apart, so that no window of a limit meets both.
        self.of_data = [
            self.kill_worker,
            self.cut_a_proxy_from_redis,
            self.kill_primary,
            self.kill_proxy,
            self.cut_all_proxies_from_redis,
            self.cut_primary_from_its_peers,
        ]

    def kill_worker(self) -> None:
        proxy = self._system.proxies[1]
        os.kill(doomed := self._chance.choice(proxy.worker_pids()), signal.SIGKILL)
        self.kills.append(Kill(proxy, time.monotonic()))
        wait_until(lambda: len({*proxy.worker_pids()} - {doomed}) == proxy.workers, "a new worker")
        proxy.wait_ready()

    def kill_proxy(self) -> None:
        proxy = self._system.proxies.pop()
        self.kills.append(Kill(proxy, time.monotonic()))
        proxy.process.kill()
        self._system.proxies.append(self._system.new_proxy(proxy.machine, proxy.workers))

    def kill_operator(self) -> None:
        self._system.operator.process.kill()
        self._system.start_operator()

    def kill_api_server(self) -> None:
        self._system.cluster.api_server.kill()
        self._system.cluster.start_api_server()

    def kill_primary(self) -> None:
        with self._failover() as primary:
            primary.kill()
            wait_until(lambda: len(self._system.redis.primaries) == _SHARDS, "a failover")

    def cut_primary_from_its_peers(self) -> None:
        """One proxy loses it too. The other goes on asking it, and must find its successor."""
        redis, proxy = self._system.redis, self._chance.choice(self._system.proxies)
        with self._failover() as primary:
            peers = [node for node in redis.nodes if node is not primary]
            replicas = [node for node in peers if not node.is_primary]
            with partition(primary.machine, [each.machine for each in (proxy, *peers)]):
                (successor,) = wait_until(
                    lambda: [node for node in replicas if node.is_primary], "a failover"
                )
                series = f'store_up{{node="{successor.machine.address}:{successor.port}"}}'
                self._wait(lambda each: metric(each, series) == [1], "the new primary's use")
                time.sleep(self._outage)
                assert primary.is_primary, "the old primary has heard of its successor"

    def cut_a_proxy_from_redis(self) -> None:
        self._cut_from_redis([self._chance.choice(self._system.proxies)])

    def cut_all_proxies_from_redis(self) -> None:
        self._cut_from_redis(self._system.proxies)

    def cut_a_proxy_from_operator(self) -> None:
        """Edits must still reach the other."""
        proxies = self._system.proxies
        with partition(proxies[0].machine, [self._system.operator.machine]):
            time.sleep(self._outage)
            latest = self._churn.revision
            wait_until(lambda: any(_revision(each) > latest for each in proxies[1:]), "an edit", 90)
            assert _revision(proxies[0]) <= latest, "an edit has crossed the partition"

    def cut_operator_from_api_server(self) -> None:
        """Edits go on meanwhile, so it has to catch up."""
        with partition(self._system.operator.machine, [HOME]):
            time.sleep(self._outage)

    def wait_for_an_edit(self) -> None:
        """Until every proxy serves an edit made after now."""
        latest = self._churn.revision
        self._wait(lambda proxy: _revision(proxy) > latest, "an edit")

    def wait_for_redis(self) -> None:
        self._wait(lambda proxy: metric(proxy, "store_up") == [1] * _SHARDS, "Redis's use")

    @contextmanager
    def _failover(self) -> Iterator[RedisNode]:
        """Gives the primary that counts one of the limits, and has it rejoin afterwards."""
        redis, began = self._system.redis, time.monotonic()
        counters = wait_until(lambda: sorted(redis.keys("phasegate:*:window")), "a counter")
        yield redis.owner_of(self._chance.choice(counters))
        redis.start()
        self.failovers.append(Period(began, time.monotonic()))

    def _cut_from_redis(self, proxies: list[Proxy]) -> None:
        """The nodes still hear each other, so none takes over."""
        with ExitStack() as cuts:
            for proxy in proxies:
                nodes = [node.machine for node in self._system.redis.nodes]
                cuts.enter_context(partition(proxy.machine, nodes))
            self._wait(
                lambda proxy: metric(proxy, "store_up") == [proxy not in proxies] * _SHARDS,
                "the proxies that are cut off, and no other, to lose Redis",
            )
            time.sleep(self._outage)

    def _wait(self, holds: Callable[[Proxy], bool], what: str) -> None:
        wait_until(lambda: all(map(holds, self._system.proxies)), what, timeout=90)


def _revision(proxy: Proxy) -> int:
    return int(proxy.request("/", OPEN).header("x-revision"))
