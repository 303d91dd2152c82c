"""Shared dictionaries: across a pod's workers in memory, and across all pods in Redis."""

import math
import os
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from hashlib import blake2b
from importlib.resources import files
from typing import Any, TypeVar

from msgspec import Raw, msgpack

from phasegate_core.switches import Switches
from phasegate_proxy.limiter.memory import FOREVER, Change
from phasegate_proxy.limiter.redis.client import RedisClient
from phasegate_proxy.limiter.redis.script import Script
from phasegate_proxy.limiter.stores import store_key
from phasegate_proxy.memo import Memo
from phasegate_proxy.scripts.errors import DictionaryError
from phasegate_proxy.scripts.table import HASH_SIZE, PREFIX_SIZE, Entry, Table, read_entry

MAX_VALUE_BYTES = 64 * 1024
MAX_TTL = 366 * 86400
_KEPT_KEY_BYTES = 1024
_USE_RESOLUTION = 1_000_000
"""A read is noted at most this often, since noting it is a write."""

_LUA = Script.of((files(__package__) / "dictionary.lua").read_bytes())
_NUMBERS = (int, float)
_hashes = Memo(lambda key: blake2b(key, digest_size=HASH_SIZE).digest())
_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder().decode
_GONE = _encode(Entry(0, 0, b"", Raw(_encode(None))))

Number = TypeVar("Number", int, float)
T = TypeVar("T")


class Dictionaries:
    def __init__(self, folder: str, clock: Callable[[], float], redis: RedisClient | None) -> None:
        self.switches = Switches()
        self.redis = redis
        self._folder, self._clock = folder, clock
        self.in_pod: Callable[[str, str], SharedDict] = lru_cache(maxsize=1024)(
            partial(SharedDict, self)
        )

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

        def read(state: bytes, now: int) -> Change[Raw | bytes]:
            if not state:
                return None, 0, b""
            entry = read_entry(state)
            if now - entry.used < _USE_RESOLUTION:
                return None, 0, entry.value
            entry.used = now
            return _encode(entry), entry.expires - now, entry.value

        value = self._update(_bytes(key), read)
        return _decode(value) if value else default

    def set(self, key: str, value: Any, ttl: float | None = None) -> None:
        self._store(key, value, ttl, replaces=True)

    def add(self, key: str, value: Any, ttl: float | None = None) -> bool:
        """Set the entry unless it exists. Returns whether it was set."""
        return self._store(key, value, ttl, replaces=False)

    def incr(
        self, key: str, amount: Number = 1, init: Number = 0, ttl: float | None = None
    ) -> Number:
        """Add `amount` and return the sum. `init` and `ttl` apply only if the entry is new."""
        name, life = _bytes(key), _life(ttl)
        _check_numbers(amount, init)
        return self._update(name, partial(self._add_to, name, amount, init, life))

    def delete(self, key: str) -> bool:
        """Returns whether there was an entry."""
        return self._update(
            _bytes(key), lambda state, _: (_GONE if state else None, 0, bool(state))
        )

    def ttl(self, key: str) -> float | None:
        """The seconds that an entry has left, perhaps infinity. None if there is no entry."""

        def time_left(state: bytes, now: int) -> Change[int]:
            return None, 0, read_entry(state).expires - now if state else 0

        left = self._update(_bytes(key), time_left)
        return math.inf if left > FOREVER / 2 else left / 1e6 or None

    def items(self, limit: int = 1024) -> dict[str, Any]:
        """Up to `limit` entries, in no order, without switches. Keys are cut at 1,024 bytes."""
        entries = self._dictionaries.table.entries(self._prefix, limit)
        return {entry.key.decode(errors="replace"): _decode(entry.value) for entry in entries}

    def _store(self, key: str, value: Any, ttl: float | None, *, replaces: bool) -> bool:
        name, encoded, life = _bytes(key), Raw(_encoded(value)), _life(ttl)

        def store(state: bytes, now: int) -> Change[bool]:
            if state and not replaces:
                return None, 0, False
            return _encode(Entry(now + life, now, name[:_KEPT_KEY_BYTES], encoded)), life, True

        return self._update(name, store)

    def _add_to(
        self, name: bytes, amount: Number, init: Number, life: int, state: bytes, now: int
    ) -> Change[Number]:
        if state:
            entry = read_entry(state)
            old, expires = _decode(entry.value), entry.expires
        else:
            old, expires = init, now + life
        if type(old) not in _NUMBERS:
            raise self._no_number()
        total = old + amount
        entry = Entry(expires, now, name[:_KEPT_KEY_BYTES], Raw(_encode(total)))
        return _encode(entry), expires - now, total

    def _update(self, name: bytes, change: Callable[[bytes, int], Change[T]]) -> T:
        result = self._dictionaries.table.update(self._prefix + _hashes[name], change)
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
        self._local = dictionaries.in_pod(f"cluster:{namespace}", f"{name} (cluster)")

    async def get(self, key: str, default: Any = None) -> Any:
        if not self._redis:
            return self._local.get(key, default)
        _, *found = await self._call(b"get", key)
        return _decode(found[0]) if found else default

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
        result: Number = _decode(total[0])
        return result

    async def delete(self, key: str) -> bool:
        """Returns whether there was an entry."""
        if not self._redis:
            return self._local.delete(key)
        return bool((await self._call(b"delete", key))[0])

    async def _call(self, operation: bytes, key: str, *arguments: bytes | int) -> list[Any]:
        assert self._redis
        _bytes(key)  # refuses what is not text, as the pod's table does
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
    if not (isinstance(ttl, _NUMBERS) and 0 < ttl <= MAX_TTL):
        raise ValueError(f"ttl must be seconds, above zero and at most {MAX_TTL}, not {ttl!r}")
    return math.ceil(ttl * 1e6)


def _check_numbers(amount: object, init: object) -> None:
    if not (isinstance(amount, _NUMBERS) and isinstance(init, _NUMBERS)):
        raise TypeError("`amount` and `init` must be numbers")


def _encoded(value: Any) -> bytes:
    encoded = _encode(value)
    if len(encoded) > MAX_VALUE_BYTES:
        raise ValueError(f"a value may take at most {MAX_VALUE_BYTES} bytes, not {len(encoded)}")
    return encoded
