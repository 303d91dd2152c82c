"""What every limit of one worker draws on: the two stores, the clock and the fleet's size."""

from collections.abc import Callable
from hashlib import blake2b
from typing import Literal

from msgspec import Struct

from phasegate_proxy.limiter.deadlines import Deadlines
from phasegate_proxy.limiter.fleet import Fleet
from phasegate_proxy.limiter.memory import SharedMemory
from phasegate_proxy.limiter.redis.client import RedisClient

FailureMode = Literal["local", "allow", "deny"]


def store_key(kind: str, owner: str, key: str) -> bytes:
    """Of fixed length, and with none of the client's text in it.

    Counters outlive releases, so this name and the values under `v1` must never change.
    """
    text = f"{len(owner)} {owner} {key}".encode(errors="surrogatepass")
    return f"phasegate:v1:{blake2b(text, digest_size=16).hexdigest()}:{kind}".encode()


class Scope(Struct, frozen=True):
    """Whose counters these are, and where they are kept."""

    id: str
    shared: bool = True
    """Whether all proxies count together."""
    on_failure: FailureMode = "local"


class Stores(Struct, frozen=True):
    memory: SharedMemory
    redis: RedisClient | None
    timeout: float
    fleet: Fleet
    clock: Callable[[], float]
    deadlines: Deadlines
    fallbacks: dict[FailureMode, int]
