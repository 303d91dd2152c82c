"""Deadlines on a clock that nearly stops while this worker is stalled.

A reply that sits unread in a socket is not Redis's fault. With plain timers, a long turn of the
event loop would look like an outage, and limits would loosen just when the proxy is busiest.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

TICK = 0.005


class Deadlines:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.now = 0.0
        """Advances only while something is watched."""
        self._clock = clock
        self._due: dict[Callable[[], None], float] = {}
        self._ticked_at: float | None = None

    def watch(self, expire: Callable[[], None], due: float) -> None:
        """Call `expire` once `now` reaches `due`. Watching it again moves its deadline."""
        self._due[expire] = due
        if self._ticked_at is None:
            self._schedule(self._clock())

    def forget(self, expire: Callable[[], None]) -> None:
        self._due.pop(expire, None)

    @asynccontextmanager
    async def timeout(self, seconds: float) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, on this clock."""
        async with asyncio.timeout(None) as scope:

            def expire() -> None:
                scope.reschedule(0)

            self.watch(expire, self.now + seconds)
            try:
                yield
            finally:
                self.forget(expire)

    def _schedule(self, moment: float) -> None:
        self._ticked_at = moment
        asyncio.get_running_loop().call_later(TICK, self._tick)

    def _tick(self) -> None:
        assert self._ticked_at is not None
        if not self._due:
            self._ticked_at = None
            return
        moment = self._clock()
        self.now += min(moment - self._ticked_at, 2 * TICK)
        self._schedule(moment)
        for expire in [expire for expire, due in self._due.items() if due <= self.now]:
            if self._due.pop(expire, None) is not None:
                expire()
