"""What comes before HTTP on a connection: a PROXY header, then a TLS handshake."""

import asyncio
import logging
from time import monotonic

from msgspec.structs import replace

from phasegate_core.snapshot import ClientAuthority
from phasegate_proxy.forwarded import Peer, make_peer
from phasegate_proxy.upstream.backends import Backend
from phasegate_proxy.wire import proxy_protocol
from phasegate_proxy.wire.clients import Clients
from phasegate_proxy.wire.connection import Connection
from phasegate_proxy.wire.http1_server import Http1Server
from phasegate_proxy.wire.passthrough import pass_through
from phasegate_proxy.wire.tls import ServerTls, server_name_in
from phasegate_proxy.wire.tls_transport import Session, TlsTransport

logger = logging.getLogger(__name__)

MAX_PREAMBLE_BYTES = 32 * 1024
DRAIN_SECONDS = 3.0

_NOT_TLS = (
    b"HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: 40\r\n"
    b"Connection: close\r\n\r\n400 Bad Request: this port speaks HTTPS\n"
)


def peer_of(transport: asyncio.Transport, scheme: str, clients: Clients) -> Peer:
    address = (transport.get_extra_info("peername") or ("0.0.0.0",))[0]
    return make_peer(address, scheme, clients.gateway.trusted_proxies)


class Greeting(Connection):
    """It hands the connection on, with what it has not used, when the greeting is over."""

    _session: Session | None = None
    _authority: ClientAuthority | None = None
    _passing: asyncio.Task[None] | None = None

    def __init__(self, clients: Clients, tls: ServerTls | None, expects_proxy_header: bool) -> None:
        self.deadline = monotonic() + clients.limits.head_timeout
        self._clients = clients
        self._tls = tls
        self._expects_proxy_header = expects_proxy_header
        self._unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        clients = self._clients
        self._peer = peer_of(self.transport, "https" if self._tls else "http", clients)
        self._expects_proxy_header &= self._peer.trusted
        if self._tls and len(clients) >= clients.limits.max_connections:
            clients.turned_away += 1
            self.drop()
        elif self._tls or self._expects_proxy_header:
            clients.add(self)
        else:
            self._serve(self.transport, b"")

    def data_received(self, data: bytes) -> None:
        data, self._unread = self._unread + data, b""
        try:
            if self._session:
                self._shake_hands(self._session, data)
            else:
                self._read_opening(data)
            if len(self._unread) > MAX_PREAMBLE_BYTES:
                raise ValueError("the preamble is too long")
        except (OSError, ValueError) as error:
            logger.debug("a connection from %s ended before HTTP: %r", self._peer.address, error)
            self.close()

    def connection_lost(self, error: Exception | None) -> None:
        self._clients.discard(self)
        if self._passing:
            self._passing.cancel()

    def expire(self, now: float) -> None:
        self.drop()

    def drain(self) -> None:
        self.deadline = min(self.deadline, monotonic() + DRAIN_SECONDS)

    def drop(self) -> None:
        self.transport.abort()

    def _read_opening(self, data: bytes) -> None:
        if self._expects_proxy_header:
            if not (header := proxy_protocol.read_header(data)):
                self._unread = data
                return
            length, address = header
            data, self._expects_proxy_header = data[length:], False
            if address:
                trusted = self._clients.gateway.trusted_proxies
                self._peer = make_peer(address, self._peer.scheme, trusted)
        if not self._tls:
            self._serve(self.transport, data)
        elif data[:1].isalpha():
            self.write(_NOT_TLS)
            self.close()
        elif data:
            self._read_hello(self._tls, data)

    def _read_hello(self, tls: ServerTls, data: bytes) -> None:
        configuration = self._clients.gateway.configuration
        context = tls.shared_context
        name: str | None = None
        if configuration.special_hosts:
            if (name := server_name_in(data)) is None:
                self._unread = data
                return
            if key := tls.passthrough_for(name):
                self.pause_reading()
                backend = configuration.backends.get(key)
                self._passing = asyncio.create_task(self._pass_through(backend, data))
                return
            self._authority = tls.authority_for(name)
            context = tls.context_for(name, self._authority)
        self._session = Session(context, name)
        self._shake_hands(self._session, data)

    def _shake_hands(self, session: Session, data: bytes) -> None:
        if (early := session.shake_hands(data, self.write)) is None:
            return
        authority = self._authority
        if authority and self._tls:
            proof = self._tls.client_certificates.proof(session.tls, authority)
            self._peer = replace(self._peer, authority=authority, certificate=proof)
        transport = TlsTransport(self.transport, session, authority)
        self._serve(transport, b"")
        if early:
            transport.data_received(early)

    def _serve(self, transport: asyncio.Transport, data: bytes) -> None:
        clients, peer = self._clients, self._peer
        clients.discard(self)
        server = Http1Server(clients, lambda _: peer)
        transport.set_protocol(server)
        server.connection_made(transport)
        if clients.is_draining:
            server.drain()
        if data:
            server.data_received(data)

    async def _pass_through(self, backend: Backend, hello: bytes) -> None:
        try:
            await pass_through(self.transport, hello, backend, self._clients)
        except OSError as error:
            logger.debug("a connection from %s was not passed on: %r", self._peer.address, error)
            self.drop()
        else:
            self._clients.discard(self)
