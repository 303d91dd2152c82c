"""The admin port."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from phasegate_proxy.metrics import Sample, exposition


class Supervised(Protocol):
    @property
    def is_ready(self) -> bool: ...
    async def samples(self) -> list[Sample]: ...


@asynccontextmanager
async def serve_admin(listener: socket.socket, proxy: Supervised) -> AsyncIterator[None]:
    one_scrape = asyncio.Lock()  # the port is open, and each scrape costs the workers time

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if not proxy.is_ready:
            raise web.HTTPServiceUnavailable(text="not ready\n")
        return web.Response(text="ready\n")

    async def metrics(_: web.Request) -> web.Response:
        async with one_scrape:
            text = await asyncio.to_thread(exposition, await proxy.samples())
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    application = web.Application()
    application.add_routes(
        [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]
    )
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
