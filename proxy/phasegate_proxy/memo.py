"""Remembers what pieces of messages mean, since clients and backends repeat themselves."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

BUDGET = 1 << 20
"""Bytes of keys in one memo. The values take up to a few times as much."""
_ENTRY_BYTES = 256


class Memo(dict[bytes, T], Generic[T]):
    """`memo[text]` is `read(text)`, which must be pure. A hit runs no Python.

    Unlike `lru_cache` it is bounded in bytes, as the texts come from strangers.
    """

    def __init__(self, read: Callable[[bytes], T]) -> None:
        self._read = read
        self._room = BUDGET

    def __missing__(self, text: bytes) -> T:
        if self._room < 0:
            self.clear()
            self._room = BUDGET
        meaning = self[text] = self._read(text)
        self._room -= len(text) + _ENTRY_BYTES
        return meaning
