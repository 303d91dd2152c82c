"""The admin port. Health and metrics are open; inspection needs a token."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

import msgspec
from aiohttp import web

from phasegate_core import inspection
from phasegate_proxy.inspection.desk import Desk
from phasegate_proxy.inspection.token import Token
from phasegate_proxy.telemetry.metrics import CONTENT_TYPE


class Supervised(Protocol):
    @property
    def desk(self) -> Desk: ...
    @property
    def is_ready(self) -> bool: ...
    def scrape(self) -> AsyncIterator[bytes]: ...


@asynccontextmanager
async def serve_admin(
    listener: socket.socket, proxy: Supervised, token: Token
) -> AsyncIterator[None]:
    one_scrape = asyncio.Lock()  # the port is open, and each scrape costs the workers time

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if not proxy.is_ready:
            raise web.HTTPServiceUnavailable(text="not ready\n")
        return web.Response(text="ready\n")

    async def metrics(_: web.Request) -> web.Response:
        async with one_scrape:
            text = b"".join([part async for part in proxy.scrape()])
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE})

    async def inspect(request: web.Request) -> web.Response:
        try:
            question = await inspection.read_question(request.headers, request.read, token())
        except inspection.RefusedError as refusal:
            return web.Response(status=refusal.status, text=f"{refusal}\n")
        report = await proxy.desk.report(question)
        return web.Response(body=msgspec.json.encode(report), content_type="application/json")

    application = web.Application(client_max_size=inspection.MAX_BYTES)
    application.add_routes(
        [
            web.get("/healthz", healthz),
            web.get("/readyz", readyz),
            web.get("/metrics", metrics),
            web.post(inspection.PATH, inspect),
        ]
    )
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
