"""What a supervisor and its worker say to each other. A worker answers each call in turn."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import suppress

from msgspec import Struct, msgpack

from phasegate_core.inspection import Finding, Inquiry
from phasegate_core.snapshot import Update
from phasegate_proxy.telemetry.metrics import Sample
from phasegate_proxy.telemetry.traffic import Tally


class Configure(Struct, tag=True):
    update: Update


class Scrape(Struct, tag=True):
    pass


class Ping(Struct, tag=True):
    pass


class WindDown(Struct, tag=True):
    """Go on serving, but have clients take their next request elsewhere."""


class Drain(Struct, tag=True):
    pass


class Samples(Struct, tag=True):
    """Part of the answer to `Scrape`."""

    samples: list[Sample]


class Counts(Struct, tag=True):
    """Part of the answer to `Scrape`: traffic since the last one."""

    tallies: list[Tally]


class Done(Struct, tag=True):
    pass


class LogLines(Struct, tag=True):
    lines: bytes


class Spans(Struct, tag=True):
    lines: bytes


Call = Configure | Scrape | Ping | WindDown | Drain | Inquiry
Message = Call | Samples | Counts | Done | LogLines | Spans | Finding

_decode = msgpack.Decoder(Message).decode


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, connection: socket.socket) -> "Channel":
        return cls(*await asyncio.open_unix_connection(sock=connection, limit=2**20))

    @property
    def unsent_bytes(self) -> int:
        return 0 if self._writer.is_closing() else self._writer.transport.get_write_buffer_size()

    def send(self, message: Message) -> None:
        if not self._writer.is_closing():
            encoded = msgpack.encode(message)
            self._writer.writelines([len(encoded).to_bytes(4), encoded])

    async def messages(self) -> AsyncIterator[Message]:
        """Ends when the other process has gone."""
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                length = int.from_bytes(await self._reader.readexactly(4))
                yield _decode(await self._reader.readexactly(length))

    async def close(self) -> None:
        self._writer.close()
        with suppress(ConnectionError):
            await self._writer.wait_closed()
