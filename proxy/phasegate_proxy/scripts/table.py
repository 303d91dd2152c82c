"""Where a pod's shared dictionaries are kept: one table, apart from the limiter's.

A key is the hash of its dictionary, then a hash of its own. When the table is full the largest
dictionary gives way, so a flood in one namespace cannot empty a small dictionary in another.
"""

import random
import struct
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import cast

import lmdb

from phasegate_proxy.limiter.memory import SharedMemory

PREFIX_SIZE, HASH_SIZE = 8, 16
TIMES = struct.Struct("<QQ")
"""Ends each record: when it expires and when it was last used, in microseconds."""

_SAMPLE = 16
_MOST_ROUNDS = 128
_MOST_COMPARED = 256

_Record = tuple[bytes, bytes]


def times_of(record: bytes) -> tuple[int, int]:
    return TIMES.unpack_from(record, len(record) - TIMES.size)


class Table(SharedMemory):
    def scan(self, prefix: bytes, most: int) -> list[bytes]:
        """The keys of one dictionary's live records."""
        now = self._clock() * 1e6
        with self._table.begin(write=True) as transaction:  # a killed reader would pin its pages
            records = _records(transaction, prefix, prefix)
            return list(islice((k for k, record in records if times_of(record)[0] > now), most))

    def _make_room(self, transaction: lmdb.Transaction, key: bytes, now: int) -> None:
        def remove(sample: list[_Record], live: int) -> None:
            ranked = sorted(
                (times_of(r)[0] > now, times_of(r)[1], k) for k, r in sample if k != key
            )
            expired = [other for is_live, _, other in ranked if not is_live]
            victims = expired or [other for *_, other in ranked[:live]]
            self.evictions += len(victims) - len(expired)
            for victim in victims:
                transaction.delete(victim)

        remove(list(islice(_records(transaction, key[:PREFIX_SIZE], key), 3)), 0)
        largest = b""
        for _ in range(_MOST_ROUNDS):
            if not self._is_crowded(transaction):
                return
            largest = largest or _largest_dictionary(transaction)
            start = largest + random.randbytes(HASH_SIZE)
            sample = list(islice(_records(transaction, largest, start), _SAMPLE))
            sample += islice(_records(transaction, largest, largest), _SAMPLE - len(sample))
            remove(list(dict(sample).items()), 4)

    def _is_crowded(self, transaction: lmdb.Transaction) -> bool:
        pages = transaction.stat()
        return pages["psize"] * (pages["leaf_pages"] + pages["overflow_pages"]) > self._crowded_at


def _records(transaction: lmdb.Transaction, prefix: bytes, start: bytes) -> Iterator[_Record]:
    cursor = transaction.cursor()
    if not cursor.set_range(start):
        return iter(())
    return takewhile(lambda record: record[0].startswith(prefix), cast(Iterator[_Record], cursor))


def _largest_dictionary(transaction: lmdb.Transaction) -> bytes:
    """Hashes are spread evenly, so how far the first few reach tells how many there are."""
    sizes: dict[bytes, float] = {}
    cursor, position = transaction.cursor(), random.randbytes(PREFIX_SIZE)
    while len(sizes) < _MOST_COMPARED and (cursor.set_range(position) or cursor.first()):
        prefix = bytes(cursor.key())[:PREFIX_SIZE]
        if prefix in sizes:
            break
        first = list(islice(_records(transaction, prefix, prefix), _SAMPLE))
        reach = (int.from_bytes(first[-1][0][PREFIX_SIZE:]) + 1) / 256**HASH_SIZE
        size = sum(len(key) + len(record) for key, record in first)
        sizes[prefix] = size / reach if len(first) == _SAMPLE else size
        position = prefix + b"\xff" * (HASH_SIZE + 1)
    return max(sizes, key=sizes.__getitem__)
