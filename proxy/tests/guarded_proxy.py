"""A proxy in memory whose steps may call servers on loopback, under a clock that a test moves."""

import asyncio
import time

from memory_proxy import HOST, OK, MemoryProxy, app, by_key
from msgspec.structs import replace

from e2e.harness import manifests
from e2e.harness.wire import PATIENCE, head
from phasegate_operator.render import Renderer, Settings
from phasegate_proxy.destinations import Destinations
from phasegate_proxy.pooled_outbound import PooledOutbound

SHOW_CLAIMS = {"headers": {"set": {"X-Claims": "{{ claims }}"}}}


def config_map(name, namespace=manifests.NAMESPACE, **data):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def guarded(*steps, objects=()):
    """The app behind these access steps. Its backend gets the claims as JSON in X-Claims."""
    return app(manifests.policy(access=[*steps, SHOW_CLAIMS]), objects)


def problems(*objects):
    """What the renderer says about these objects, as "field: message"."""
    statuses = Renderer(Settings()).render(by_key(objects), 0).statuses.values()
    return [f"{p.field}: {p.message}" for status in statuses if status for p in status.problems]


class GuardedProxy(MemoryProxy):
    def __init__(self, *objects, in_cluster=False, **options):
        self.now = float(int(time.time()))
        self._outbound = PooledOutbound(Destinations(restricts_tenants=in_cluster))
        super().__init__(*objects, **options)

    def _build(self, *arguments):
        super()._build(*arguments)
        self.services = self.configuration._services = replace(
            self.configuration._services, wall_clock=lambda: self.now, outbound=self._outbound
        )

    async def _connect(self, factory, *arguments, **options):
        if "sock" not in options:
            return await super()._connect(factory, *arguments, **options)
        return await type(self.loop).create_connection(self.loop, factory, **options)

    def _close(self):
        self.loop.run_until_complete(self._outbound.close())
        self.services.passwords.close()
        super()._close()

    def wait_until(self, condition):
        async def wait():
            async with asyncio.timeout(PATIENCE):
                while not condition():  # noqa: ASYNC110
                    await asyncio.sleep(0.001)

        self.loop.run_until_complete(wait())
        self.settle()

    def send(self, target="/", *headers, method="GET", host=HOST, body=b"", address="198.51.100.7"):
        length = [f"Content-Length: {len(body)}"] if body else []
        request = head(f"{method} {target} HTTP/1.1", host, *headers, *length) + body
        return self.connect(address).send(request)

    def finish(self, client, answer=OK):
        """The client's response, with the request that a backend saw, if any, as `.sent`."""
        sent = None
        while not client.received:
            self.wait_until(lambda: client.received or any(u.received for u in self.upstreams))
            for backend in [end for end in self.upstreams if end.received]:
                sent = backend.message()
                backend.send(answer)
        response = client.message()
        response.sent = sent
        return response

    def ask(self, *arguments, answer=OK, **options):
        return self.finish(self.send(*arguments, **options), answer)
