"""The validating webhook: the renderer's verdict, given before the object is stored.

It only spares users a round trip. Whatever it lets through is judged again by the renderer, so
when it cannot judge, it allows.
"""

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from aiohttp import web
from msgspec import Struct

from phasegate_operator import metrics
from phasegate_operator.kube.api import ApiError
from phasegate_operator.kube.nesting import shallow
from phasegate_operator.render.interface import Manifest, ObjectKey, Problem, Status

ROUTE = "/validate/{secret}"
MAX_REVIEW_BYTES = 7 * 2**20
"""Two objects of the largest size that the API server takes."""

_REVIEW_SECONDS = 3
_PROBLEMS_SHOWN = 10


class _Kind(Struct):
    kind: str


class _Request(Struct, rename="camel"):
    uid: str
    kind: _Kind
    namespace: str = ""
    name: str = ""
    object: dict[str, Any] | None = None
    old_object: dict[str, Any] | None = None


class _Review(Struct):
    request: _Request


class Webhook:
    def __init__(
        self,
        review: Callable[[ObjectKey, Manifest], Awaitable[Status | None]],
        covers: Callable[[ObjectKey], bool],
        secret_path: Callable[[], str],
        *,
        warn_only: bool,
    ) -> None:
        self._secret_path = secret_path
        self._warn_only = warn_only
        self._review = review
        self._covers = covers

    async def handle(self, http_request: web.Request) -> web.Response:
        path = http_request.path.encode(errors="replace")
        if not hmac.compare_digest(path, self._secret_path().encode()):
            raise web.HTTPNotFound
        try:
            request = msgspec.json.decode(shallow(await http_request.read()), type=_Review).request
        except (msgspec.DecodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}\n") from None
        problems = await self._problems(request)
        # A fault in another object is only a warning, so that the order of an apply never matters.
        refusals = [] if self._warn_only else [str(each) for each in problems if each.is_own_error]
        warnings = [" ".join(str(problem).split()) for problem in problems]
        response: dict[str, Any] = {"uid": request.uid, "allowed": not refusals}
        if refusals:
            response["status"] = {"code": 400, "message": "; ".join(refusals[:_PROBLEMS_SHOWN])}
        else:
            response["warnings"] = warnings[:_PROBLEMS_SHOWN]
        metrics.REVIEWS.labels(str(not refusals).lower()).inc()
        return web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    async def _problems(self, request: _Request) -> tuple[Problem, ...]:
        manifest, old = request.object, request.old_object
        if request.kind.kind not in ("Ingress", "GatewayPolicy") or manifest is None:
            return ()
        key = ObjectKey(request.kind.kind, request.namespace, request.name)
        # An object that is already broken must still be able to lose a finalizer or gain a label.
        if not self._covers(key) or (old and _meaning(old) == _meaning(manifest)):
            return ()
        try:
            async with asyncio.timeout(_REVIEW_SECONDS):
                verdict = await self._review(key, manifest)
        except (ApiError, TimeoutError):
            return ()
        return verdict.problems if verdict else ()


def _meaning(manifest: Manifest) -> tuple[object, object]:
    metadata = manifest.get("metadata")
    return manifest.get("spec"), isinstance(metadata, dict) and metadata.get("annotations")
