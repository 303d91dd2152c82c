"""Sheds requests once a worker's queue has stayed long.

A worker's queue is the length of one turn of its event loop. That is judged in CPU time, and over
several turns, so that neither one large job nor a stalled machine looks like overload. While it
sheds, each turn serves requests for a fixed time and refuses the rest.
"""

import logging
import math

from phasegate_proxy.request import Reply, refusal

_LONG_TURN = 0.25
_MOST_FROM_ONE_TURN = 0.5
_MOST_STRAIN = 0.75
_SERVING_TIME = 0.1
_CALM = 1.0
_OVERLOADED = refusal(503, "the proxy is overloaded", b"\r\nRetry-After: 1")

logger = logging.getLogger(__name__)


class Overload:
    def __init__(self) -> None:
        self.sheds_after = math.inf
        """A request that starts later is refused."""
        self.shed = self._shed_before = 0
        self._strain = 0.0
        """Grows with long turns and wanes with short ones, which come between even in overload."""
        self._cpu_time = math.inf
        self._observed_at = self._ends_at = 0.0

    def refuse(self) -> Reply:
        self.shed += 1
        return _OVERLOADED

    def excuse(self, cpu_seconds: float) -> None:
        """That much of this turn was not spent on traffic."""
        self._cpu_time += cpu_seconds

    def observe(self, now: float, cpu_time: float) -> None:
        """Call this from a timer that is shorter than the time for serving."""
        if (turn := cpu_time - self._cpu_time) > _LONG_TURN:
            self._strain = min(self._strain + min(turn, _MOST_FROM_ONE_TURN), _MOST_STRAIN)
        else:
            self._strain = max(self._strain - (now - self._observed_at), 0)
        if self._strain == _MOST_STRAIN or self.shed > self._shed_before:
            if self.sheds_after == math.inf:
                logger.warning("a worker is overloaded, and answers part of its requests with 503")
            self._ends_at = now + _CALM
        self._observed_at, self._cpu_time, self._shed_before = now, cpu_time, self.shed
        self.sheds_after = now + _SERVING_TIME if now < self._ends_at else math.inf
