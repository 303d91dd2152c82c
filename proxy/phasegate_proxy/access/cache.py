"""Verdicts that steps keep, within one allowance for all the steps of a worker."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, TypeVar

ALLOWANCE = 32 * 2**20
_ENTRY_BYTES = 512

Key = TypeVar("Key", bound=Hashable)


class Allowance:
    """Each step has a plain dict of its own, so a hit is one lookup and an edit starts afresh."""

    def __init__(self, size: int = ALLOWANCE) -> None:
        self._free = size
        self._kept: OrderedDict[tuple[int, Hashable], tuple[dict[Any, Any], int]] = OrderedDict()
        """Each entry's table and size, oldest first, by the table's id and the entry's key."""

    def keep(self, table: dict[Key, Any], key: Key, value: object, size: int) -> None:
        """Add to `table` a value of about `size` bytes. The oldest of any table make room."""
        place, size = (id(table), key), size + _ENTRY_BYTES
        if replaced := self._kept.pop(place, None):
            self._free += replaced[1]
        self._kept[place] = table, size
        self._free -= size
        table[key] = value
        while self._free < 0:
            (_, oldest), (its_table, its_size) = self._kept.popitem(last=False)
            its_table.pop(oldest, None)
            self._free += its_size
