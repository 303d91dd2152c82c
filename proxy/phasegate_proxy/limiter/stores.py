"""What every limit of one worker draws on: the two stores, the clock and the fleet's size."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from phasegate_proxy.limiter.deadlines import Deadlines
from phasegate_proxy.limiter.fleet import Fleet
from phasegate_proxy.limiter.memory import SharedMemory
from phasegate_proxy.limiter.redis.client import RedisClient

FailureMode = Literal["local", "allow", "deny"]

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
