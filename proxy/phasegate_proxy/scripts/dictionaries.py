"""Shared dictionaries: across a pod's workers in memory, and across all pods in Redis."""

import math
import os
from collections.abc import Callable
from functools import cached_property, lru_cache
from hashlib import blake2b
from importlib.resources import files
from typing import Any, TypeVar

from msgspec import Raw, msgpack

from phasegate_core.switches import Switches
from phasegate_proxy.limiter.memory import FOREVER, Change
from phasegate_proxy.limiter.redis.client import RedisClient
from phasegate_proxy.limiter.redis.script import Script
from phasegate_proxy.limiter.stores import store_key
from phasegate_proxy.scripts.errors import DictionaryError
from phasegate_proxy.scripts.table import HASH_SIZE, PREFIX_SIZE, TIMES, Table, times_of

MAX_VALUE_BYTES = 64 * 1024
MAX_TTL = 366 * 86400
_KEPT_KEY_BYTES = 1024
_USE_RESOLUTION = 1_000_000
"""A read is noted at most this often, since noting it is a write."""

_LUA = Script.of((files(__package__) / "dictionary.lua").read_bytes())

Number = TypeVar("Number", int, float)
T = TypeVar("T")


class Dictionaries:
    def __init__(self, folder: str, clock: Callable[[], float], redis: RedisClient | None) -> None:
        self.switches = Switches()
        self.redis = redis
        self._folder, self._clock = folder, clock
        self.in_pod = lru_cache(maxsize=1024)(lambda *names: SharedDict(self, *names))

    @cached_property
    def table(self) -> Table:
        folder = os.path.join(self._folder, "dictionaries")
        os.makedirs(folder, mode=0o700, exist_ok=True)
        return Table(folder, self._clock)

    @property
    def evictions(self) -> int:
        return self.table.evictions if "table" in vars(self) else 0

    def close(self) -> None:
        if "table" in vars(self):
            self.table.close()


class SharedDict:
    """A dictionary that all workers of this pod share. Each operation is atomic.

    Values are copied in and out: None, numbers, text, bytes, and lists and dicts of them.
    `ttl` is in seconds. Without one, an entry stays until room is needed.
    """

    def __init__(self, dictionaries: Dictionaries, namespace: str, name: str) -> None:
        self._dictionaries, self._name = dictionaries, name
        self._prefix = blake2b(_bytes(f"{namespace}/{name}"), digest_size=PREFIX_SIZE).digest()

    def get(self, key: str, default: Any = None) -> Any:
        """A switch that an administrator has set hides the entry of the same key."""
        if (switch := self._dictionaries.switches.get(self._name, key)) is not None:
            return switch

        def read(state: bytes, now: int) -> Change[bytes]:
            expires, used = times_of(state) if state else (0, now)
            if now - used < _USE_RESOLUTION:
                return None, 0, state
            return state[: -TIMES.size] + TIMES.pack(expires, now), expires - now, state

        state = self._update(key, read)
        return _entry(state)[1] if state else default

    def set(self, key: str, value: Any, ttl: float | None = None) -> None:
        self._store(key, value, ttl, replaces=True)

    def add(self, key: str, value: Any, ttl: float | None = None) -> bool:
        """Set the entry unless it exists. Returns whether it was set."""
        return self._store(key, value, ttl, replaces=False)

    def incr(
        self, key: str, amount: Number = 1, init: Number = 0, ttl: float | None = None
    ) -> Number:
        """Add `amount` and return the sum. `init` and `ttl` apply only if the entry is new."""
        life = _life(ttl)
        _check_numbers(amount, init)

        def add_to(state: bytes, now: int) -> Change[Number]:
            old, expires = (_entry(state)[1], times_of(state)[0]) if state else (init, now + life)
            if type(old) not in (int, float):
                raise self._no_number()
            return _state(key, old + amount, expires, now), expires - now, old + amount

        return self._update(key, add_to)

    def delete(self, key: str) -> bool:
        """Returns whether there was an entry."""
        gone = TIMES.pack(0, 0)
        return self._update(key, lambda state, _: (gone if state else None, 0, bool(state)))

    def ttl(self, key: str) -> float | None:
        """The seconds that an entry has left, perhaps infinity. None if there is no entry."""
        left = self._update(key, lambda state, now: (None, 0, state and times_of(state)[0] - now))
        return None if isinstance(left, bytes) else left / 1e6 if left < FOREVER / 2 else math.inf

    def items(self, limit: int = 1024) -> dict[str, Any]:
        """Up to `limit` entries, in no order, without switches. Keys are cut at 1,024 bytes."""
        table = self._dictionaries.table
        hashes = table.scan(self._prefix, limit)
        states = (table.update(each, lambda state, _: (None, 0, state)) for each in hashes)
        return {key.decode(errors="replace"): v for key, v in map(_entry, filter(None, states))}

    def _store(self, key: str, value: Any, ttl: float | None, *, replaces: bool) -> bool:
        life = _life(ttl)

        def store(state: bytes, now: int) -> Change[bool]:
            if state and not replaces:
                return None, 0, False
            return _state(key, value, now + life, now), life, True

        return self._update(key, store)

    def _update(self, key: str, change: Callable[[bytes, int], Change[T]]) -> T:
        hashed = self._prefix + blake2b(_bytes(key), digest_size=HASH_SIZE).digest()
        result = self._dictionaries.table.update(hashed, change)
        if result is None:
            raise DictionaryError("the pod's shared memory cannot be written")
        return result

    def _no_number(self) -> TypeError:
        return TypeError(f"this entry of dictionary {self._name} is not a number")


