"""A worker's request path between a client and a backend that cost next to nothing."""

import asyncio
import time
from ipaddress import ip_network
from itertools import cycle
from operator import attrgetter
from types import SimpleNamespace

from bench.instructions.cases import Case
from e2e.harness import manifests
from phasegate_operator.render import ObjectKey, Renderer, Settings
from phasegate_proxy.configuration import Configuration
from phasegate_proxy.destinations import Destinations
from phasegate_proxy.forwarded import make_peer
from phasegate_proxy.gateway import Gateway
from phasegate_proxy.limiter import Limiter, LimiterSettings
from phasegate_proxy.outbound import Offline
from phasegate_proxy.scripts.host import Scripts
from phasegate_proxy.settings import ClientLimits
from phasegate_proxy.steps.context import Services
from phasegate_proxy.telemetry.recorder import Recorder
from phasegate_proxy.upstream.backends import Backends
from phasegate_proxy.wire.clients import Clients
from phasegate_proxy.wire.http1_server import Http1Server

_written = attrgetter("written")
CONNECTIONS = 64


class _Transport:
    """Its methods are built-ins, as a real transport's are native."""

    def __init__(self, protocol: asyncio.Protocol) -> None:
        self.written: list[bytes] = []
        self.write = self.written.append
        self.is_closing = self.get_write_buffer_size = self.resume_reading = ().__len__
        self.deliver = protocol.data_received
        protocol.connection_made(self)


class Loopback:
    def __init__(self, case: Case, limiter: LimiterSettings) -> None:
        self._requests, self._answers = cycle(case.requests), cycle(case.answers)
        backend = SimpleNamespace(host="192.0.2.1", port=80)
        everything = [manifests.ingress(), manifests.service("web", backend), case.objects]
        rendered = Renderer(Settings()).render(_by_key(everything), 0)
        limits = Limiter(limiter, 0)
        scripts = Scripts(limits, Offline())
        services = Services(limits, time.time, case.outbound, scripts=scripts)
        configuration = Configuration(services, Backends(Destinations()))
        recorder = Recorder(SimpleNamespace(unsent_bytes=0, send=id))
        trusted = [ip_network("198.51.100.0/24")] if case.trusted else []
        gateway = Gateway(configuration, trusted, recorder.record if case.records else id)
        scripts.attach(gateway)
        self._configured = asyncio.ensure_future(scripts.apply(rendered.update))
        peer = make_peer("198.51.100.7", "http", trusted)
        clients = Clients(gateway, ClientLimits())
        self._clients = [
            _Transport(Http1Server(clients, lambda _: peer)) for _ in range(CONNECTIONS)
        ]
        self._backends: list[_Transport] = []

    async def exchange(self, count: int) -> int:
        """Send `count` requests, a round of all connections at a time. Gives the last status."""
        await self._configured
        asyncio.get_running_loop().create_connection = self._connect
        for _ in range(count // CONNECTIONS):
            for client, request in zip(self._clients, self._requests, strict=False):
                client.written.clear()
                client.deliver(request)
            while not all(map(_written, self._clients)):
                await asyncio.sleep(0)
                for backend in filter(_written, self._backends):
                    backend.written.clear()
                    backend.deliver(next(self._answers))
        return int(self._clients[-1].written[0][9:12])

    async def _connect(self, factory, *_, **__):
        protocol = factory()
        self._backends.append(_Transport(protocol))
        return self._backends[-1], protocol


def _by_key(item: manifests.Manifests) -> dict[ObjectKey, manifests.Manifest]:
    if isinstance(item, dict):
        metadata = item["metadata"]
        return {ObjectKey(item["kind"], metadata["namespace"], metadata["name"]): item}
    return {key: manifest for part in item for key, manifest in _by_key(part).items()}
