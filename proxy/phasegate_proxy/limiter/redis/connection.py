"""One pipelined connection. The commands of one turn of the event loop leave in one write."""

import asyncio
import random
import socket
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, cast

import hiredis

from phasegate_core.networks import is_address
from phasegate_proxy.limiter.deadlines import Deadlines
from phasegate_proxy.limiter.redis.url import Address, RedisSettings

Command = Sequence[bytes | int]


class RedisError(OSError):
    """Redis did not answer, or answered with an error."""


class ErrorReply(RedisError):
    """The connection is still good."""


class Connection(asyncio.Protocol):
    def __init__(self, deadlines: Deadlines, timeout: float) -> None:
        self.timeout = timeout
        self.on_lost: Callable[[RedisError, bool], None] = lambda error, was_busy: None
        self.scripts: set[bytes] = set()
        """The digests of the scripts that this server has been sent."""
        self.pending: deque[tuple[float, Callable[[Any], None]]] = deque()
        self._deadlines = deadlines
        self._reader = hiredis.Reader(protocolError=RedisError, replyError=ErrorReply)
        self._unsent: list[bytes] = []
        self._transport: asyncio.Transport | None = None

    def send(self, command: tuple[bytes | int, ...], on_reply: Callable[[Any], None]) -> None:
        """`on_reply` is called once, later, with the reply or a `RedisError`."""
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(hiredis.pack_command(command))  # type: ignore[arg-type]
        due = self._deadlines.now + self.timeout
        if not self.pending:
            self._deadlines.watch(self._time_out, due)
        self.pending.append((due, on_reply))

    async def ask(self, *command: bytes | int) -> Any:
        if self._transport is None:
            raise RedisError("the connection was closed")
        future = asyncio.get_running_loop().create_future()
        self.send(command, lambda reply: None if future.done() else future.set_result(reply))
        if isinstance(reply := await future, RedisError):
            raise reply
        return reply

    def close(self, reason: str = "the connection was closed") -> None:
        if self._transport is None:
            return
        self._transport.abort()
        self._transport = None
        self._deadlines.forget(self._time_out)
        error = RedisError(reason)
        self.on_lost(error, bool(self.pending))
        while self.pending:
            self.pending.popleft()[1](error)

    def _flush(self) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(b"".join(self._unsent))
        self._unsent.clear()

    def _time_out(self) -> None:
        self.close(f"no answer in {self.timeout * 1000:.0f} ms")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        try:
            while self.pending and (reply := self._reader.gets()) is not False:
                self.pending.popleft()[1](reply)
        except RedisError:
            self.close("its answer is not in Redis's protocol")
        if self.pending:
            self._deadlines.watch(self._time_out, self.pending[0][0])
        else:
            self._deadlines.forget(self._time_out)

    def connection_lost(self, error: Exception | None) -> None:
        self.close()


class Dialer:
    def __init__(self, settings: RedisSettings, deadlines: Deadlines) -> None:
        self._settings, self._deadlines = settings, deadlines
        # Longer than requests wait, so that after a mere hiccup their calls still arrive and count.
        self._silence = 4 * settings.timeout
        self._patience = max(1.0, self._silence)

    async def dial(self, address: Address) -> Connection:
        """A connection that has logged in and answers. Raises `OSError`."""
        settings = self._settings
        try:
            async with self._deadlines.timeout(self._patience):
                connection = await self._connect(address)
        except TimeoutError:
            raise RedisError(f"no connection in {self._patience:.0f} s") from None
        try:
            if settings.credentials:
                await self._log_in(connection)
            if settings.database:
                await connection.ask(b"SELECT", settings.database)
            await connection.ask(b"PING")
        except BaseException:
            connection.close()
            raise
        connection.timeout = self._silence
        return connection

    async def _connect(self, address: Address) -> Connection:
        loop = asyncio.get_running_loop()
        hosts = [address.host]
        if not is_address(address.host):
            found = await loop.getaddrinfo(*address, type=socket.SOCK_STREAM)
            hosts = [str(entry[4][0]) for entry in found]
            random.shuffle(hosts)  # so that one silent address cannot use up every attempt
        # Read anew each time, since certificates are renewed in place.
        secure = self._settings.tls is not None
        tls = await asyncio.to_thread(self._settings.tls_context) if secure else None
        failure: OSError = RedisError("the name has no address")
        for host in hosts:
            try:
                _, connection = await loop.create_connection(
                    lambda: Connection(self._deadlines, self._patience),
                    host,
                    address.port,
                    ssl=tls,
                    server_hostname=self._certified_name(address) if tls else None,
                )
                return connection
            except OSError as error:
                # A refusal may only mean that the server listens on another of the addresses.
                if not isinstance(error, ConnectionRefusedError) or type(failure) is RedisError:
                    failure = error
        raise failure

    def _certified_name(self, address: Address) -> str:
        """Nodes mostly announce bare addresses, which their certificates do not list."""
        names = (address.host, self._settings.seed.host)
        return next((name for name in names if not is_address(name)), address.host)

    async def _log_in(self, connection: Connection) -> None:
        try:
            await connection.ask(b"AUTH", *self._settings.credentials)
        except ErrorReply as error:
            # The rest of the reply may quote the password.
            code = str(error).partition(" ")[0]
            raise RedisError(f"it refused the user name or password ({code})") from None
