"""Sheds requests once a worker's queue has stayed long.

A worker's queue is the length of one turn of its event loop. That is judged on `traffic_clock`, and
over several turns, so that one large job does not look like overload. While it sheds, each turn
serves requests for a fixed time and refuses the rest.

Requests also queue for their turn to open a connection (see `upstream.openings`). While that
queue is slow, all new ones are refused.

A refusal must cost under half of the cheapest request, or twice the capacity could not even be
refused. So each protocol gives it as early as it can, with no routing, steps or log line.
"""

import logging
import math
from time import monotonic

from phasegate_proxy.wire.heads import SERVER

_LONG_TURN = 0.25
_MOST_FROM_ONE_TURN = 0.5
_MOST_STRAIN = 0.75
_LONG_WAIT = 0.5
_SERVING_TIME = 0.1
_CALM = 1.0

REFUSAL = b"\r\nRetry-After: 1\r\nContent-Length: 0" + SERVER
"""The fields of the 503."""

logger = logging.getLogger(__name__)


class Overload:
    def __init__(self) -> None:
        self.is_on = False
        self.sheds_after = 0.0
        """While it is on, a request that starts later is refused."""
        self.shed = self._shed_before = 0
        self._strain = 0.0
        """Grows with long turns and wanes with short ones, which come between even in overload."""
        self._cpu_time = math.inf
        self._observed_at = self._ends_at = 0.0

    def sheds(self) -> bool:
        """Ask once for each request, while it is on."""
        is_late = monotonic() > self.sheds_after
        self.shed += is_late
        return is_late

    def observe(self, now: float, cpu_time: float, longest_wait: float = 0.0) -> None:
        """Call this from a timer that is shorter than the time for serving."""
        if (turn := cpu_time - self._cpu_time) > _LONG_TURN:
            self._strain = min(self._strain + min(turn, _MOST_FROM_ONE_TURN), _MOST_STRAIN)
        else:
            self._strain = max(self._strain - (now - self._observed_at), 0)
        is_backed_up = longest_wait > _LONG_WAIT
        if self._strain == _MOST_STRAIN or is_backed_up or self.shed > self._shed_before:
            if not self.is_on:
                logger.warning("a worker is overloaded, and answers part of its requests with 503")
            self._ends_at = now + _CALM
        self._observed_at, self._cpu_time, self._shed_before = now, cpu_time, self.shed
        self.is_on = now < self._ends_at
        self.sheds_after = now if is_backed_up else now + _SERVING_TIME
