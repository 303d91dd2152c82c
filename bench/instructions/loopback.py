"""A worker's request path between a client and a backend that cost next to nothing."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from itertools import cycle, islice
from types import SimpleNamespace

from e2e.harness import manifests
from e2e.harness.wire import head
from phasegate_operator.render import ObjectKey, Renderer, Settings
from phasegate_proxy.configuration import Configuration
from phasegate_proxy.destinations import Destinations
from phasegate_proxy.forwarded import make_peer
from phasegate_proxy.gateway import Gateway
from phasegate_proxy.limiter import Limiter, LimiterSettings
from phasegate_proxy.recorder import Recorder
from phasegate_proxy.settings import ClientLimits
from phasegate_proxy.steps.context import Services
from phasegate_proxy.upstream.backends import Backends
from phasegate_proxy.wire.clients import Clients
from phasegate_proxy.wire.http1_server import Http1Server

_ANSWER = (
    head(
        "HTTP/1.1 200 OK",
        "Server: nginx/1.22.1",
        "Date: Mon, 04 Jan 2027 12:00:00 GMT",
        "Content-Type: text/plain",
        "Content-Length: 1024",
        "Connection: keep-alive",
    )
    + b"x" * 1024
)


class _Transport:
    """Its methods are built-ins, as a real transport's are native."""

    def __init__(self) -> None:
        self.written: deque[bytes] = deque(maxlen=1)
        self.write = self.written.append
        self.is_closing = self.get_write_buffer_size = self.resume_reading = ().__len__


class Loopback:
    def __init__(
        self, objects: manifests.Manifests, limiter: LimiterSettings, *, records: bool = True
    ) -> None:
        backend = SimpleNamespace(host="192.0.2.1", port=80)
        everything = [manifests.ingress(), manifests.service("web", backend), objects]
        rendered = Renderer(Settings()).render(_by_key(everything), 0)
        configuration = Configuration(
            Services(Limiter(limiter, 0), time.time), Backends(Destinations())
        )
        configuration.apply(rendered.update)
        recorder = Recorder(SimpleNamespace(unsent_bytes=0, send=id))
        gateway = Gateway(configuration, (), recorder.record if records else id)
        peer = make_peer("198.51.100.7", "http", ())
        self._client, self._backend = _Transport(), _Transport()
        self._server = Http1Server(Clients(gateway, ClientLimits()), lambda _: peer)
        self._server.connection_made(self._client)
        self._upstream = None

    async def exchange(self, requests: Sequence[bytes], count: int) -> int:
        """Send `count` requests in turn, and give the status of the last."""
        asyncio.get_running_loop().create_connection = self._connect
        answered, asked = self._client.written, self._backend.written
        for request in islice(cycle(requests), count):
            answered.clear()
            self._server.data_received(request)
            while not answered:
                if asked:
                    asked.clear()
                    self._upstream.data_received(_ANSWER)
                else:
                    await asyncio.sleep(0)
        return int(answered[0][9:12])

    async def _connect(self, factory, *_, **__):
        self._upstream = factory()
        self._upstream.connection_made(self._backend)
        return self._backend, self._upstream


def _by_key(item: manifests.Manifests) -> dict[ObjectKey, manifests.Manifest]:
    if isinstance(item, dict):
        metadata = item["metadata"]
        return {ObjectKey(item["kind"], metadata["namespace"], metadata["name"]): item}
    return {key: manifest for part in item for key, manifest in _by_key(part).items()}
