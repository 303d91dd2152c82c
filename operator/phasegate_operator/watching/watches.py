"""Runs kopf's watches and passes their events on.

kopf gets a thread and a loop of its own, because when it stops it cancels every task on its loop.

Whenever kopf (re)starts a watch it first lists, but it tells handlers neither that the list is
complete nor what is missing from it. So its HTTP session narrows that list to nothing, which
leaves kopf just a version to watch from, and reports the moment; `Mirror` makes the real list.
"""

import asyncio
import itertools
import logging
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection
from http import HTTPStatus
from typing import Any, NamedTuple, Protocol

import aiohttp
import kopf

from phasegate_operator.kube.api import Api, ApiError, collection_path, group_path, plural
from phasegate_operator.kube.login import Login
from phasegate_operator.kube.nesting import shallow
from phasegate_operator.render.interface import API_VERSIONS, Manifest
from phasegate_operator.trouble import Trouble

logger = logging.getLogger(__name__)

REFERENCED_KINDS = ("ConfigMap", "Secret")
"""Watched without their data, and fetched only when something refers to them."""

_RETRY_SECONDS = 0.5
_NOTHING = {"fieldSelector": "metadata.name=-", "resourceVersion": "0"}
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class Scope(NamedTuple):
    """What one list or watch covers."""

    kind: str
    namespace: str
    """Empty for the whole cluster."""


def scopes(kinds: Collection[str], namespaces: Collection[str]) -> set[Scope]:
    return {
        Scope(kind, "" if kind == "IngressClass" else namespace)
        for kind in kinds
        for namespace in namespaces
    }


class Observer(Protocol):
    def began(self, scope: Scope) -> None:
        """Events follow from now on, but earlier ones may have been missed."""

    def flowing(self, scope: Scope, flowing: bool) -> None:
        """Events have stopped coming, or are coming again from where they stopped."""

    def observe(self, kind: str, manifest: Manifest, deleted: bool) -> None: ...


def start_watches(login: Login, namespaces: Collection[str], observer: Observer) -> None:
    # kopf logs every retry of every watch; `Trouble` says the same once.
    logging.getLogger("kopf").setLevel(logging.CRITICAL)
    # Policies are apart, so that their CRD can come and go without disturbing the rest.
    for kinds in ({"GatewayPolicy"}, API_VERSIONS.keys() - {"GatewayPolicy"}):
        watcher = _Watcher(login, kinds, namespaces, observer)
        threading.Thread(target=watcher.run, name="kopf", daemon=True).start()


class _Watcher:
    def __init__(
        self, login: Login, kinds: Collection[str], namespaces: Collection[str], observer: Observer
    ) -> None:
        self._login = login
        self._kinds = kinds
        self._namespaces = namespaces
        self._observer = observer
        self._observer_loop = asyncio.get_running_loop()
        self._scopes = {collection_path(*scope): scope for scope in scopes(kinds, namespaces)}
        self._troubles = {path: Trouble(f"watch {path}") for path in self._scopes}

    def run(self) -> None:
        trouble = Trouble(f"watch {', '.join(sorted(map(plural, self._kinds)))}")
        while True:
            try:
                asyncio.run(self._watch(trouble))
            except Exception as error:
                trouble.report(error)
            time.sleep(_RETRY_SECONDS)

    async def _watch(self, trouble: Trouble) -> None:
        async with self._login.session(self._intercept) as session:
            await self._wait_until_served(Api(self._login.server, session))
            trouble.clear()
            registry = kopf.OperatorRegistry()

            @kopf.on.login(registry=registry)
            async def login(**_: Any) -> kopf.AiohttpSession:
                return kopf.AiohttpSession(server=self._login.server, aiohttp_session=session)

            for kind in self._kinds:
                self._register(registry, kind)
            await kopf.operator(
                registry=registry,
                settings=_settings(),
                identity="phasegate",  # type: ignore[arg-type]
                standalone=True,
                clusterwide="" in self._namespaces,
                namespaces=[namespace for namespace in self._namespaces if namespace],
            )

    def _tell(self, method: Callable[..., None], *arguments: object) -> None:
        self._observer_loop.call_soon_threadsafe(method, *arguments)

    def _register(self, registry: kopf.OperatorRegistry, kind: str) -> None:
        group, _, version = API_VERSIONS[kind].rpartition("/")

        @kopf.on.event(group, version, plural(kind), id=kind, registry=registry)
        async def pass_on(event: Any, **_: Any) -> None:
            self._tell(self._observer.observe, kind, event["object"], event["type"] == "DELETED")

    async def _wait_until_served(self, api: Api) -> None:
        """kopf looks for its kinds only once, when it starts."""
        if "GatewayPolicy" not in self._kinds or await _policies_are_served(api):
            return
        logger.warning("The GatewayPolicy CRD is not installed; policies apply once it is")
        for scope in self._scopes.values():
            self._tell(self._observer.began, scope)
            self._tell(self._observer.flowing, scope, True)
        while not await _policies_are_served(api):  # noqa: ASYNC110 (no right to watch CRDs)
            await asyncio.sleep(_RETRY_SECONDS / 2)
        logger.info("The GatewayPolicy CRD is installed")
        for scope in self._scopes.values():
            self._tell(self._observer.flowing, scope, False)

    async def _intercept(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        path = request.url.path.removeprefix(self._login.path)
        if (scope := self._scopes.get(path)) is None:
            return _unless_unauthorized(await send(request))
        listing = "watch" not in request.url.query
        if listing:
            request.url = request.url.update_query(_NOTHING)
        elif scope.kind in REFERENCED_KINDS:
            request.headers["Accept"] = _METADATA_ONLY
        self._tell(self._observer.flowing, scope, False)
        response = await send(request)
        if response.ok and listing:
            self._tell(self._observer.began, scope)
        elif response.ok:
            self._tell(self._observer.flowing, scope, True)
            self._troubles[path].clear()
            response.content = _ShallowEvents(response.content)  # type: ignore[assignment]
        elif response.status != HTTPStatus.TOO_MANY_REQUESTS:  # Usual while a cache is filled.
            self._troubles[path].report(f"{response.status} {response.reason}")
        return _unless_unauthorized(response)


class _ShallowEvents:
    """A watch's body, as kopf reads it."""

    def __init__(self, body: aiohttp.StreamReader) -> None:
        self._body = body

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    async def iter_chunked(self, _: int) -> AsyncIterator[bytes]:
        # A line that the end of the connection cut short is no event.
        while (line := await self._body.readline(max_line_length=sys.maxsize)).endswith(b"\n"):
            yield shallow(line)


def _unless_unauthorized(response: aiohttp.ClientResponse) -> aiohttp.ClientResponse:
    """On a 401 kopf would close the session to log in again, but the session renews its token."""
    if response.status == HTTPStatus.UNAUTHORIZED:
        response.release()
        raise aiohttp.ClientConnectionError("401 Unauthorized")
    return response


async def _policies_are_served(api: Api) -> bool:
    version = await api.find(group_path("GatewayPolicy"))
    if not version or all(kind["kind"] != "GatewayPolicy" for kind in version["resources"]):
        return False
    if (groups := await api.find("/apis")) is None:
        raise ApiError("the API server lists no groups")
    return any(
        version["groupVersion"].startswith(f"{group['name']}/") for group in groups["groups"]
    )


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None
    settings.networking.connect_timeout = 5
    settings.networking.request_timeout = 30
    settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
    settings.queueing.idle_timeout = 0.1
    return settings
