"""Counts the live workers of all proxies, so that each proxy knows what share to ask for.

Every proxy holds one slot in Redis for each of its workers. They take turns to renew the claim,
and keep the answer in shared memory, where one that starts during an outage finds it too.
The count misses a proxy that is new or cut off, so it only caps a share: `Share` makes that safe.
"""

import struct
from functools import partial

from phasegate_proxy.limiter.memory import FOREVER, Change, SharedMemory
from phasegate_proxy.limiter.redis.client import RedisClient
from phasegate_proxy.limiter.redis.script import numbers
from phasegate_proxy.limiter.rules import Claim
from phasegate_proxy.limiter.settings import LimiterSettings
from phasegate_proxy.limiter.share import Share

_SECOND = 1_000_000
_CLAIM_LIFE = 4 * _SECOND
_DROPS_DOUBTED = 3
_READING = struct.Struct("<II")
"""The workers of other proxies, and how many readings in a row have found fewer."""


class Fleet:
    def __init__(self, memory: SharedMemory, settings: LimiterSettings) -> None:
        self.workers = self._own = settings.workers
        self._memory = memory
        self._claim = numbers(*Claim(0, settings.proxy_id, self._own, 0, _CLAIM_LIFE).parameters)
        self._share = Share(memory, settings.place)

    @property
    def has_reservation(self) -> bool:
        return bool(self._share.held)

    def share(self) -> float:
        """From 0 to 1. A proxy that started during an outage has only the count to go by."""
        self._refresh(None)
        due, held = self._own / self.workers, self._share.held
        return due if held is None else min(due, held)

    def report(self, redis: RedisClient) -> None:
        """Call this once a second."""
        self._refresh(None)
        if self._memory.update(b"fleet turn", _take_turn):
            counted = partial(self._on_count, redis)
            if not redis.run(Claim.script, b"phasegate:v1:proxies", (self._claim,), counted):
                counted(None)

    def leave(self, redis: RedisClient) -> None:
        """Gives the share back. If another worker carries on, its next report asks for it again."""
        self._share.renew(redis, 0, 0.0)

    def _on_count(self, redis: RedisClient, others: int | None) -> None:
        self._refresh(others)
        self._share.renew(redis, self._own, self._own / self.workers)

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
