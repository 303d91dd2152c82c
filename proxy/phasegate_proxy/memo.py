"""Remembers what pieces of messages mean, since clients and backends repeat themselves."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

BUDGET = 1 << 20
"""Bytes of keys in one memo. The values take up to a few times as much."""
WIDE_BUDGET = 16 << 20
_ENTRY_BYTES = 256
_MOST_SEEN = 16_384


class Memo(dict[bytes, T], Generic[T]):
    """`memo[text]` is `read(text)`, which must be pure. A hit runs no Python.

    Unlike `lru_cache` it is bounded in bytes, as the texts come from strangers.
    """

    __slots__ = ("_budget", "_read", "_room")

    def __init__(self, read: Callable[[bytes], T], budget: int = BUDGET) -> None:
        self._read = read
        self._room = self._budget = budget

    def __missing__(self, text: bytes) -> T:
        if self._room < 0:
            self.clear()
            self._room = self._budget
        meaning = self[text] = self._read(text)
        self._room -= len(text) + _ENTRY_BYTES
        return meaning


class WideMemo(Memo[T]):
    """Has room for many clients' texts, but keeps only those that come a second time.

    Most others hold something like a trace id, and would fill it with what never comes again.
    """

    __slots__ = ("_seen",)

    def __init__(self, read: Callable[[bytes], T]) -> None:
        super().__init__(read, WIDE_BUDGET)
        self._seen: set[int] = set()

    def __missing__(self, text: bytes) -> T:
        digest, seen = hash(text), self._seen
        if digest in seen:
            return super().__missing__(text)
        if len(seen) >= _MOST_SEEN:
            seen.clear()
        seen.add(digest)
        return self._read(text)
