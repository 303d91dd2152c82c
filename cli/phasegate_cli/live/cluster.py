"""The way to a release in a cluster. The user's own rights decide: see docs/observability.md."""

import asyncio
import base64
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import aiohttp

from phasegate_cli.live.link import Link, LiveError, Response, send_directly
from phasegate_cli.options.target import Target
from phasegate_cli.options.values import address
from phasegate_core.inspection import ADDRESS_ANNOTATION
from phasegate_operator.kube.api import Api, ApiError, collection_path
from phasegate_operator.kube.login import Login
from phasegate_operator.options import StartupError
from phasegate_operator.render import ObjectKey

_SUFFIX = "-operator"
_PROXY_ADMIN_PORT = 9090
_OURS = "labelSelector=" + quote("app.kubernetes.io/managed-by=phasegate", safe="")
_ADVICE = "; while no operator runs, ask one proxy with --pod NAME"
_HANDSHAKE_CAUSES: dict[int, str] = {
    HTTPStatus.NOT_FOUND: "there is no such pod",
    HTTPStatus.FORBIDDEN: "you may not use pods/portforward in its namespace",
}


def cluster_link(target: Target) -> Link:
    try:
        return asyncio.run(_find(Login(target.context), target))
    except (StartupError, ApiError) as error:
        raise LiveError(str(error)) from None


async def _find(login: Login, target: Target) -> Link:
    async with login.api() as api:
        lease = await _find_lease(api, target)
        namespace, name = _release_of(lease)
        if not (secret := await api.get(key := ObjectKey("Secret", namespace, f"{name}-admin"))):
            raise LiveError(f"there is no {key}, which the operator creates")
    token = base64.b64decode(secret["data"]["token"])
    if target.pod:
        forward = partial(_forward, login, namespace, target.pod, _PROXY_ADMIN_PORT)
        return Link(f"pod {namespace}/{target.pod}", token, forward)
    if not lease["spec"].get("holderIdentity"):
        raise LiveError(f"no operator of {namespace}/{name} leads just now{_ADVICE}")
    if not (where := lease["metadata"].get("annotations", {}).get(ADDRESS_ANNOTATION)):
        raise LiveError(f"the operator of {namespace}/{name} runs with --admin off")
    host, port = address(where)
    if (pod := host.removeprefix("pod/")) != host:
        forward = partial(_forward, login, namespace, pod, port)
        return Link(f"the operator in pod {namespace}/{pod}", token, forward, _ADVICE)
    return Link(f"the operator at {where}", token, partial(send_directly, host, port))


def _release_of(lease: dict[str, Any]) -> tuple[str, str]:
    return lease["metadata"]["namespace"], lease["metadata"]["name"].removesuffix(_SUFFIX)


async def _find_lease(api: Api, target: Target) -> dict[str, Any]:
    async def within(namespace: str) -> list[dict[str, Any]]:
        leases = await api.find(f"{collection_path('Lease', quote(namespace, safe=''))}?{_OURS}")
        items = leases["items"] if leases else []
        return [lease for lease in items if target.release in (None, _release_of(lease)[1])]

    found = await within(namespace := target.namespace or "phasegate")
    if not found and not target.namespace:
        with suppress(ApiError):
            found = await within("")
    if not found:
        raise LiveError(f"no Phasegate was found in namespace {namespace}; name its own with -n")
    if len(found) > 1:
        choices = ", ".join("-n {} --name {}".format(*_release_of(lease)) for lease in found)
        raise LiveError(f"there are several releases; choose one of: {choices}")
    return found[0]


def _forward(
    login: Login, namespace: str, pod: str, port: int, request: bytes, seconds: float
) -> Response:
    """Through the API server and the kubelet, so it is encrypted and no NetworkPolicy applies.

    Each frame starts with its channel: 0 for data, 1 for errors. Both open with the port's number.
    """
    path = f"/api/v1/namespaces/{namespace}/pods/{quote(pod, safe='')}/portforward?ports={port}"

    async def exchange() -> Response:
        response, opened = Response(), set[int]()
        async with (
            asyncio.timeout(seconds),
            login.session() as session,
            session.ws_connect(
                login.server + path,
                protocols=["v4.channel.k8s.io"],
                timeout=aiohttp.ClientWSTimeout(ws_close=0.1),
            ) as tunnel,
        ):
            await tunnel.send_bytes(b"\0" + request)
            while not response.is_complete:
                if (frame := await tunnel.receive()).type is not aiohttp.WSMsgType.BINARY:
                    raise ConnectionError("the tunnel was closed")
                channel, data = frame.data[0], frame.data[1 if frame.data[0] in opened else 3 :]
                opened.add(channel)
                if channel and data:
                    raise ConnectionError(data.decode(errors="replace"))
                response.feed(data)
        return response

    try:
        return asyncio.run(exchange())
    except aiohttp.WSServerHandshakeError as error:
        cause = _HANDSHAKE_CAUSES.get(error.status, f"the API server answered {error.status}")
        raise ConnectionError(cause) from None
    except aiohttp.ClientError as error:
        raise ConnectionError(error) from None
