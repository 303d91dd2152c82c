"""The arithmetic of each kind of limit, as shared memory runs it, and the sizing of its leases.

Each rule has a twin in `scripts/` that runs in Redis, and that alone grants leases. Both take a
list of costs, charge in order each one that fits, and answer with a `Balance`.
Stores keep time in microseconds, on their own clock.
"""

import math
import struct
from collections.abc import Sequence
from typing import ClassVar, Self

from msgspec import Struct

from phasegate_proxy.limiter.memory import Change
from phasegate_proxy.limiter.redis.script import Script

LONGEST_LEASE = 5.0

_EXACT_UP_TO = 1000
_EXACT_BELOW_RATE = 20
_BUCKETS = 128
_HOT_RATE = 5

_TOTAL = struct.Struct("<I")
_ENTRY = struct.Struct("<QI")
_LEVEL = struct.Struct("<dQ")
_HOLDER = struct.Struct("<QIQ")


class Balance(Struct, gc=False):
    room: int
    """What could be charged before this call. Negative if the allowance has been lowered."""
    leased: int
    stamp: int
    """The moment that the charge was entered under."""
    lease_stamp: int
    retry: int
    """How long until the smallest refused cost would fit."""
    reset: int
    """For a window, how long until its oldest entry leaves. For a pace, the backlog."""


def _charge(room: int, costs: Sequence[int]) -> tuple[int, int]:
    """The sum of the costs that fit, and the smallest that does not, or 0."""
    charged = refused = 0
    for cost in costs:
        if cost <= room - charged:
            charged += cost
        elif not refused or cost < refused:
            refused = cost
    return charged, refused


def _part(count: int, fraction: float, least: int) -> int:
    return max(least, int(count * fraction + 1e-9))


class Window(Struct, frozen=True):
    """At most `capacity` in any `span` seconds. The state is a total and a log, oldest first."""

    kind: ClassVar[str] = "window"
    script: ClassVar[Script] = Script.load(kind)

    capacity: int
    span: float

    @property
    def rate(self) -> float:
        return self.capacity / self.span

    @property
    def exact(self) -> bool:
        return self.capacity <= _EXACT_UP_TO and self.rate < _EXACT_BELOW_RATE

    @property
    def parameters(self) -> tuple[float, ...]:
        span = round(self.span * 1e6)
        return self.capacity, span, 1 if self.exact else span // _BUCKETS

    @property
    def pause(self) -> float:
        """How long to leave Redis alone after a refusal, so that room collects into leases."""
        return 0.04

    def share(self, fraction: float, cost: int) -> Self:
        """A part of the allowance, large enough for one request."""
        return type(self)(_part(self.capacity, fraction, cost), self.span)

    def lease(self, demand: int, rate: float, workers: int) -> tuple[int, float]:
        """The size and life to ask for, given that `demand` has just arrived at `rate`.

        A lease counts until a span after its end, so it must be either small or short.
        """
        if rate < _HOT_RATE:
            return 0, 0.0
        small = min(self.capacity / 16 / workers, rate * LONGEST_LEASE)
        short = min(self.span / 20, 1.0)
        size, life = max((small, LONGEST_LEASE), (1.25 * rate * short, short))
        return int(min(size, 32 * demand)), life

    def debit(self, costs: Sequence[int], state: bytes, now: int) -> Change[Balance]:
        _, span, resolution = map(int, self.parameters)
        total = _TOTAL.unpack_from(state)[0] if state else 0
        log = memoryview(state)[_TOTAL.size :]
        while log and (oldest := _ENTRY.unpack_from(log))[0] + span <= now:
            total -= oldest[1]
            log = log[_ENTRY.size :]
        room = self.capacity - total
        charged, refused = _charge(room, costs)
        stamp = now + -now % resolution
        entries = bytes(log)
        if charged:
            last, count = _ENTRY.unpack(log[-_ENTRY.size :]) if log else (0, 0)
            if last >= stamp:
                stamp, entries = last, entries[: -_ENTRY.size] + _ENTRY.pack(last, count + charged)
            else:
                entries += _ENTRY.pack(stamp, charged)
        retry = 0
        if refused:
            retry, lacking = span, refused - (room - charged)
            for entered, count in _ENTRY.iter_unpack(entries):
                if (lacking := lacking - count) <= 0:
                    retry = entered + span - now
                    break
        reset = min(span, _ENTRY.unpack_from(entries)[0] + span - now) if entries else 0
        changed = _TOTAL.pack(total + charged) + entries if charged else None
        return changed, stamp + span - now, Balance(room, 0, stamp, 0, retry, reset)

    def refund(self, stamp: int, cost: int, state: bytes, now: int) -> Change[None]:
        log = dict(_ENTRY.iter_unpack(state[_TOTAL.size :]))
        if stamp not in log:
            return None, 0, None
        life = max(log) + round(self.span * 1e6) - now
        log[stamp] = max(0, log[stamp] - cost)
        entries = b"".join(_ENTRY.pack(*entry) for entry in log.items() if entry[1])
        return _TOTAL.pack(sum(log.values())) + entries, life, None


