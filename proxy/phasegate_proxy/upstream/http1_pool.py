"""The HTTP/1 connections to one endpoint. The one that was used last is used next."""

import asyncio
from collections import OrderedDict
from time import monotonic

from phasegate_proxy.deadlines import Watch
from phasegate_proxy.upstream.http1 import Http1Upstream
from phasegate_proxy.upstream.openings import Openings
from phasegate_proxy.upstream.pool import IDLE_TIMEOUT, Pool, Trust, Wording

KEPT_CONNECTIONS = 512
SURPLUS_SECONDS = 2.0
"""How long further ones may idle. Under load, all are idle for a moment in each turn."""
# Common servers close an idle connection after two seconds, and a request sent at that moment is
# lost. One that cannot be repeated therefore takes only a connection that was just used.
SURELY_OPEN_SECONDS = 1.0


class Http1Pool(Pool):
    def __init__(
        self,
        host: str,
        port: int,
        trust: Trust | None,
        watch: Watch[Pool],
        openings: Openings,
        wording: Wording,
    ) -> None:
        super().__init__(host, port, trust, watch)
        self.version = b" HTTP/1.0" if wording.is_http10 else b" HTTP/1.1"
        """It ends the request line, and brings any Connection header with it."""
        if wording.connection:
            self.version += b"\r\nConnection: " + wording.connection.encode()
        self._is_single_use = wording.connection == "close" or (
            wording.is_http10 and not wording.connection
        )
        self._idle_since: dict[Http1Upstream, float] = {}
        self._closing_since: dict[Http1Upstream, float] = {}
        self._openings = openings
        self._waiters: OrderedDict[asyncio.Future[Http1Upstream | None], None] = OrderedDict()

    def take(self, repeatable: bool) -> Http1Upstream | None:
        while self._idle_since:
            connection, since = self._idle_since.popitem()
            if not repeatable and monotonic() - since > SURELY_OPEN_SECONDS:
                connection.transport.close()
            elif not connection.transport.is_closing():
                return connection
        return None

    async def connect(self) -> Http1Upstream:
        return await self._open(lambda: Http1Upstream(self), "http/1.1")

    async def wait_in_line(self) -> Http1Upstream | None:
        # Some may have come free since the request found none, a turn ago.
        while not ((connection := self.take(repeatable=False)) or self._openings.take()):
            connection = await self._wait()
            if connection is None or not connection.transport.is_closing():
                break
        return connection

    async def _wait(self) -> Http1Upstream | None:
        waiter: asyncio.Future[Http1Upstream | None] = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = None
        self._openings.enqueue(waiter)
        try:
            return await waiter
        except asyncio.CancelledError:
            is_served = not (waiter.cancelled() or waiter.exception())
            if is_served and (connection := waiter.result()):
                self.give_back(connection)
            raise
        finally:
            self._waiters.pop(waiter, None)

    def give_back(self, connection: Http1Upstream) -> None:
        if self.is_retired or self._is_single_use:
            connection.transport.close()
            return
        while self._waiters:
            waiter, _ = self._waiters.popitem(last=False)
            if not waiter.done():
                waiter.set_result(connection)
                return
        if not self._idle_since:
            self.watch.add(self)
        self._idle_since[connection] = monotonic()

    def close_soon(self, connection: Http1Upstream) -> None:
        """Close once the backend has read what was written, or has had the time to."""
        if not connection.transport.is_closing():
            self._closing_since[connection] = monotonic()
            self.watch.add(self)
            connection.close()

    def forget(self, connection: Http1Upstream) -> None:
        self._idle_since.pop(connection, None)
        self._closing_since.pop(connection, None)

    def expire(self, now: float) -> None:
        surplus = len(self._idle_since) - KEPT_CONNECTIONS
        spent = [
            connection
            for place, (connection, since) in enumerate(self._idle_since.items())
            if self.is_retired
            or now - since > (SURPLUS_SECONDS if place < surplus else IDLE_TIMEOUT)
        ]
        spent += (each for each, since in self._closing_since.items() if now - since > IDLE_TIMEOUT)
        for connection in spent:
            self.forget(connection)
            connection.transport.abort()
        if not (self._idle_since or self._closing_since):
            self.watch.discard(self)
