"""Verdicts that steps keep, within one allowance for all the steps of a worker."""

from collections import deque
from collections.abc import Hashable
from typing import Any, TypeVar

ALLOWANCE = 32 * 2**20
_ENTRY_BYTES = 512

Key = TypeVar("Key", bound=Hashable)


class Allowance:
    """Each step has a plain dict of its own, so a hit is one lookup and an edit starts afresh."""

    def __init__(self, size: int = ALLOWANCE) -> None:
        self._free = size
        self._added: deque[tuple[dict[Any, Any], Any, int]] = deque()

    def keep(self, table: dict[Key, Any], key: Key, value: object, size: int) -> None:
        """Add to `table` a value of about `size` bytes. The oldest of any table make room."""
        if key not in table:
            size += _ENTRY_BYTES
            self._added.append((table, key, size))
            self._free -= size
        table[key] = value
        while self._free < 0:
            table, key, size = self._added.popleft()
            table.pop(key, None)
            self._free += size
