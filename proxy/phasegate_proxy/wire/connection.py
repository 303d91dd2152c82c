"""What all connections share."""

import asyncio
import socket
import struct
from contextlib import suppress
from typing import cast

_MAX_HELD_BYTES = 16 * 1024
_held: dict[asyncio.Transport, bytes] = {}


class Connection(asyncio.Protocol):
    """A transport may have closed before `connection_lost` says so, and then refuses all calls."""

    transport: asyncio.Transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def write(self, data: bytes) -> None:
        if earlier := _held.pop(self.transport, None):
            data = earlier + data
        if not self.transport.is_closing():
            self.transport.write(data)

    def write_soon(self, data: bytes) -> None:
        """Write at the end of this turn of the event loop.

        Sent back to back, a turn's writes wake each peer once, and do not push Python's work out
        of the processor's caches. That saves a quarter of a busy worker's time.
        """
        transport = self.transport
        if transport in _held or len(data) > _MAX_HELD_BYTES:
            self.write(data)
            return
        if not _held:
            asyncio.get_running_loop().call_soon(_write_held)
        _held[transport] = data

    def write_now(self) -> None:
        """Do not keep what `write_soon` holds waiting."""
        if self.transport in _held:
            self.write(b"")

    def is_holding(self) -> bool:
        return self.transport in _held

    def write_eof(self) -> bool:
        """Close the sending side only. TLS to a backend cannot."""
        self.write_now()
        possible = not self.transport.is_closing() and self.transport.can_write_eof()
        if possible:
            self.transport.write_eof()
        return possible

    def close(self) -> None:
        self.write_now()
        self.transport.close()

    def reset(self) -> None:
        """Close so that the peer sees an error. `abort` alone sends an orderly end."""
        self.write_now()
        with suppress(OSError):
            if not self.transport.is_closing():
                handle = self.transport.get_extra_info("socket")
                handle.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.transport.abort()

    def pause_reading(self) -> None:
        if not self.transport.is_closing():
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()


def _write_held() -> None:
    while _held:
        transport, data = _held.popitem()
        if not transport.is_closing():
            transport.write(data)
