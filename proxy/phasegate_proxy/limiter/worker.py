"""One worker's limiter. Its state outlives the steps that use it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from weakref import WeakValueDictionary

from phasegate_proxy.limiter.deadlines import Deadlines
from phasegate_proxy.limiter.fleet import Fleet
from phasegate_proxy.limiter.memory import FOREVER, Change, SharedMemory
from phasegate_proxy.limiter.meter import Ledger, Meter
from phasegate_proxy.limiter.redis.client import RedisClient
from phasegate_proxy.limiter.rules import Pace, Window
from phasegate_proxy.limiter.settings import LimiterSettings
from phasegate_proxy.limiter.slots import Slots
from phasegate_proxy.limiter.stores import Scope, Stores
from phasegate_proxy.metrics import Metric, Sample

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


class Tally:
    """Reported for as long as a step holds it."""

    count = 0


class Limiter:
    def __init__(
        self,
        settings: LimiterSettings,
        worker_index: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        deadlines = Deadlines(clock)
        memory = SharedMemory(settings.folder, clock)
        redis = settings.redis
        self.stores = Stores(
            memory=memory,
            redis=RedisClient(redis, deadlines, self._report_health) if redis else None,
            timeout=redis.timeout if redis else 0.0,
            fleet=Fleet(memory, settings.proxy_id, settings.workers),
            clock=clock,
            deadlines=deadlines,
            fallbacks=Counter(local=0, allow=0, deny=0),  # type: ignore[arg-type]
        )
        self.slots = Slots(self.stores)
        self._phase = worker_index / settings.workers
        self._ledger = Ledger()
        self._meters: WeakValueDictionary[object, Meter] = WeakValueDictionary()
        self._dry_runs: WeakValueDictionary[str, Tally] = WeakValueDictionary()
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        """Connects in the background."""
        if self.stores.redis:
            self.stores.redis.start()
            # Workers take their turns at different points of the second.
            self._keep_house(1.0 - self._phase)

    def _keep_house(self, next_in: float = 1.0) -> None:
        assert self.stores.redis
        self._timer = asyncio.get_running_loop().call_later(next_in, self._keep_house)
        self.stores.fleet.report(self.stores.redis)
        self._ledger.sweep(self.stores.clock())

    async def close(self) -> None:
        """Gives unspent leases back."""
        if self._timer:
            self._timer.cancel()
        self._ledger.close()
        if self.stores.redis:
            await self.stores.redis.close()
        self.slots.close()
        self.stores.memory.close()

    def meter(self, scope: Scope, rule: Window | Pace, *, refundable: bool = False) -> Meter:
        name = (scope, rule, refundable)
        meter = self._meters.get(name)
        if meter is None:
            meter = self._meters[name] = Meter(self.stores, self._ledger, scope, rule, refundable)
        return meter

    def dry_run_tally(self, step: str) -> Tally:
        return self._dry_runs.setdefault(step, Tally())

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
        for step, tally in self._dry_runs.items():
            yield Sample(_DRY_RUNS, (step,), tally.count)
        if stores.redis:
            yield Sample(_CALLS, (), stores.redis.calls)
            yield Sample(_FLEET, (), stores.fleet.workers)
            for mode, count in stores.fallbacks.items():
                yield Sample(_FALLBACKS, (mode,), count)
            for address, node in stores.redis.nodes.items():
                yield Sample(_STORE_UP, (str(address),), int(node.connection is not None))
