"""A TLS connection whose handshake is over, as a transport on top of the socket's.

The event loop's own layer takes twice the memory for an idle connection, and can neither send an
alert nor close one direction.
"""

import asyncio
import ssl
from contextlib import suppress
from typing import Any

from phasegate_core.snapshot import ClientAuthority

_RECORD_BYTES = 16 * 1024
"""OpenSSL's buffers never shrink, so it is given no more than this at a time."""
_MAX_UNSENT_BYTES = 4 * 1024 * 1024


class Session:
    def __init__(self, context: ssl.SSLContext, name: str | None) -> None:
        """`name` is the one that the client asks for, if that is known already."""
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self.outgoing, server_side=True)
        self.tls.asked_for = name  # type: ignore[attr-defined]


class TlsTransport(asyncio.Transport, asyncio.Protocol):
    """The socket's protocol, and the transport of the protocol above."""

    _protocol: Any

    def __init__(
        self, raw: asyncio.Transport, session: Session, authority: ClientAuthority | None
    ) -> None:
        self.tls = session.tls
        self.authority = authority
        """Whose certificate the client was asked for."""
        self._raw = raw
        self._incoming, self._outgoing = session.incoming, session.outgoing
        self._has_heard_end = self._has_sent_end = False
        self.is_closing = raw.is_closing  # type: ignore[method-assign]
        raw.set_protocol(self)

    # From the socket

    def data_received(self, data: bytes) -> None:
        pieces: list[bytes] = []
        try:
            if len(data) <= _RECORD_BYTES:
                has_ended = self._decrypt(data, pieces)
            else:
                has_ended = any(self._decrypt(part, pieces) for part in _slices(data))
        except ssl.SSLError:
            self._send_pending()
            self.abort()
            return
        if pieces:
            self._protocol.data_received(b"".join(pieces))
        if has_ended and not self.is_closing():
            self.eof_received()

    def eof_received(self) -> bool:
        if not self._has_heard_end:
            self._has_heard_end = True
            if not self._protocol.eof_received():
                self.close()
        return True

    def connection_lost(self, error: Exception | None) -> None:
        protocol, self._protocol = self._protocol, None
        protocol.connection_lost(error)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    # From the protocol above

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if len(data) <= _RECORD_BYTES:
            self.tls.write(data)
            self._raw.write(self._outgoing.read())
            return
        records = []
        for part in _slices(data):
            self.tls.write(part)
            records.append(self._outgoing.read())
        self._raw.writelines(records)

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        self._send_end()
        if not self.is_closing():
            self._raw.write_eof()

    def close(self) -> None:
        self._send_end()
        self._raw.close()

    def abort(self) -> None:
        self._raw.abort()

    def pause_reading(self) -> None:
        self._raw.pause_reading()

    def resume_reading(self) -> None:
        self._raw.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._raw.get_write_buffer_size()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._raw.get_extra_info(name, default)

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = protocol

    def _decrypt(self, data: bytes | memoryview, pieces: list[bytes]) -> bool:
        """Whether the client has said that it sends no more."""
        if self._has_heard_end:
            self.abort()
            return True
        incoming = self._incoming
        incoming.write(data)
        try:
            while incoming.pending:
                if not (piece := self.tls.read(_RECORD_BYTES)):
                    return True
                pieces.append(piece)
        except ssl.SSLWantReadError:
            self._send_pending()
        except ssl.SSLZeroReturnError:
            return True
        return False

    def _send_pending(self) -> None:
        """What OpenSSL has to say for itself. A client could provoke that and never read it."""
        data = self._outgoing.read()
        if data and not (self._has_sent_end or self.is_closing()):
            self._raw.write(data)
            if self._raw.get_write_buffer_size() > _MAX_UNSENT_BYTES:
                self.abort()

    def _send_end(self) -> None:
        if not self._has_sent_end:
            with suppress(ssl.SSLError):  # it would like to wait for the client's
                self.tls.unwrap()
            self._send_pending()
            self._has_sent_end = True


def _slices(data: bytes | bytearray | memoryview) -> list[memoryview]:
    view = memoryview(data)
    return [view[at : at + _RECORD_BYTES] for at in range(0, len(view), _RECORD_BYTES)]
