"""Sheds requests once a worker's queue has stayed long.

A worker's queue is the length of one turn of its event loop. That is judged in CPU time, and over
several turns, so that neither one large job nor a stalled machine looks like overload. While it
sheds, each turn serves requests for a fixed time and refuses the rest.
"""

import logging
import math

from phasegate_proxy.request import Reply, refusal

_LONG_TURN = 0.25
_LONG_TURNS_IN_A_ROW = 3
_SERVING_TIME = 0.1
_CALM = 1.0
_OVERLOADED = refusal(503, "the proxy is overloaded", b"\r\nRetry-After: 1")

logger = logging.getLogger(__name__)


class Overload:
    def __init__(self) -> None:
        self.sheds_after = math.inf
        """A request that starts later is refused."""
        self.shed = 0
        self._cpu_time = math.inf
        self._long_turns = 0
        self._shed_before = 0
        self._ends_at = 0.0

    def refuse(self) -> Reply:
        self.shed += 1
        return _OVERLOADED

    def observe(self, now: float, cpu_time: float) -> None:
        """Call this from a timer that is much shorter than the time for serving."""
        self._long_turns = self._long_turns + 1 if cpu_time - self._cpu_time > _LONG_TURN else 0
        if self._long_turns >= _LONG_TURNS_IN_A_ROW or self.shed > self._shed_before:
            if self.sheds_after == math.inf:
                logger.warning("a worker is overloaded, and answers part of its requests with 503")
            self._ends_at = now + _CALM
        self._cpu_time, self._shed_before = cpu_time, self.shed
        self.sheds_after = now + _SERVING_TIME if now < self._ends_at else math.inf
