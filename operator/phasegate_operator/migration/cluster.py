"""Reads what an assessment needs from a live cluster. It sends nothing but GET."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus

from phasegate_operator.kube.api import Api, ApiError, collection_path, key_of
from phasegate_operator.kube.login import Login
from phasegate_operator.migration.estate import Estate, Objects
from phasegate_operator.render import API_VERSIONS, Manifest, ObjectKey

_LABELLED = "?labelSelector=app.kubernetes.io/name in (ingress-nginx,rke2-ingress-nginx)"
_CONCURRENT_READS = 16


async def read_cluster(
    estate_of: Callable[[Objects], Estate], login: Login
) -> tuple[Estate, list[str]]:
    """The estate, and why some of its objects could not be read. Raises `ApiError`."""
    async with login.api() as api:
        reader = _Reader(api)
        await reader.list("Ingress", "", is_vital=True)
        for kind in ("IngressClass", "Service", "GatewayPolicy"):
            await reader.list(kind, "")
        await reader.list_labelled()
        estate = estate_of(reader.objects)
        await reader.list("ConfigMap", estate.settings.nginx.config_map.namespace)
        asked: set[ObjectKey] = set()
        while True:  # a ConfigMap can name further ones
            estate = estate_of(reader.objects)
            wanted = {key for each in estate.classes.values() for key in estate.render(each).wanted}
            if not (missing := wanted - asked - reader.objects.keys()):
                return estate, list(reader.refusals.values())
            asked |= missing
            await asyncio.gather(*map(reader.get, missing))


class _Reader:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._slots = asyncio.Semaphore(_CONCURRENT_READS)
        self.objects: dict[ObjectKey, Manifest] = {}
        self.refusals: dict[str, str] = {}
        """The first for each kind."""

    async def list(self, kind: str, namespace: str, *, is_vital: bool = False) -> None:
        try:
            async for page in self._api.pages(kind, namespace):
                self._keep(kind, *page["items"])
        except ApiError as error:
            if is_vital:
                raise
            if error.status != HTTPStatus.NOT_FOUND:  # before Phasegate's CRD is installed
                self._note(kind, error)

    async def list_labelled(self) -> None:
        try:
            found = await self._api.find(collection_path("ConfigMap", "") + _LABELLED)
            self._keep("ConfigMap", *(found["items"] if found else ()))
        except ApiError as error:
            self._note("ConfigMap", error)

    async def get(self, key: ObjectKey) -> None:
        try:
            async with self._slots:
                self._keep(key.kind, *filter(None, [await self._api.get(key)]))
        except ApiError as error:
            self._note(key.kind, error)

    def _keep(self, kind: str, *items: Manifest) -> None:
        for item in items:
            self.objects[key_of(kind, item)] = {
                "apiVersion": API_VERSIONS[kind],
                "kind": kind,
                **item,
            }

    def _note(self, kind: str, error: ApiError) -> None:
        if error.status != HTTPStatus.FORBIDDEN:
            raise error
        self.refusals.setdefault(kind, str(error))