class Pace(Struct, frozen=True):
    """A bucket that holds `capacity` and leaks `rate` a second. The state is its level."""

    kind: ClassVar[str] = "pace"
    script: ClassVar[Script] = Script.load(kind)

    capacity: int
    rate: float
    queues: bool
    """Whether a request waits until those ahead of it have leaked out."""

    @property
    def exact(self) -> bool:
        return self.queues or self.rate < 100 or self.capacity <= 100

    @property
    def parameters(self) -> tuple[float, ...]:
        return self.capacity, 1e6 / self.rate

    @property
    def pause(self) -> float:
        return min(0.04, self.capacity / self.rate / 4)

    def share(self, fraction: float, cost: int) -> Self:
        return type(self)(_part(self.capacity, fraction, cost), self.rate * fraction, self.queues)

    def lease(self, demand: int, rate: float, workers: int) -> tuple[int, float]:
        life = 0.1
        return int(min(rate * life, 4 * demand)), life

    def debit(self, costs: Sequence[int], state: bytes, now: int) -> Change[Balance]:
        interval = 1e6 / self.rate
        level, then = _LEVEL.unpack(state) if state else (0.0, now)
        level = max(0.0, level - (now - then) / interval)
        room = math.floor(self.capacity - level + 1e-9)
        charged, refused = _charge(room, costs)
        backlog = math.floor(level * interval)
        level += charged
        retry = math.ceil((level + refused - self.capacity) * interval) if refused else 0
        changed = _LEVEL.pack(level, now) if charged else None
        return changed, math.ceil(level * interval), Balance(room, 0, 0, 0, retry, backlog)


class Claim(Struct, frozen=True):
    """One holder's report that it has `held` of `capacity` slots and wants more.

    The report replaces the holder's last one, so a lost or repeated report does no lasting harm.
    It lapses after `life` microseconds. The answer is how many slots the others hold.
    """

    kind: ClassVar[str] = "slots"
    script: ClassVar[Script] = Script.load("claim")

    capacity: int
    holder: int
    held: int
    wanted: int
    life: int

    @property
    def parameters(self) -> tuple[float, ...]:
        return self.capacity, self.holder, self.held, self.wanted, self.life

    def share(self, fraction: float) -> Self:
        capacity = _part(self.capacity, fraction, 1)
        return type(self)(capacity, self.holder, self.held, self.wanted, self.life)

    def granted(self, others: int) -> int:
        return max(0, min(self.wanted, self.capacity - others - self.held))

    def enter(self, state: bytes, now: int) -> Change[int]:
        holders = [
            (holder, held, expiry)
            for holder, held, expiry in _HOLDER.iter_unpack(state)
            if holder != self.holder and expiry > now
        ]
        others = sum(held for _, held, _ in holders)
        if held := self.held + self.granted(others):
            holders.append((self.holder, held, now + self.life))
        changed = b"".join(_HOLDER.pack(*holder) for holder in holders)
        return changed, self.life if holders else 0, others
