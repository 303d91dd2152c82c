"""Spreads the opening of backend connections over the turns of a worker's loop.

Opening one costs several requests' worth of CPU. If a burst opened one for each of its requests,
no answer would be read until all had, and the kernel could run out of ports. Spread out, the first
connections are free again in time to carry most of the burst. An idle worker's turns take
microseconds, so a slow backend still gets as many connections as it needs, at once.
"""

import asyncio
import errno
from collections import deque
from typing import Any

from phasegate_proxy import traffic_clock

PER_TURN = 64
LONGEST_WAIT = 1.5
_PART_OF_QUEUE = 16
"""A long queue means a lasting need, so this part of it may open connections in one turn."""
MOST_PER_TURN = 256
"""Once half of its ports are in use, Linux takes milliseconds to find a free one."""


class Openings:
    def __init__(self) -> None:
        self._taken = 0
        self._queue: deque[tuple[float, asyncio.Future[Any]]] = deque()

    def take(self) -> bool:
        """Whether a connection may be opened now."""
        if self._taken >= PER_TURN:
            return False
        self._count()
        return True

    def enqueue(self, waiter: asyncio.Future[Any]) -> None:
        """After a refused `take`. Unless it is done by then, `waiter` gets None when it may open
        one, or `OSError` after `LONGEST_WAIT`.
        """
        self._queue.append((traffic_clock.now(), waiter))

    def longest_wait(self) -> float:
        self._drop_served()
        return traffic_clock.now() - self._queue[0][0] if self._queue else 0.0

    def _count(self) -> None:
        if not self._taken:
            asyncio.get_running_loop().call_soon(self._begin_turn)
        self._taken += 1

    def _begin_turn(self) -> None:
        self._taken = 0
        while self.longest_wait() > LONGEST_WAIT:
            self._queue.popleft()[1].set_exception(OSError(errno.ENOBUFS, "it is overloaded"))
        allowed = min(max(PER_TURN, len(self._queue) // _PART_OF_QUEUE), MOST_PER_TURN)
        while self._queue and self._taken < allowed:
            self._queue.popleft()[1].set_result(None)
            self._count()
            self._drop_served()

    def _drop_served(self) -> None:
        while self._queue and self._queue[0][1].done():
            self._queue.popleft()
