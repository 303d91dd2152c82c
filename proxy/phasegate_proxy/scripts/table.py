"""Where a pod's shared dictionaries are kept: one table, apart from the limiter's.

A key is the hash of its dictionary, then a hash of its own. When the table is full the largest
dictionary gives way, so a flood in one namespace cannot empty a small dictionary in another.
"""

import random
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import cast

import lmdb
from msgspec import Raw, Struct, msgpack

from phasegate_proxy.limiter.memory import EXPIRY, SharedMemory

PREFIX_SIZE, HASH_SIZE = 8, 16

_SAMPLE = 16
_EVICTED_PER_SAMPLE = 4
_MOST_ROUNDS = 128
_MOST_COMPARED = 256

_Record = tuple[bytes, bytes]


class Entry(Struct, array_like=True, gc=False):
    expires: int
    """In microseconds on the table's clock, like `used`."""
    used: int
    key: bytes
    value: Raw
    """In MessagePack, so that only those who want the value pay for reading it."""


read_entry = msgpack.Decoder(Entry).decode


class Table(SharedMemory):
    def entries(self, prefix: bytes, most: int) -> list[Entry]:
        """The live entries of one dictionary."""
        now = self._clock() * 1e6
        with self._table.begin(write=True) as transaction:  # a killed reader would pin its pages
            entries = (_entry_in(record) for _, record in _records(transaction, prefix, prefix))
            return list(islice((entry for entry in entries if entry.expires > now), most))

    def _make_room(self, transaction: lmdb.Transaction, key: bytes, now: int) -> None:
        def remove(sample: list[_Record], live: int) -> None:
            """The expired records or, if there are none, the `live` least recently used."""
            entries = {other: _entry_in(record) for other, record in sample if other != key}
            victims = [other for other, entry in entries.items() if entry.expires <= now]
            if not victims:
                victims = sorted(entries, key=lambda other: entries[other].used)[:live]
                self.evictions += len(victims)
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
            remove(sample, _EVICTED_PER_SAMPLE)


def _entry_in(record: bytes) -> Entry:
    return read_entry(memoryview(record)[EXPIRY.size :])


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
