"""The part of every limit that this proxy may admit without Redis.

Shares are reserved in Redis beforehand, and add up to at most 1. A proxy uses more only once Redis
has granted it, and uses less before it tells Redis so: whenever the two lose touch, the reservation
covers the use. Redis cannot tell a dead proxy from one that is cut off, so a silent proxy keeps its
reservation for long, and those that report divide the rest.
"""

import struct
from functools import partial

from phasegate_proxy.limiter.memory import FOREVER, Change, SharedMemory
from phasegate_proxy.limiter.redis.client import RedisClient
from phasegate_proxy.limiter.redis.script import Script, numbers

_SILENT_AFTER = 4 * 10**6
_RESERVED_FOR = 5 * 60 * 10**6
"""As long as Kubernetes bears with a lost node. Until then a killed proxy's successor has less."""

_SCRIPT = Script.load("share")
_IN_REDIS, _IN_MEMORY = b"phasegate:v1:shares", b"fleet share"
_GRANT = struct.Struct("<d")
_HOLDING = struct.Struct("<dQ")
"""The share, and the number of the latest report."""


class Share:
    def __init__(self, memory: SharedMemory, place: int) -> None:
        self._memory, self._place = memory, place

    @property
    def held(self) -> float | None:
        """None if this proxy has never been able to ask for one."""
        return self._memory.update(_IN_MEMORY, _read)

    def renew(self, redis: RedisClient, workers: int, most: float) -> None:
        """Gives up what exceeds `most`, and asks for what is lacking. No workers means goodbye."""
        if not redis.reaches(_IN_REDIS):
            return
        report = self._memory.update(_IN_MEMORY, partial(_begin_report, most))
        if report is None:
            return
        held, number = report

        def on_reply(reply: bytes | None) -> None:
            if reply is not None:
                (granted,) = _GRANT.unpack(reply)
                is_adopted = self._memory.update(_IN_MEMORY, partial(_adopt, number, granted))
                if is_adopted and granted < held:  # another proxy is waiting for the difference
                    self.renew(redis, workers, most)

        terms = numbers(self._place, workers, held, most, _SILENT_AFTER, _RESERVED_FOR)
        redis.run(_SCRIPT, _IN_REDIS, (terms,), on_reply)


def _read(state: bytes, now: int) -> Change[float | None]:
    return None, 0, _HOLDING.unpack(state)[0] if state else None


def _begin_report(most: float, state: bytes, now: int) -> Change[tuple[float, int]]:
    held, number = _HOLDING.unpack(state) if state else (0.0, 0)
    report = min(held, most), number + 1
    return _HOLDING.pack(*report), FOREVER, report


def _adopt(number: int, granted: float, state: bytes, now: int) -> Change[bool]:
    # A later report, perhaps another worker's, has told Redis that we do not hold this grant.
    is_latest = bool(state) and _HOLDING.unpack(state)[1] == number
    return _HOLDING.pack(granted, number) if is_latest else None, FOREVER, is_latest
