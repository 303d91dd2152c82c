"""Hands a TLS connection to a backend unread."""

import asyncio
import random
from contextlib import suppress
from time import monotonic

from phasegate_proxy.upstream.backends import Backend
from phasegate_proxy.upstream.plan import Plan
from phasegate_proxy.wire.clients import Clients
from phasegate_proxy.wire.connection import Connection

_DEFAULTS = Plan()


class _Unconnected(asyncio.Transport):
    def is_closing(self) -> bool:
        return True

    def close(self) -> None: ...


_NOT_YET = _Unconnected()
"""The backend may speak or close before the client's end has its transport."""


class _End(Connection):
    """One of two connections that pass each other all they receive."""

    other: "_End"

    def __init__(self, clients: Clients) -> None:
        self.deadline = monotonic() + _DEFAULTS.idle_timeout
        self.has_ended = False
        self.transport = _NOT_YET
        self._clients = clients

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._clients.add(self)

    def data_received(self, data: bytes) -> None:
        self.deadline = self.other.deadline = monotonic() + _DEFAULTS.idle_timeout
        self.other.write(data)

    def eof_received(self) -> bool:
        self.has_ended = True
        return not self.other.has_ended and self.other.write_eof()

    def connection_lost(self, error: Exception | None) -> None:
        self._clients.discard(self)
        self.other.deadline = monotonic() + self._clients.limits.send_timeout
        self.other.transport.close()

    def pause_writing(self) -> None:
        self.other.pause_reading()

    def resume_writing(self) -> None:
        self.other.resume_reading()

    def expire(self, now: float) -> None:
        self.drop()

    def drain(self) -> None:
        """There is no telling where a request ends, so it lasts as long as the drain does."""

    def drop(self) -> None:
        self.transport.abort()


async def pass_through(
    client: asyncio.Transport, hello: bytes, backend: Backend, clients: Clients
) -> None:
    """Take over `client`, which is paused. Raises `OSError` if no endpoint can be reached."""
    near, far = _End(clients), _End(clients)
    near.other, far.other = far, near
    await _connect(backend, far)
    if client.is_closing() or far.transport.is_closing():
        far.drop()
        raise ConnectionResetError("one side closed at once")
    client.set_protocol(near)
    near.connection_made(client)
    near.resume_reading()
    near.data_received(hello)


async def _connect(backend: Backend, end: _End) -> None:
    if backend.resolved_until <= monotonic():
        await asyncio.shield(backend.refresh())
    endpoints = backend.members.endpoints
    for endpoint in random.sample(endpoints, min(len(endpoints), _DEFAULTS.retries.attempts)):
        own, port = endpoint.address
        for host in filter(None, (own, endpoint.spare)):
            with suppress(OSError):
                async with asyncio.timeout(_DEFAULTS.connect_timeout):
                    await asyncio.get_running_loop().create_connection(lambda: end, host, port)
                    return
    raise ConnectionError(f"{backend.key} has no endpoint that accepts connections")
