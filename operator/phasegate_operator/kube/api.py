"""Requests to the API server, on plain dictionaries. Watches are in `watching`."""

import asyncio
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

import aiohttp
import msgspec

from phasegate_operator.kube.nesting import shallow
from phasegate_operator.render.interface import API_VERSIONS, Manifest, ObjectKey

_VERSIONS = API_VERSIONS | {
    "Event": "v1",
    "Lease": "coordination.k8s.io/v1",
    "Namespace": "v1",
    "ValidatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
}
_PAGE_SIZE = 500
_JSON = "application/json"
_METADATA_LIST = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class ApiError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        """None if the server did not answer."""


def plural(kind: str) -> str:
    name = kind.lower()
    if name.endswith("y"):
        return f"{name[:-1]}ies"
    return f"{name}es" if name.endswith("s") else f"{name}s"


def group_path(kind: str) -> str:
    version = _VERSIONS[kind]
    return f"/apis/{version}" if "/" in version else f"/api/{version}"


def collection_path(kind: str, namespace: str) -> str:
    within = f"/namespaces/{namespace}" if namespace else ""
    return f"{group_path(kind)}{within}/{plural(kind)}"


def key_of(kind: str, manifest: Manifest) -> ObjectKey:
    metadata = manifest["metadata"]
    return ObjectKey(kind, metadata.get("namespace", ""), metadata["name"])


def _path(key: ObjectKey) -> str:
    return f"{collection_path(key.kind, key.namespace)}/{key.name}"


class Api:
    def __init__(self, server: str, session: aiohttp.ClientSession) -> None:
        self._server = server
        self._session = session

    async def get(self, key: ObjectKey) -> dict[str, Any] | None:
        return await self.find(_path(key))

    async def find(self, path: str) -> dict[str, Any] | None:
        try:
            return await self._request("GET", path)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def pages(
        self, kind: str, namespace: str, metadata_only: bool = False
    ) -> AsyncIterator[dict[str, Any]]:
        """A consistent list, a page at a time."""
        query = {"limit": str(_PAGE_SIZE)}
        accept = _METADATA_LIST if metadata_only else _JSON
        while True:
            page = await self._request(
                "GET", collection_path(kind, namespace), query=query, accept=accept, seconds=60
            )
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def save(self, key: ObjectKey, old: Manifest | None, **fields: Any) -> dict[str, Any]:
        """Create the object, or replace these fields of `old`. A race is lost with status 409."""
        if old is not None:
            return await self._request("PUT", _path(key), {**old, **fields})
        metadata = fields.get("metadata", {})
        labels = {"app.kubernetes.io/managed-by": "phasegate"} | metadata.get("labels", {})
        body = {"apiVersion": _VERSIONS[key.kind], "kind": key.kind, **fields}
        body["metadata"] = metadata | {"name": key.name, "labels": labels}
        return await self._request("POST", collection_path(key.kind, key.namespace), body)

    async def patch(
        self, key: ObjectKey, old: Manifest, subresource: str = "", **fields: Any
    ) -> dict[str, Any]:
        """Merge these fields in, unless the object has changed since `old`."""
        body = {"metadata": {"resourceVersion": old["metadata"]["resourceVersion"]}, **fields}
        return await self._request("PATCH", _path(key) + subresource, body)

    async def _request(
        self,
        method: str,
        path: str,
        body: Manifest | None = None,
        *,
        query: dict[str, str] | None = None,
        accept: str = _JSON,
        seconds: float = 10,
    ) -> dict[str, Any]:
        media_type = "application/merge-patch+json" if method == "PATCH" else _JSON
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.request(
                    method,
                    self._server + path,
                    params=query,
                    data=None if body is None else msgspec.json.encode(body),
                    headers={"Content-Type": media_type, "Accept": accept},
                ) as response,
            ):
                content = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            cause = str(error) or "timed out"
            raise ApiError(f"{self._server} does not answer ({cause})") from None
        try:
            reply = msgspec.json.decode(shallow(content), type=dict[str, Any])
        except msgspec.DecodeError:
            raise ApiError(
                f"{self._server} answered {response.status} without JSON", response.status
            ) from None
        if not response.ok:
            raise ApiError(str(reply.get("message", response.reason)), response.status)
        return reply
