"""The operator's side of the feed. TLS has already refused anyone without a proxy's certificate.

A proxy has at most one update in flight. What changes meanwhile is merged by key, so a slow proxy
costs no queue, and gets one delta when it is ready for it.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any

from aiohttp import WSMsgType, web
from msgspec.structs import asdict, replace

from phasegate_core import feed
from phasegate_core.feed import Delivery, Position
from phasegate_core.snapshot import Snapshot, Update
from phasegate_operator.feed.switchboard import MAX_ANSWER_BYTES, Line, Switchboard

logger = logging.getLogger(__name__)

_ACKNOWLEDGE_SECONDS = 60
_REDIAL_SECONDS = 5


class _Subscriber:
    def __init__(self, snapshot: Snapshot, term: int, position: Position) -> None:
        self.snapshot = snapshot
        self.term = term
        self.needs_everything = position != (term, snapshot.version)
        self.acknowledged = 0 if self.needs_everything else position.version
        self._unsent: dict[str, Any] = {}
        self.wake = asyncio.Event()

    def note(self, delta: Update) -> None:
        for field, value in asdict(delta).items():
            if isinstance(value, dict):
                self._unsent.setdefault(field, {}).update(value)
            elif value is not None:
                self._unsent[field] = value
        self.wake.set()

    def next_update(self) -> Update:
        unsent, self._unsent = self._unsent, {}
        if self.needs_everything:
            self.needs_everything = False
            return self.snapshot.whole()
        return Update(**unsent)


class FeedServer:
    def __init__(self, holds_lease: Callable[[], bool]) -> None:
        self._holds_lease = holds_lease
        self._snapshot = Snapshot()
        self._term: int | None = None
        self._subscribers: set[_Subscriber] = set()
        self.switchboard = Switchboard()
        self.on_acknowledged: Callable[[], object] = lambda: None

    @property
    def version(self) -> int:
        return self._snapshot.version

    @property
    def has_scripts(self) -> bool:
        return bool(self._snapshot.scripts)

    @property
    def proxies(self) -> int:
        return len(self._subscribers)

    @property
    def acknowledged(self) -> int:
        """The newest version that every connected proxy has; 0 if none is connected."""
        return min((proxy.acknowledged for proxy in self._subscribers), default=0)

    def publish(self, term: int, update: Update) -> None:
        """The first update of a term must be `full`."""
        if term != self._term:
            self.withdraw()
            self._term = term
        version = self._snapshot.version
        delta = self._snapshot.apply(replace(update, version=version + 1))
        if version and delta.is_empty():
            self._snapshot.version = version
            return
        for subscriber in self._subscribers:
            subscriber.note(delta)

    def withdraw(self) -> None:
        """Send the proxies away to find the next leader."""
        self._snapshot, self._term = Snapshot(), None
        for subscriber in self._subscribers:
            subscriber.wake.set()
        self._subscribers = set()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        try:
            position = Position(*(int(request.query[field]) for field in Position._fields))
        except (KeyError, ValueError):
            raise web.HTTPBadRequest(text="term and version must be numbers\n") from None
        if self._term is None:
            raise web.HTTPServiceUnavailable(text="this operator is not publishing\n")
        if position > (self._term, self.version):
            raise web.HTTPConflict(text="this operator has an older configuration\n")
        socket = web.WebSocketResponse(
            heartbeat=feed.HEARTBEAT_SECONDS,
            max_msg_size=MAX_ANSWER_BYTES,
            compress=False,
            timeout=1,
        )
        subscriber = _Subscriber(self._snapshot, self._term, position)
        self._subscribers.add(subscriber)
        try:
            self.on_acknowledged()
            await socket.prepare(request)
            with self.switchboard.line(socket, str(request.remote)) as line:
                await self._converse(socket, subscriber, line)
        except TimeoutError:
            logger.warning("Dropped the proxy at %s: it acknowledges nothing", request.remote)
            if request.transport:
                request.transport.abort()
        finally:
            self._subscribers.discard(subscriber)
            self.on_acknowledged()
        return socket

    async def _converse(
        self, socket: web.WebSocketResponse, subscriber: _Subscriber, line: Line
    ) -> None:
        listener = asyncio.create_task(self._listen(socket, subscriber, line))
        listener.add_done_callback(lambda _: subscriber.wake.set())
        try:
            with contextlib.suppress(ConnectionError):
                await self._send(socket, subscriber, listener)
                await socket.close()
        finally:
            listener.cancel()

    async def _send(
        self, socket: web.WebSocketResponse, subscriber: _Subscriber, listener: asyncio.Task[None]
    ) -> None:
        def connected() -> bool:
            return subscriber in self._subscribers and not listener.done()

        stay_until = time.monotonic() + _REDIAL_SECONDS
        # Without the Lease this operator is cut off from the API server. What it last published
        # is still the best that it knows of, but another may have taken over: proxies go and look.
        while connected() and (self._holds_lease() or time.monotonic() < stay_until):
            subscriber.wake.clear()
            if subscriber.acknowledged == self.version:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(subscriber.wake.wait(), _REDIAL_SECONDS)
                continue
            update = subscriber.next_update()
            async with asyncio.timeout(_ACKNOWLEDGE_SECONDS):
                await socket.send_bytes(feed.encode_delivery(Delivery(subscriber.term, update)))
                while connected() and subscriber.acknowledged != update.version:
                    subscriber.wake.clear()
                    await subscriber.wake.wait()

    async def _listen(
        self, socket: web.WebSocketResponse, subscriber: _Subscriber, line: Line
    ) -> None:
        async for message in socket:
            if message.type is WSMsgType.BINARY:
                line.receive(message.data)
                continue
            if message.type is not WSMsgType.TEXT or not message.data.isdecimal():
                return
            subscriber.acknowledged = int(message.data)
            subscriber.wake.set()
            self.on_acknowledged()
