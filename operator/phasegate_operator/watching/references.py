"""Fetches the Secrets and ConfigMaps that the renderer needs, and again when they change.

It needs those that it asks for, and those that the platform's owners offer it with a label.
"""

import asyncio
import contextlib
import re
from collections.abc import Collection, Mapping

from phasegate_operator.kube.api import Api, ApiError
from phasegate_operator.render.interface import Manifest, ObjectKey
from phasegate_operator.trouble import Trouble
from phasegate_operator.watching.store import without_bookkeeping
from phasegate_operator.watching.watches import Scope

_FETCHERS = 8
_RETRY_SECONDS = 0.5
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


def is_labelled(manifest: Manifest) -> bool:
    labels = manifest["metadata"].get("labels") or ()
    return any(label.startswith("phasegate.dev/") for label in labels)


class References:
    def __init__(self, api: Api, namespaces: Collection[str], changed: asyncio.Event) -> None:
        self._api = api
        self._namespaces = namespaces
        self._changed = changed
        self._wanted: set[ObjectKey] = set()
        self._offered: set[ObjectKey] = set()
        self._stale: set[ObjectKey] = set()
        self._queued: set[ObjectKey] = set()
        """Queued or being fetched. One fetch at a time keeps an object's versions in order."""
        self._queue: asyncio.Queue[ObjectKey] = asyncio.Queue()
        self._fetched: dict[ObjectKey, Manifest | None] = {}
        self._awaited: set[ObjectKey] = set()
        self._progress = asyncio.Event()
        self._trouble = Trouble("read a Secret or ConfigMap")

    def __len__(self) -> int:
        return len(self._wanted | self._offered)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(_FETCHERS)))

    async def load(self, wanted: Mapping[ObjectKey, bool], patience: float | None) -> None:
        """Follow the renderer's wishes, and wait for the objects that are new to it."""
        for key, needed in wanted.items():
            if needed:
                self._wanted.add(key)
                self._awaited.add(key)
                self.expire(key)
            else:
                self._wanted.discard(key)
                if key not in self._offered:
                    self._fetched.pop(key, None)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while self._awaited:
                    self._progress.clear()
                    await self._progress.wait()
        self._awaited.clear()

    def offer(self, key: ObjectKey) -> None:
        """Follow a labelled object, until a fetch finds it gone or without its label."""
        self._offered.add(key)
        self._awaited.add(key)
        self.expire(key)

    def take(self) -> dict[ObjectKey, Manifest | None]:
        fetched, self._fetched = self._fetched, {}
        return fetched

    def forget_all(self) -> None:
        self._wanted.clear()
        self._offered.clear()
        self._awaited.clear()
        self._fetched.clear()

    def expire(self, key: ObjectKey) -> None:
        if self._follows(key):
            self._stale.add(key)
            if key not in self._queued:
                self._queued.add(key)
                self._queue.put_nowait(key)

    def expire_scope(self, scope: Scope) -> None:
        for key in self._wanted | self._offered:
            if key.kind == scope.kind and scope.namespace in ("", key.namespace):
                self.expire(key)

    async def fetch(self, key: ObjectKey) -> Manifest | None:
        # The name is a user's text, and is about to become part of a URL.
        nameable = _NAME.fullmatch(key.name) and _NAME.fullmatch(key.namespace)
        if not nameable or not ("" in self._namespaces or key.namespace in self._namespaces):
            return None
        manifest = await self._api.get(key)
        return manifest and without_bookkeeping(manifest)

    def _follows(self, key: ObjectKey) -> bool:
        return key in self._wanted or key in self._offered

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            self._stale.discard(key)
            try:
                if self._follows(key):
                    self._deliver(key, await self.fetch(key))
            except ApiError as error:
                self._trouble.report(f"{key}: {error}")
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, self.expire, key)
            self._queued.discard(key)
            if key in self._stale:
                self._stale.discard(key)
                self.expire(key)

    def _deliver(self, key: ObjectKey, manifest: Manifest | None) -> None:
        if self._follows(key):
            if key not in self._stale and not (manifest and is_labelled(manifest)):
                self._offered.discard(key)
            self._fetched[key] = manifest if self._follows(key) else None
            self._awaited.discard(key)
            self._progress.set()
            self._changed.set()
