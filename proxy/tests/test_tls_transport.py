"""Connections share their buffers, and none may meet what another has left."""

import random
import ssl
from contextlib import suppress

import pytest

from phasegate_proxy.wire import tls_transport
from phasegate_proxy.wire.tls import _LAST_RESORT, _context
from phasegate_proxy.wire.tls_transport import Session, TlsTransport


class Link:
    """A client, and the socket and the echoing protocol on either side of its `TlsTransport`."""

    def __init__(self, version):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.maximum_version = version
        self._to_client, self.to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.client = context.wrap_bio(self._to_client, self.to_server)
        self._session = Session(_context(_LAST_RESORT, None, None), None)
        self.transport, self.is_closed = None, False
        self.sent, self.echoed = b"", b""
        self.write = self._to_client.write

    def talk(self, data=b""):
        with suppress(ssl.SSLWantReadError):
            self.client.do_handshake()
            if data:
                self.client.write(data)
                self.sent += data
            while True:
                self.echoed += self.client.read(1 << 16)

    def deliver(self, data):
        if data and not self.transport:
            data = self._session.shake_hands(data, self.write)
            if data is not None:
                self.transport = TlsTransport(self, self._session, None)
                self.transport.set_protocol(self)
        if data:
            self.transport.data_received(data)

    def settle(self):
        for _ in range(3):
            self.talk()
            self.deliver(self.to_server.read())
        self.talk()
        return self

    def data_received(self, data):
        self.transport.write(data)

    def eof_received(self):
        return False

    def writelines(self, records):
        self.write(b"".join(records))

    def close(self):
        self.is_closed = True

    abort = close

    def is_closing(self):
        return self.is_closed

    def set_protocol(self, protocol): ...

    def get_write_buffer_size(self):
        return 0


def send_a_bad_greeting(link):
    with pytest.raises(ssl.SSLError):
        link.deliver(b"\x16\x03\x01\x00\x04junk" * 9)


def leave_in_the_handshake(link):
    link.talk()
    link.deliver(link.to_server.read())


def damage_a_record(link):
    link.settle().talk(bytes(40_000))
    records = bytearray(link.to_server.read())
    records[100] ^= 1
    link.deliver(bytes(records))
    assert link.is_closed


def go_on_after_the_end(link):
    with suppress(ssl.SSLWantReadError):
        link.settle().client.unwrap()
    link.deliver(link.to_server.read() + b"more")
    assert link.is_closed


MISHAPS = send_a_bad_greeting, leave_in_the_handshake, damage_a_record, go_on_after_the_end


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_interleaved_connections_get_their_own_bytes_whatever_befalls_others(version):
    chance, links = random.Random(0), [Link(version) for _ in range(8)]
    for turn in range(600):
        link = chance.choice(links)
        link.talk(chance.randbytes(chance.choice([0, 0, 50, 20_000])))
        link.deliver(link.to_server.read(chance.choice([3, 200, 50_000])))
        if turn % 10 == 0:
            chance.choice(MISHAPS)(Link(version))
        assert (tls_transport._incoming.pending, tls_transport._outgoing.pending) == (0, 0)
    for link in links:
        assert link.settle().echoed == link.sent != b""
