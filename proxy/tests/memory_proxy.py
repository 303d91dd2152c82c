"""A worker's whole request path with transports in memory, so that a test sets every ordering."""

import asyncio
import io
import time
from contextlib import ExitStack
from functools import partial
from ipaddress import ip_network
from types import SimpleNamespace

from e2e.harness import manifests
from e2e.harness.wire import Wire, head
from phasegate_operator.render import ObjectKey, Renderer, Settings
from phasegate_proxy import limiter
from phasegate_proxy.configuration import Configuration
from phasegate_proxy.destinations import Destinations
from phasegate_proxy.forwarded import make_peer
from phasegate_proxy.gateway import Gateway
from phasegate_proxy.outbound import Offline
from phasegate_proxy.scripts.host import Scripts
from phasegate_proxy.settings import ClientLimits
from phasegate_proxy.steps.context import Services
from phasegate_proxy.upstream.backends import Backends
from phasegate_proxy.wire.clients import Clients
from phasegate_proxy.wire.http1_server import Http1Server

HOST = f"Host: {manifests.HOST}"
OK = head("HTTP/1.1 200 OK", "Content-Length: 2") + b"ok"


def endpoint(port):
    return SimpleNamespace(host="192.0.2.1", port=port)


def app(*more, ports=(80,)):
    return [manifests.ingress(), manifests.service("web", *map(endpoint, ports)), *more]


def by_key(item):
    """Manifests, in lists nested to any depth, as the renderer takes them."""
    if isinstance(item, dict):
        metadata = item["metadata"]
        return {ObjectKey(item["kind"], metadata["namespace"], metadata["name"]): item}
    return {key: manifest for part in item for key, manifest in by_key(part).items()}


def messages(data):
    """The HTTP/1 messages in `data`, as a parser that shares no code with the proxy reads them."""
    stream = io.BytesIO(data)
    source = SimpleNamespace(recv=stream.read, settimeout=id, setsockopt=lambda *_: None)
    wire, found = Wire(source), []
    while stream.tell() < len(data) or wire._buffer:
        found.append(wire.read_message())
    return found


class End(asyncio.Transport):
    """The far end of one of the proxy's connections."""

    def __init__(self, proxy, protocol, port=None):
        self.proxy, self.protocol, self.port = proxy, protocol, port
        self.received = bytearray()
        self.is_paused = self.is_closed = self.saw_eof = self.was_reset = False
        self._unread = []
        protocol.connection_made(self)

    def send(self, *pieces):
        self._unread += filter(None, pieces)
        self._deliver()
        self.proxy.settle()
        return self

    def _deliver(self):
        while self._unread and not (self.is_paused or self.is_closed):
            self.protocol.data_received(self._unread.pop(0))

    def finish_sending(self):
        if not self.is_closed and not self.protocol.eof_received():
            self.close()
        self.proxy.settle()

    def leave(self):
        self.close()
        self.proxy.settle()

    def take(self):
        data = bytes(self.received)
        self.received.clear()
        return data

    def message(self):
        (only,) = messages(self.take())
        return only

    @property
    def is_ended(self):
        return self.is_closed or self.saw_eof

    # What the proxy calls. Like a real transport, it refuses misuse.

    def write(self, data):
        assert not self.is_ended
        self.received += data

    def write_eof(self):
        self.saw_eof = True

    def close(self):
        if not self.is_closed:
            self.is_closed = True
            self.proxy.loop.call_soon(self.protocol.connection_lost, None)

    def abort(self):
        self.was_reset = not self.is_closed
        self.close()

    def pause_reading(self):
        self.is_paused = True

    def resume_reading(self):
        if self.is_paused:
            self.is_paused = False
            self.proxy.loop.call_soon(self._deliver)

    def set_protocol(self, protocol):
        self.protocol = _InLoop(self.proxy, protocol)

    def is_closing(self):
        return self.is_closed

    def can_write_eof(self):
        return True

    def get_write_buffer_size(self):
        return 0

    def get_extra_info(self, name, default=None):
        raise OSError("there is no socket")


class MemoryProxy(ExitStack):
    def __init__(self, *objects, trusted=(), limits=None):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self.loop.create_connection = self._connect
        self.loop.set_exception_handler(lambda _, context: self.faults.append(context))
        self.faults, self.upstreams, self.logged = [], [], []
        self.refusing, self.silent = set(), set()
        """Ports that refuse connections, and ports that never answer one."""
        self._renderer, self._keys = Renderer(Settings()), set()
        self._trusted = tuple(map(ip_network, trusted))
        self.callback(self._close)
        self.run(self._build, self.enter_context(limiter.prepare(None, 1)), limits)
        self.apply(*objects)

    def _build(self, limiter_settings, limits):
        destinations = Destinations()
        self.limiter = limiter.Limiter(limiter_settings, 0)
        self.scripts = Scripts(self.limiter, Offline())
        services = Services(self.limiter, time.time, scripts=self.scripts)
        self.configuration = Configuration(services, Backends(destinations))
        self.gateway = Gateway(self.configuration, self._trusted, self.logged.append)
        self.scripts.attach(self.gateway)
        self.clients = Clients(self.gateway, limits or ClientLimits())

    def _close(self):
        self.scripts.close()
        for task in asyncio.all_tasks(self.loop):
            task.cancel()
        self.settle()
        self.loop.close()

    def run(self, function, *arguments):
        async def call():
            return function(*arguments)

        if self.loop.is_running():
            return function(*arguments)
        return self.loop.run_until_complete(call())

    def settle(self):
        async def turn():
            for _ in range(3):
                await asyncio.sleep(0)
            while self.loop._ready:  # noqa: ASYNC110
                await asyncio.sleep(0)

        self.loop.run_until_complete(turn())
        assert not self.faults

    def apply(self, *objects):
        found = by_key(objects)
        rendered = self._renderer.render(dict.fromkeys(self._keys) | found, 0)
        self._keys = set(found)
        self.loop.run_until_complete(self.scripts.apply(rendered.update))

    def pass_time(self, seconds):
        for watch in (self.gateway.relays, self.clients, self.configuration.backends.pools):
            self.run(watch.expire_due, time.monotonic() + seconds)
            self.settle()

    def connect(self, address="198.51.100.7", scheme="http"):
        peer = make_peer(address, scheme, self._trusted)
        return End(self, _InLoop(self, Http1Server(self.clients, lambda _: peer)))

    async def _connect(self, factory, host, port, **_):
        if port in self.refusing:
            raise ConnectionRefusedError("refused")
        if port in self.silent:
            await asyncio.Event().wait()
        protocol = factory()
        self.upstreams.append(End(self, _InLoop(self, protocol), port))
        return self.upstreams[-1], protocol

    def asked(self):
        """The one backend connection that has something to read."""
        (only,) = [end for end in self.upstreams if end.received]
        return only

    def fetch(self, target="/", *headers, method="GET", answer=OK, host=HOST, client=None):
        """The response, with the request that a backend saw, if any, as `.sent`."""
        client = client or self.connect()
        client.send(head(f"{method} {target} HTTP/1.1", host, *headers))
        sent = port = None
        if not client.received:
            backend = self.asked()
            sent, port = backend.message(), backend.port
            backend.send(answer)
        response = client.message()
        response.sent, response.port = sent, port
        return response


class _InLoop:
    """Calls a protocol as a transport does: from inside the running loop."""

    def __init__(self, proxy, protocol):
        self._proxy, self._protocol = proxy, protocol

    def __getattr__(self, name):
        return partial(self._proxy.run, getattr(self._protocol, name))