class ClusterDict:
    """A dictionary that all pods share, in Redis. Without Redis, the workers of this pod do.

    Every entry has a `ttl`, in seconds. Operations raise `DictionaryError` while Redis is down.
    """

    def __init__(self, dictionaries: Dictionaries, namespace: str, name: str) -> None:
        self._redis = dictionaries.redis
        self._owner = f"{namespace}/{name}"
        self._local: SharedDict = dictionaries.in_pod(f"cluster:{namespace}", f"{name} (cluster)")

    async def get(self, key: str, default: Any = None) -> Any:
        if not self._redis:
            return self._local.get(key, default)
        _, *found = await self._call(b"get", key)
        return msgpack.decode(found[0]) if found else default

    async def set(self, key: str, value: Any, ttl: float) -> None:
        life = _life(ttl, required=True)
        if self._redis:
            await self._call(b"set", key, _encoded(value), life)
        else:
            self._local.set(key, value, ttl)

    async def add(self, key: str, value: Any, ttl: float) -> bool:
        """Set the entry unless it exists. Returns whether it was set."""
        life = _life(ttl, required=True)
        if not self._redis:
            return self._local.add(key, value, ttl)
        return bool((await self._call(b"add", key, _encoded(value), life))[0])

    async def incr(self, key: str, amount: Number = 1, init: Number = 0, *, ttl: float) -> Number:
        """Add `amount` and return the sum. `init` and `ttl` apply only if the entry is new."""
        life = _life(ttl, required=True)
        if not self._redis:
            return self._local.incr(key, amount, init, ttl)
        _check_numbers(amount, init)
        _, *total = await self._call(b"incr", key, _encoded(amount), life, _encoded(init))
        if not total:
            raise self._local._no_number()
        result: Number = msgpack.decode(total[0])
        return result

    async def delete(self, key: str) -> bool:
        """Returns whether there was an entry."""
        if not self._redis:
            return self._local.delete(key)
        return bool((await self._call(b"delete", key))[0])

    async def _call(self, operation: bytes, key: str, *arguments: bytes | int) -> list[Any]:
        assert self._redis
        _bytes(key)
        name = store_key("dict", self._owner, key)
        try:
            return list(await self._redis.call(_LUA, name, operation, *arguments or (b"", 0)))
        except OSError as error:
            raise DictionaryError(str(error)) from None


def _bytes(key: str) -> bytes:
    if not isinstance(key, str):
        raise TypeError(f"a key must be text, not {type(key).__name__}")
    return key.encode(errors="surrogatepass")


def _life(ttl: float | None, *, required: bool = False) -> int:
    if ttl is None and not required:
        return FOREVER
    if not (isinstance(ttl, int | float) and 0 < ttl <= MAX_TTL):
        raise ValueError(f"ttl must be seconds, above zero and at most {MAX_TTL}, not {ttl!r}")
    return math.ceil(ttl * 1e6)


def _check_numbers(amount: object, init: object) -> None:
    if not (isinstance(amount, int | float) and isinstance(init, int | float)):
        raise TypeError("`amount` and `init` must be numbers")


def _encoded(value: Any) -> bytes:
    encoded = msgpack.encode(value)
    if len(encoded) > MAX_VALUE_BYTES:
        raise ValueError(f"a value may take at most {MAX_VALUE_BYTES} bytes, not {len(encoded)}")
    return encoded


def _state(key: str, value: Any, expires: int, now: int) -> bytes:
    entry = (_bytes(key)[:_KEPT_KEY_BYTES], Raw(_encoded(value)))
    return msgpack.encode(entry) + TIMES.pack(expires, now)


def _entry(state: bytes) -> tuple[bytes, Any]:
    key, value = msgpack.decode(state[: -TIMES.size])
    return key, value
