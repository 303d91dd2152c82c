"""A client's TLS connection: its handshake, and then a transport on top of the socket's.

The event loop's own layer takes twice the memory for an idle connection, and can neither send an
alert nor close one direction.

A memory BIO never shrinks, so a pair for each connection would keep up to 44 KiB while it idles.
All connections share one pair instead. Whatever calls OpenSSL must leave both empty, however the
call ends and before it runs any other code. OpenSSL itself keeps the start of an unfinished record.
"""

import asyncio
import ssl
from collections.abc import Callable
from typing import Any

from phasegate_core.snapshot import ClientAuthority

_RECORD_BYTES = 16 * 1024
_MAX_UNSENT_BYTES = 4 * 1024 * 1024

_incoming, _outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()


class Session:
    def __init__(self, context: ssl.SSLContext, name: str | None) -> None:
        """`name` is the one that the client asks for, if that is known already."""
        self.tls = context.wrap_bio(_incoming, _outgoing, server_side=True)
        self.tls.asked_for = name  # type: ignore[attr-defined]

    def shake_hands(self, data: bytes, send: Callable[[bytes], None]) -> bytes | None:
        """What is left of `data` if the handshake is over, else None. Raises `ssl.SSLError`."""
        _incoming.write(data)
        try:
            self.tls.do_handshake()
        except ssl.SSLWantReadError:
            return None
        finally:
            rest = _incoming.read()
            send(_outgoing.read())  # after a failure, the alert that says why
        return rest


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
        self._has_heard_end = self._has_sent_end = False
        self.is_closing = raw.is_closing  # type: ignore[method-assign]
        raw.set_protocol(self)

    # From the socket

    def data_received(self, data: bytes) -> None:
        if self._has_heard_end:
            self.abort()
            return
        pieces: list[bytes] = []
        try:
            has_ended = self._decrypt(data, pieces)
        except ssl.SSLError:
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
            try:
                self.tls.write(data)
            finally:
                record = _outgoing.read()
            self._raw.write(record)
        else:
            self._write_records(memoryview(data))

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

    def _decrypt(self, data: bytes, pieces: list[bytes]) -> bool:
        """Whether the client has said that it sends no more."""
        _incoming.write(data)
        try:
            while piece := self.tls.read(_RECORD_BYTES):
                pieces.append(piece)
                if not _incoming.pending:
                    return False
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLZeroReturnError:
            pass
        finally:
            if _incoming.pending or _outgoing.pending:
                _incoming.read()
                self._send_own(_outgoing.read())
        return True

    def _write_records(self, data: memoryview) -> None:
        records = []
        for start in range(0, len(data), _RECORD_BYTES):
            try:
                self.tls.write(data[start : start + _RECORD_BYTES])
            finally:
                records.append(_outgoing.read())
        self._raw.writelines(records)

    def _send_own(self, data: bytes) -> None:
        """What OpenSSL has to say for itself. A client could provoke that and never read it."""
        if data and not (self._has_sent_end or self.is_closing()):
            self._raw.write(data)
            if self._raw.get_write_buffer_size() > _MAX_UNSENT_BYTES:
                self.abort()

    def _send_end(self) -> None:
        if not self._has_sent_end:
            try:
                self.tls.unwrap()
            except ssl.SSLError:  # it would like to wait for the client's
                pass
            finally:
                alert = _outgoing.read()
            self._send_own(alert)
            self._has_sent_end = True
