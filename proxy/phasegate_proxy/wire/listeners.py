"""Accepts connections."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from phasegate_proxy.wire.clients import Clients
from phasegate_proxy.wire.greeting import Greeting, peer_of
from phasegate_proxy.wire.http1_server import Http1Server
from phasegate_proxy.wire.http2_server import Http2Server
from phasegate_proxy.wire.tls import ServerTls, name_asked_for
from phasegate_proxy.wire.tls_transport import TlsTransport

BACKLOG = 4096
_ACCEPTS_AT_ONCE = 256

_Factory = Callable[[], asyncio.Protocol]


class Listeners:
    def __init__(self, clients: Clients, expects_proxy_header: bool) -> None:
        self._clients = clients
        self._expects_proxy_header = expects_proxy_header
        self._configuration = clients.gateway.configuration
        self._tls = ServerTls(self._configuration)
        self._servers: list[tuple[asyncio.Server, socket.socket, _Factory]] = []
        self._demands: Mapping[str, object] = {}

    async def listen(self, listener: socket.socket, scheme: str) -> None:
        clients = self._clients
        protocol: _Factory
        if scheme == "https" or self._expects_proxy_header:
            tls = self._tls if scheme == "https" else None
            protocol = partial(Greeting, clients, tls, self._expects_proxy_header)
        else:
            protocol = partial(Http1Server, clients, lambda near: peer_of(near, scheme, clients))
        loop = asyncio.get_running_loop()
        server = await loop.create_server(protocol, sock=listener, backlog=BACKLOG)
        self._servers.append((server, listener, protocol))

    async def catch_up(self, interval: float) -> None:
        """libuv accepts one connection a turn, so with long turns the backlog would only grow."""
        loop = asyncio.get_running_loop()

        async def adopt(protocol: _Factory, connection: socket.socket) -> None:
            with suppress(OSError):
                await loop.connect_accepted_socket(protocol, connection)

        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(interval)
                for _, listener, protocol in self._servers:
                    with suppress(OSError):  # as a rule, because no more are waiting
                        for _ in range(_ACCEPTS_AT_ONCE):
                            group.create_task(adopt(protocol, listener.accept()[0]))

    def close(self) -> None:
        while self._servers:
            self._servers.pop()[0].close()

    def renew_handshakes(self) -> None:
        """Have clients reconnect whose host now wants another certificate, or is passed through.

        Their requests in flight finish. Any later one on the old connection would get 421.
        """
        hosts, special = self._configuration.snapshot.hosts, self._configuration.special_hosts
        demands = {
            name: (hosts[name].client_authority, hosts[name].passthrough) for name in special
        }
        before, self._demands = self._demands, demands
        if demands == before:
            return
        for client in list(self._clients):
            if isinstance(client, Http1Server | Http2Server) and isinstance(
                transport := client.transport, TlsTransport
            ):
                name = name_asked_for(transport.tls)
                is_stale = self._tls.authority_for(name) not in (None, transport.authority)
                if is_stale or self._tls.passthrough_for(name):
                    client.shut_down()
