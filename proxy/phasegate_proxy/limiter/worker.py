"""One worker's limiter. Its state outlives the steps that use it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from operator import itemgetter
from weakref import WeakValueDictionary

from phasegate_proxy.limiter.deadlines import Deadlines
from phasegate_proxy.limiter.fleet import Fleet
from phasegate_proxy.limiter.memory import FOREVER, Change, SharedMemory
from phasegate_proxy.limiter.meter import Ledger, Meter, Terms
from phasegate_proxy.limiter.preview import PreviewMeter, PreviewSlots
from phasegate_proxy.limiter.redis.client import RedisClient
from phasegate_proxy.limiter.settings import LimiterSettings
from phasegate_proxy.limiter.slots import Slots
from phasegate_proxy.limiter.stores import Stores
from phasegate_proxy.limiter.tallies import Tally
from phasegate_proxy.telemetry.metrics import Metric, Sample

_LONGEST_START = 5.0
_LONGEST_WAIT_FOR_SHARE = 2.5
_TALLY_TURNS = 10

_STORE_UP = Metric(
    "phasegate_limiter_store_up", "gauge", "Whether a Redis primary answers.", ("node",), "min"
)
_CALLS = Metric("phasegate_limiter_store_calls_total", "counter", "Scripts sent to Redis.")
_FALLBACKS = Metric(
    "phasegate_limiter_fallbacks_total",
    "counter",
    "Decisions made by onStoreFailure instead of by Redis.",
    ("mode",),
)
_FLEET = Metric(
    "phasegate_limiter_fleet_workers", "gauge", "Live workers of all proxies.", merge="max"
)
_SHARE = Metric(
    "phasegate_limiter_share",
    "gauge",
    "The part of each limit that this proxy may admit without Redis.",
    merge="min",
)
_EVICTIONS = Metric(
    "phasegate_limiter_evictions_total", "counter", "Live counters dropped from full shared memory."
)
_DRY_RUNS = Metric(
    "phasegate_limiter_dry_run_refusals_total",
    "counter",
    "Requests that a dryRun limit would have refused.",
    ("step",),
)

logger = logging.getLogger("phasegate_proxy.limiter")


class Limiter:
    def __init__(
        self,
        settings: LimiterSettings,
        worker_index: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.settings, self.worker_index = settings, worker_index
        deadlines = Deadlines(clock)
        memory = SharedMemory(settings.folder, clock)
        redis = settings.redis
        self.stores = Stores(
            memory=memory,
            redis=RedisClient(redis, deadlines, self._report_health) if redis else None,
            timeout=redis.timeout if redis else 0.0,
            fleet=Fleet(memory, settings),
            clock=clock,
            deadlines=deadlines,
            fallbacks={"local": 0, "allow": 0, "deny": 0},
        )
        self.slots = Slots(self.stores)
        self._ledger = Ledger()
        self._meter_type = Meter
        self._meters: WeakValueDictionary[Terms, Meter] = WeakValueDictionary()
        self._tallies: WeakValueDictionary[str, Tally] = WeakValueDictionary()
        self._timer: asyncio.TimerHandle | None = None

    async def start(self) -> None:
        """Returns once Redis is reached or found down, so that the first request counts too."""
        if redis := self.stores.redis:
            redis.start()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_START):
                    await redis.settled.wait()
        # Workers take their turns at different points of the second.
        self._keep_house(1, 1.0 - self.worker_index / self.settings.workers)

    async def wait_for_share(self) -> None:
        """The others make room within a second. Until then, one slow reply would mean a refusal."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT_FOR_SHARE):
                while self.stores.redis and not self.stores.fleet.has_reservation:
                    if any(self.shards().values()):
                        return
                    await asyncio.sleep(0.02)

    def _keep_house(self, turn: int, next_in: float = 1.0) -> None:
        self._timer = asyncio.get_running_loop().call_later(next_in, self._keep_house, turn + 1)
        if self.stores.redis:
            self.stores.fleet.report(self.stores.redis)
        self._ledger.sweep(self.stores.clock())
        if turn % _TALLY_TURNS == 0:
            for tally in self._tallies.values():
                tally.age()

    async def close(self) -> None:
        """Gives unspent leases and the proxy's share back."""
        if self._timer:
            self._timer.cancel()
        self._ledger.close()
        if self.stores.redis:
            self.stores.fleet.leave(self.stores.redis)
            await self.stores.redis.close()
        self.slots.close()
        self.stores.memory.close()

    def meter(self, terms: Terms) -> Meter:
        meter = self._meters.get(terms)
        if meter is None:
            meter = self._meters[terms] = self._meter_type(self.stores, self._ledger, terms)
        return meter

    def tally(self, step: str) -> Tally:
        return self._tallies.setdefault(step, Tally())

    def preview(self) -> "Limiter":
        """A limiter for steps that must read the real counters and charge nothing."""
        preview = copy(self)
        preview.slots, preview._meter_type = PreviewSlots(self.stores), PreviewMeter
        preview._meters, preview._tallies = WeakValueDictionary(), WeakValueDictionary()
        return preview

    def shards(self) -> dict[str, str | None]:
        """The address of each Redis primary, and what is wrong with it."""
        nodes = self.stores.redis.nodes if self.stores.redis else {}
        return {
            str(address): None if node.connection else node.problem or "connecting"
            for address, node in nodes.items()
        }

    def most_refused(self, count: int) -> list[tuple[str, str, int]]:
        """Step, key and refusals in the last 10 to 20 seconds, most first."""
        entries = [
            (step, key, times)
            for step, tally in self._tallies.items()
            if tally.recent or tally.earlier
            for key, times in tally.most_refused(count)
        ]
        return sorted(entries, key=itemgetter(2), reverse=True)[:count]

    def _report_health(self, problem: str | None) -> None:
        """The first worker of the proxy to see a change logs it."""
        down = b"down" if problem else b""

        def swap(state: bytes, now: int) -> Change[bool]:
            return down, FOREVER, state == down

        if self.stores.memory.update(b"health", swap):
            return
        if problem:
            logger.warning("Redis is unavailable (%s); its keys follow onStoreFailure", problem)
        else:
            logger.info("Redis is available again")

    def samples(self) -> Iterator[Sample]:
        stores = self.stores
        yield Sample(_EVICTIONS, (), stores.memory.evictions)
        for step, tally in self._tallies.items():
            if tally.dry_run_refusals:
                yield Sample(_DRY_RUNS, (step,), tally.dry_run_refusals)
        if stores.redis:
            yield Sample(_CALLS, (), stores.redis.calls)
            yield Sample(_FLEET, (), stores.fleet.workers)
            yield Sample(_SHARE, (), stores.fleet.share())
            for mode, count in stores.fallbacks.items():
                yield Sample(_FALLBACKS, (mode,), count)
            for address, problem in self.shards().items():
                yield Sample(_STORE_UP, (address,), int(problem is None))
