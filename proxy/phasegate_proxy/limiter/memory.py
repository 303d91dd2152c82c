"""A table of expiring records, of fixed size, that the workers of one proxy share.

LMDB makes each update atomic, and its lock is released when the holder is killed.
Keys are hashes, so a key's neighbours are a random sample that lies on the page being written
anyway. Expiry and eviction look no further.
"""

import logging
import struct
from collections.abc import Callable
from itertools import islice
from typing import TypeVar

import lmdb

SIZE = 32 * 2**20
FOREVER = 2**62

EXPIRY = struct.Struct("<Q")
"""Opens each record, ahead of its state."""
_CROWDED = 0.6  # the rest is for copy-on-write, and for long records that need adjacent pages

T = TypeVar("T")
Change = tuple[bytes | None, int, T]
"""The new state or None to keep the old, the microseconds it must live, and a result."""

logger = logging.getLogger("phasegate_proxy.limiter")


class SharedMemory:
    def __init__(self, folder: str, clock: Callable[[], float], size: int = SIZE) -> None:
        self._table = lmdb.open(folder, map_size=size, sync=False, metasync=False, mode=0o600)
        self._clock = clock
        self._crowded_at = size * _CROWDED
        self._complained = False
        self.evictions = 0

    def update(self, key: bytes, change: Callable[[bytes, int], Change[T]]) -> T | None:
        """Apply `change(state, now)`, with an empty state for a new key. None if that failed."""
        try:
            with self._table.begin(write=True) as transaction:
                now = round(self._clock() * 1e6)
                record = transaction.get(key) or b""
                alive = record and EXPIRY.unpack_from(record)[0] > now
                state, life, result = change(record[EXPIRY.size :] if alive else b"", now)
                if state is not None:
                    if EXPIRY.size + len(state) > len(record):
                        self._make_room(transaction, key, now)
                    transaction.put(key, EXPIRY.pack(now + life) + state)
            return result
        except lmdb.Error as error:
            if not self._complained:
                self._complained = True
                logger.error(
                    "Cannot write to the shared memory in %s: %s", self._table.path(), error
                )
            return None

    def _make_room(self, transaction: lmdb.Transaction, key: bytes, now: int) -> None:
        crowded = self._is_crowded(transaction)
        cursor = transaction.cursor()
        cursor.set_range(key)
        neighbours = [
            (len(record), EXPIRY.unpack_from(record)[0], other)
            for other, record in islice(cursor, 16 if crowded else 3)
            if other != key
        ]
        victims = [other for _, expiry, other in neighbours if expiry <= now]
        if crowded and not victims:
            # The shortest records have counted least, so a flood of new keys displaces itself.
            victims = [other for _, _, other in sorted(neighbours)[:2]]
            self.evictions += len(victims)
        for victim in victims:
            transaction.delete(victim)

    def _is_crowded(self, transaction: lmdb.Transaction) -> bool:
        pages = transaction.stat()
        return pages["psize"] * (pages["leaf_pages"] + pages["overflow_pages"]) > self._crowded_at

    def close(self) -> None:
        self._table.close()
