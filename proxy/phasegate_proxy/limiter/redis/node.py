"""One primary, behind its own circuit breaker.

While the node is down, calls are turned away at once and only a probe is sent.
A call is sent again only when Redis has said that it did not run.
"""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from msgspec import Struct

from phasegate_proxy.limiter.redis.connection import (
    Command,
    Connection,
    Dialer,
    ErrorReply,
    RedisError,
)
from phasegate_proxy.limiter.redis.script import Script
from phasegate_proxy.limiter.redis.url import Address

_MOST_PENDING = 20_000
_MOST_RESENDS = 8
_PROBE = Script.load("probe")
_REDIRECTS = ("MOVED ", "ASK ")

logger = logging.getLogger("phasegate_proxy.limiter")


class Call(Struct):
    script: Script
    key: bytes
    arguments: Command
    done: Callable[[Any], None]
    """Gets the script's result, or None if the call failed, in which case it may still have run."""
    asking: bool = False
    resends: int = 0


class Router(Protocol):
    def key_owned_by(self, node: "Node") -> bytes: ...
    def redirect(self, call: Call, source: "Node", reply: str) -> None: ...
    def health_changed(self) -> None: ...


class Node:
    def __init__(self, address: Address, dialer: Dialer, router: Router) -> None:
        self.address = address
        self.connection: Connection | None = None
        self.problem: str | None = None
        """Why the node is down. With neither this nor a connection, calls wait for one."""
        self._dialer, self._router = dialer, router
        self._backlog: list[Call] = []
        self._doubt = asyncio.Event()
        self._last_error = self._logged_error = ""
        self._task = asyncio.create_task(self._keep_connected())

    def submit(self, call: Call) -> bool:
        connection = self.connection
        if connection is None:
            if self.problem or len(self._backlog) >= _MOST_PENDING:
                return False
            self._backlog.append(call)
            return True
        if len(connection.pending) >= _MOST_PENDING:
            return False
        if call.asking:
            connection.send((b"ASKING",), lambda reply: None)
        script = call.script
        if script.sha in connection.scripts:
            command = (b"EVALSHA", script.sha, 1, call.key, *call.arguments)
        else:
            command = (b"EVAL", script.source, 1, call.key, *call.arguments)
            connection.scripts.add(script.sha)
        connection.send(command, partial(self._on_reply, call, connection))
        return True

    def _on_reply(self, call: Call, connection: Connection, reply: Any) -> None:
        if not isinstance(reply, RedisError):
            return call.done(reply)
        text = str(reply)
        call.resends += 1
        if text.startswith("NOSCRIPT") and call.resends < _MOST_RESENDS:
            connection.scripts.discard(call.script.sha)
            return None if self.submit(call) else call.done(None)
        if text.startswith(_REDIRECTS) and call.resends < _MOST_RESENDS:
            return self._router.redirect(call, self, text)
        if isinstance(reply, ErrorReply):
            # The probe decides whether the fault is this key's or the node's.
            self._last_error = text
            self._doubt.set()
        return call.done(None)

    async def _keep_connected(self) -> None:
        pause = 0.02
        while True:
            try:
                connection = await self._dialer.dial(self.address)
                try:
                    await self._probe(connection)
                    pause = 0.02
                    await self._serve(connection)
                finally:
                    connection.on_lost = lambda error, was_busy: None
                    self.connection = None
                    connection.close()
            except OSError as error:
                self._go_down(str(error) or type(error).__name__)
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, 0.5)

    async def _probe(self, connection: Connection) -> None:
        try:
            await connection.ask(b"EVAL", _PROBE.source, 1, self._router.key_owned_by(self))
        except ErrorReply as error:
            if not str(error).startswith(_REDIRECTS):
                raise

    async def _serve(self, connection: Connection) -> None:
        """Returns when the connection is lost."""
        self._last_error = ""
        connection.on_lost = self._on_lost
        self.connection, self.problem = connection, None
        self._router.health_changed()
        self._empty_backlog()
        while self.connection:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._doubt.wait()
            self._doubt.clear()
            if not self.connection:
                break
            if error := self._last_error:
                self._last_error = ""
                await self._probe(connection)
                if error != self._logged_error:
                    self._logged_error = error
                    logger.warning("Redis at %s failed a call: %s", self.address, error)
            else:
                await connection.ask(b"PING")

    def _on_lost(self, error: RedisError, was_busy: bool) -> None:
        self.connection = None
        self._doubt.set()
        if was_busy:
            self._go_down(str(error))

    def _go_down(self, problem: str) -> None:
        self.problem = problem
        self._router.health_changed()
        self._empty_backlog()

    def _empty_backlog(self) -> None:
        backlog, self._backlog = self._backlog, []
        for call in backlog:
            if not self.submit(call):
                call.done(None)

    async def close(self) -> None:
        """Let the calls that were accepted finish, then disconnect."""
        try:
            while self._backlog or (self.connection and self.connection.pending):  # noqa: ASYNC110
                await asyncio.sleep(0.005)
        finally:
            self._task.cancel()
            await asyncio.wait([self._task])
