"""What every limit of one worker draws on: the two stores, the clock and the fleet's size."""

import asyncio
import hashlib
from collections import Counter, deque
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from phasegate_proxy.limiter.deadlines import Deadlines
from phasegate_proxy.limiter.memory import SharedMemory
from phasegate_proxy.limiter.redis.client import RedisClient
from phasegate_proxy.limiter.redis.script import numbers
from phasegate_proxy.limiter.rules import Claim

FailureMode = Literal["local", "allow", "deny"]

_FLEET_KEY = b"phasegate:proxies"
_FLEET_LIFE = 4_000_000
_EXTRA_WAIT = 0.015


class Scope(Struct, frozen=True):
    """Whose counters these are, and where they are kept."""

    id: str
    shared: bool = True
    """Whether all proxies count together."""
    on_failure: FailureMode = "local"

    def store_key(self, kind: str, key: str) -> bytes:
        """Of fixed length, and with none of the client's text in it."""
        text = f"{kind} {len(self.id)} {self.id} {key}".encode(errors="surrogatepass")
        return b"phasegate:" + hashlib.blake2b(text, digest_size=16).hexdigest().encode()


class Verdict(Struct, gc=False):
    """Read it at once: a lease answers every request with the same object."""

    admitted: bool
    remaining: int = -1
    """Negative if not known."""
    reset: int = 1
    """Whole seconds until there is more room; on a refusal, enough for this request."""
    delay: float = 0.0
    refund: Callable[[], None] | None = None


ADMITTED = Verdict(True)
REFUSED = Verdict(False)

Answer = Verdict | asyncio.Future[Verdict]


class Fleet:
    """Counts the live workers, by having each proxy hold one slot for each of its own."""

    def __init__(self, proxy_id: int, workers: int) -> None:
        self.workers = self._own = workers
        self._arguments = (numbers(*Claim(0, proxy_id, workers, 0, _FLEET_LIFE).parameters),)
        # An emptied Redis knows of no proxy until each has reported again.
        self._readings: deque[int] = deque(maxlen=3)

    @property
    def share(self) -> float:
        return self._own / self.workers

    def report(self, redis: RedisClient) -> None:
        redis.run(Claim.script, _FLEET_KEY, self._arguments, self._on_others)

    def _on_others(self, others: int | None) -> None:
        if others is not None:
            self._readings.append(others)
            self.workers = self._own + max(self._readings)


class Stores(Struct, frozen=True):
    memory: SharedMemory
    redis: RedisClient | None
    timeout: float
    fleet: Fleet
    clock: Callable[[], float]
    deadlines: Deadlines
    fallbacks: Counter[FailureMode]

    def patience(self, waited: float) -> float:
        """How long a request may wait for Redis, having waited already.

        After one silent shard there is a little time left to ask a healthy one.
        """
        return min(self.timeout, self.timeout + _EXTRA_WAIT - waited)
