"""`python -m bench.soak.backend ADDRESS PORT...` echoes, and counts trespassers."""

import asyncio
import sys

import uvloop
from aiohttp import web

DOWNLOAD = bytes(range(256)) * 1024
FORBIDDEN = "X-Forbidden"
"""Marks a request that a guard must stop."""


async def serve(address: str, ports: list[int]) -> None:
    trespassers = []

    async def answer(request: web.BaseRequest) -> web.StreamResponse:
        if FORBIDDEN in request.headers:
            trespassers.append(f"{request.host}{request.raw_path}")
        if request.path == "/trespassers":
            return web.json_response(trespassers)
        if request.path == "/socket":
            socket = web.WebSocketResponse()
            await socket.prepare(request)
            async for message in socket:
                await socket.send_bytes(message.data)
            return socket
        if request.path == "/download":
            return web.Response(body=DOWNLOAD)
        return web.Response(body=await request.read() or request.raw_path.encode())

    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    for port in ports:
        await web.TCPSite(runner, address, port).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1], [int(port) for port in sys.argv[2:]]))
