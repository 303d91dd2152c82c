"""A request's body on its way from the client to whoever reads it."""

import asyncio
from collections.abc import Callable
from typing import Protocol

KEPT_BYTES = 64 * 1024
READ_TIMEOUT = 60.0


class BodyError(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Source(Protocol):
    def send_interim(self, status: int, headers: bytes) -> None: ...
    def pause_reading(self) -> None: ...
    def resume_reading(self) -> None: ...


class Reader(Protocol):
    def on_request_data(self, data: bytes) -> None: ...
    def on_request_end(self, trailers: bytes) -> None: ...


class RequestBody:
    """Keeps the body's start while nobody reads it, and beyond that for a retry.

    Past `capacity` it stops the client if it has no reader, and otherwise forgets what it kept.
    """

    def __init__(self, source: Source, length: int | None, expects_continue: bool) -> None:
        self.source = source
        self.length = length
        """None if the client did not say."""
        self.expects_continue = expects_continue
        self.size = 0
        self.kept: bytearray | None = bytearray()
        self.capacity = KEPT_BYTES
        self.trailers: bytes | None = None
        """None until the body has ended."""
        self.clean_trailers: Callable[[bytes], bytes] = bytes
        self.reader: Reader | None = None
        self._arrival: asyncio.Event | None = None

    def feed(self, data: bytes) -> None:
        self.size += len(data)
        if self.kept is not None:
            if self.size > self.capacity and self.reader:
                self.kept = None
            else:
                self.kept += data
                if self.size > self.capacity:
                    self.source.pause_reading()
        if self.reader:
            self.reader.on_request_data(data)
        elif self._arrival:
            self._arrival.set()

    def end(self, trailers: bytes) -> None:
        self.trailers = trailers and self.clean_trailers(trailers)
        if self.reader:
            self.reader.on_request_end(self.trailers)
        elif self._arrival:
            self._arrival.set()

    def invite(self) -> None:
        """Have the client send the rest."""
        if self.expects_continue:
            self.expects_continue = False
            self.source.send_interim(100, b"")
        self.source.resume_reading()

    async def read(self, limit: int) -> bytes:
        """The whole body, which a backend can still receive afterwards. Raises `BodyError`."""
        if self.kept is None:
            raise BodyError(500, "the body has already been relayed")
        self.capacity = max(self.capacity, limit)
        self._arrival = asyncio.Event()
        try:
            async with asyncio.timeout(READ_TIMEOUT):
                while (self.length or self.size) <= limit:
                    if self.trailers is not None:
                        return bytes(self.kept)
                    self.invite()
                    await self._arrival.wait()
                    self._arrival.clear()
        except TimeoutError:
            raise BodyError(408, "the body did not arrive in time") from None
        raise BodyError(413, f"the body is larger than {limit} bytes")
