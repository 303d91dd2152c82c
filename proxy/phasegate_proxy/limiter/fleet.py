"""Counts the live workers of all proxies, so that each proxy knows its share of a limit.

Every proxy holds one slot in Redis for each of its workers. They take turns to renew the claim,
and keep the answer in shared memory, where one that starts during an outage finds it too.
"""

import struct
from functools import partial

from phasegate_proxy.limiter.memory import FOREVER, Change, SharedMemory
from phasegate_proxy.limiter.redis.client import RedisClient
from phasegate_proxy.limiter.redis.script import numbers
from phasegate_proxy.limiter.rules import Claim

_SECOND = 1_000_000
_READING = struct.Struct("<IQ")


class Fleet:
    def __init__(self, memory: SharedMemory, proxy_id: int, workers: int) -> None:
        self.workers = self._own = workers
        self._memory = memory
        self._claim = numbers(*Claim(0, proxy_id, workers, 0, 4 * _SECOND).parameters)

    def share(self) -> float:
        self._refresh(None)
        return self._own / self.workers

    def report(self, redis: RedisClient) -> None:
        """Call this once a second."""
        if self._memory.update(b"fleet turn", _take_turn):
            redis.run(Claim.script, b"phasegate:proxies", (self._claim,), self._refresh)
        self._refresh(None)

    def _refresh(self, others: int | None) -> None:
        self.workers = self._own + (self._memory.update(b"fleet", partial(_note, others)) or 0)


def _take_turn(state: bytes, now: int) -> Change[bool]:
    return None if state else b"taken", _SECOND * 9 // 10, not state


def _note(others: int | None, state: bytes, now: int) -> Change[int]:
    known, since = _READING.unpack(state) if state else (0, now)
    # A drop must last to be believed: an emptied Redis knows only those who have reported since.
    if others is None or (others < known and now - since < 3 * _SECOND):
        return None, 0, known
    return _READING.pack(others, now), FOREVER, others
