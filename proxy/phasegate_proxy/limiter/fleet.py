"""Counts the live workers of all proxies, so that each proxy knows its share of a limit.

Every proxy holds one slot in Redis for each of its workers. They take turns to renew the claim,
and keep the answer in shared memory, where one that starts during an outage finds it too.
A proxy that is cut off looks dead to the others, so while it is, the shares add up to more than 1.
"""

import struct
from functools import partial

from phasegate_proxy.limiter.memory import FOREVER, Change, SharedMemory
from phasegate_proxy.limiter.redis.client import RedisClient
from phasegate_proxy.limiter.redis.script import numbers
from phasegate_proxy.limiter.rules import Claim

_SECOND = 1_000_000
_CLAIM_LIFE = 4 * _SECOND
_DROPS_DOUBTED = 3
_READING = struct.Struct("<II")
"""The workers of other proxies, and how many readings in a row have found fewer."""


class Fleet:
    def __init__(self, memory: SharedMemory, proxy_id: int, workers: int) -> None:
        self.workers = self._own = workers
        self._memory = memory
        self._claim = numbers(*Claim(0, proxy_id, workers, 0, _CLAIM_LIFE).parameters)

    def share(self) -> float:
        self._refresh(None)
        return self._own / self.workers

    def report(self, redis: RedisClient) -> None:
        """Call this once a second."""
        if self._memory.update(b"fleet turn", _take_turn):
            redis.run(Claim.script, b"phasegate:v1:proxies", (self._claim,), self._refresh)
        self._refresh(None)

    def _refresh(self, others: int | None) -> None:
        self.workers = self._own + (self._memory.update(b"fleet", partial(_note, others)) or 0)


def _take_turn(state: bytes, now: int) -> Change[bool]:
    return None if state else b"taken", _SECOND * 9 // 10, not state


def _note(others: int | None, state: bytes, now: int) -> Change[int]:
    known, drops = _READING.unpack(state) if state else (0, 0)
    if others is None:
        return None, 0, known
    # A drop must be seen again and again: after an outage, Redis knows only who has reported since.
    is_doubted = others < known and drops < _DROPS_DOUBTED
    known, drops = (known, drops + 1) if is_doubted else (others, 0)
    return _READING.pack(known, drops), FOREVER, known
