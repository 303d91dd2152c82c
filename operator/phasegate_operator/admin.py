"""The operator's admin port. Health and metrics are open; inspection needs a token."""

import socket

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from phasegate_core import inspection
from phasegate_operator import metrics
from phasegate_operator.controller import Controller
from phasegate_operator.credentials.renewal import Credentials
from phasegate_operator.feed.server import FeedServer
from phasegate_operator.problems import listed


def admin_routes(
    controller: Controller, feed: FeedServer, credentials: Credentials
) -> list[web.RouteDef]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        if not controller.ready:
            raise web.HTTPServiceUnavailable(text="the cluster has not been read yet\n")
        return web.Response(text="ok\n")

    async def scrape(_: web.Request) -> web.Response:
        body = generate_latest(metrics.REGISTRY)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def inspect(request: web.Request) -> web.Response:
        token = credentials.admin_token
        try:
            question = await inspection.read_question(request.headers, request.read, token)
        except inspection.RefusedError as refusal:
            return web.Response(status=refusal.status, text=f"{refusal}\n")
        if not feed.version:
            raise web.HTTPServiceUnavailable(text="it is starting, or no longer leads\n")
        report = inspection.Report(
            operator=socket.gethostname(),
            version=feed.version,
            proxies=await feed.switchboard.ask(question),
            problems=[] if isinstance(question, inspection.Watch) else listed(controller.problems),
        )
        return web.Response(body=msgspec.json.encode(report), content_type="application/json")

    return [
        web.get("/healthz", healthz),
        web.get("/readyz", readyz),
        web.get("/metrics", scrape),
        web.post(inspection.PATH, inspect),
    ]


def admin_address(listener: socket.socket, in_pod: bool) -> str:
    """For `inspection.ADDRESS_ANNOTATION`."""
    host, port = listener.getsockname()[:2]
    if in_pod:
        return f"pod/{socket.gethostname()}:{port}"
    return f"{'127.0.0.1' if host in ('0.0.0.0', '::') else host}:{port}"
