"""What all connections share."""

import asyncio
from typing import cast


class Connection(asyncio.Protocol):
    """A transport may have closed before `connection_lost` says so, and then refuses all calls."""

    transport: asyncio.Transport

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def write_eof(self) -> bool:
        """Close the sending side only. TLS cannot."""
        possible = not self.transport.is_closing() and self.transport.can_write_eof()
        if possible:
            self.transport.write_eof()
        return possible

    def pause_reading(self) -> None:
        if not self.transport.is_closing():
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()
