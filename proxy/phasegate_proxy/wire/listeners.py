"""Accepts connections, and reads what comes before HTTP: a PROXY header and a TLS greeting."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from phasegate_proxy.forwarded import Peer, make_peer
from phasegate_proxy.wire import proxy_protocol
from phasegate_proxy.wire.clients import Clients
from phasegate_proxy.wire.http1_server import Http1Server
from phasegate_proxy.wire.passthrough import pass_through
from phasegate_proxy.wire.tls import ServerTls, server_name_in

logger = logging.getLogger(__name__)

BACKLOG = 4096
MAX_PREAMBLE_BYTES = 32 * 1024
_TLS_SHUTDOWN_SECONDS = 5.0

T = TypeVar("T")


class Listeners:
    def __init__(self, clients: Clients, expects_proxy_header: bool) -> None:
        self.handshakes: set[asyncio.Task[None]] = set()
        self._clients = clients
        self._expects_proxy_header = expects_proxy_header
        self._configuration = clients.gateway.configuration
        self._trusted_proxies = clients.gateway.trusted_proxies
        self._tls = ServerTls(self._configuration)
        self._closers: list[Callable[[], object]] = []

    async def listen(self, listener: socket.socket, scheme: str) -> None:
        if scheme == "http" and not self._expects_proxy_header:
            server = await asyncio.get_running_loop().create_server(
                partial(Http1Server, self._clients, self._identify), sock=listener, backlog=BACKLOG
            )
            self._closers.append(server.close)
        else:
            listener.setblocking(False)
            listener.listen(BACKLOG)
            self._closers.append(asyncio.create_task(self._accept(listener, scheme)).cancel)

    def close(self) -> None:
        while self._closers:
            self._closers.pop()()

    def _identify(self, transport: asyncio.Transport) -> Peer:
        address = (transport.get_extra_info("peername") or ("0.0.0.0",))[0]
        return make_peer(address, "http", self._trusted_proxies)

    async def _accept(self, listener: socket.socket, scheme: str) -> None:
        clients = self._clients
        with listener:
            while True:
                try:
                    client, (address, *_) = listener.accept()
                except BlockingIOError:
                    await _readable(listener)
                    continue
                except OSError as error:
                    logger.warning("cannot accept a connection: %s", error)
                    await asyncio.sleep(0.1)
                    continue
                if len(clients) + len(self.handshakes) >= clients.limits.max_connections:
                    clients.turned_away += 1
                    client.close()
                else:
                    peer = make_peer(address, scheme, self._trusted_proxies)
                    self.handshakes.add(task := asyncio.create_task(self._greet(client, peer)))
                    task.add_done_callback(self.handshakes.discard)
                await asyncio.sleep(0)

    async def _greet(self, client: socket.socket, peer: Peer) -> None:
        client.setblocking(False)
        try:
            async with asyncio.timeout(self._clients.limits.head_timeout):
                if self._expects_proxy_header and peer.trusted:
                    length, address = await _peek(client, proxy_protocol.read_header)
                    client.recv(length)
                    peer = make_peer(address or peer.address, peer.scheme, self._trusted_proxies)
                if peer.scheme == "https":
                    await self._greet_tls(client, peer)
                else:
                    await self._serve(client, lambda _: peer)
        except (OSError, ValueError) as error:
            logger.debug("a connection from %s ended before HTTP: %r", peer.address, error)
            client.close()

    async def _greet_tls(self, client: socket.socket, peer: Peer) -> None:
        name = await _peek(client, server_name_in) if self._configuration.special_hosts else ""
        hosts = self._tls.hosts_for(name)
        if hosts and hosts[0].passthrough:
            backend = self._configuration.backends.get(hosts[0].passthrough)
            await pass_through(client, backend, self._clients)
            return
        authority = next((host.client_authority for host in hosts if host.client_authority), None)

        def identify(transport: asyncio.Transport) -> Peer:
            if not authority:
                return peer
            proof = self._tls.client_certificate(transport.get_extra_info("ssl_object"), authority)
            return replace(peer, authority=authority, certificate=proof)

        await self._serve(client, identify, self._tls.context_for(name, authority))

    async def _serve(
        self,
        client: socket.socket,
        identify: Callable[[asyncio.Transport], Peer],
        context: ssl.SSLContext | None = None,
    ) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(
            partial(Http1Server, self._clients, identify),
            client,
            ssl=context,
            ssl_shutdown_timeout=_TLS_SHUTDOWN_SECONDS if context else None,
        )


async def _peek(client: socket.socket, read: Callable[[bytes], T | None]) -> T:
    """What `read` makes of the connection's first bytes, which stay in the socket."""
    seen = 0
    while True:
        await _readable(client)
        data = client.recv(MAX_PREAMBLE_BYTES, socket.MSG_PEEK)
        if len(data) == seen:
            raise ValueError("the preamble is cut short or too long")
        result = read(data)
        seen = len(data) if result is None else 0
        # Otherwise the bytes already seen would count as readable again.
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, seen + 1)
        if result is not None:
            return result


async def _readable(sock: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(sock, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(sock)
