"""Keeps the store true to the cluster: events as they come, and a list after every gap."""

import asyncio
import contextlib
from collections.abc import Collection
from http import HTTPStatus

from phasegate_operator.kube.api import Api, ApiError, collection_path, key_of
from phasegate_operator.render.interface import API_VERSIONS, Manifest, ObjectKey
from phasegate_operator.trouble import Trouble
from phasegate_operator.watching.references import References, is_labelled
from phasegate_operator.watching.store import Changes, Held, Store, version_of
from phasegate_operator.watching.watches import REFERENCED_KINDS, Scope, scopes

_RETRY_SECONDS = 1
_RESYNC_SECONDS = 1800
_ROUTES_AND_GUARDS = ("Ingress", "GatewayPolicy")


class Mirror:
    def __init__(self, api: Api, namespaces: Collection[str], own_namespace: str) -> None:
        self._api = api
        self._platform = Scope("ConfigMap", own_namespace)
        self.changed = asyncio.Event()
        self._scopes = scopes(API_VERSIONS, namespaces)
        self.store = Store(self._scopes)
        self.references = References(api, namespaces, self.changed)
        self._watched = {scope: asyncio.Event() for scope in self._scopes}
        self._list_due = {scope: asyncio.Event() for scope in self._scopes}
        self._behind = set(self._scopes)
        self._interrupted: set[Scope] = set()
        self._caught_up = asyncio.Event()

    async def run(self) -> None:
        await asyncio.gather(self.references.run(), *map(self._keep_listed, self._scopes))

    def began(self, scope: Scope) -> None:
        self._watched[scope].set()
        self._fall_behind(scope)

    def flowing(self, scope: Scope, flowing: bool) -> None:
        if flowing:
            self._interrupted.discard(scope)
            self.changed.set()
        else:
            self._interrupted.add(scope)

    def observe(self, kind: str, manifest: Manifest, deleted: bool = False) -> None:
        key = key_of(kind, manifest)
        if (kind, key.namespace) == self._platform and is_labelled(manifest):
            self.references.offer(key)
        elif kind in REFERENCED_KINDS:
            self.references.expire(key)
        else:
            self.store.observe(kind, manifest, deleted)
            self.changed.set()

    async def fresh_start(self) -> Changes:
        """Every object, from lists that began after this call."""
        self.references.forget_all()
        for scope in self._scopes:
            self._fall_behind(scope)
        await self._caught_up.wait()
        await self.references.load({}, patience=None)
        return self.store.take_everything()

    def take_changes(self) -> Changes:
        # Either kind waits for the other, or an Ingress could be served without its policy.
        lagging = self._behind | self._interrupted
        catching_up = any(scope.kind in _ROUTES_AND_GUARDS for scope in lagging)
        return self.store.take_changes(but_kinds=_ROUTES_AND_GUARDS if catching_up else ())

    def _fall_behind(self, scope: Scope) -> None:
        self._behind.add(scope)
        self._caught_up.clear()
        self._list_due[scope].set()

    async def _keep_listed(self, scope: Scope) -> None:
        trouble = Trouble(f"list {collection_path(*scope)}")
        due = self._list_due[scope]
        # A list made before the watch began could leave a gap between the two.
        await self._watched[scope].wait()
        while True:
            due.clear()
            try:
                await self._list(scope)
            except ApiError as error:
                trouble.report(error)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            trouble.clear()
            if not due.is_set():
                self._behind.discard(scope)
            if not self._behind:
                self._caught_up.set()
            self.changed.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(due.wait(), _RESYNC_SECONDS)

    async def _list(self, scope: Scope) -> None:
        if scope.kind in REFERENCED_KINDS:
            self.references.expire_scope(scope)
            if scope in (self._platform, Scope("ConfigMap", "")):
                async for page in self._api.pages(*self._platform, metadata_only=True):
                    for item in filter(is_labelled, page["items"] or ()):
                        self.observe("ConfigMap", item)
            return
        self.store.begin_list(scope)
        listed: dict[ObjectKey, Held] = {}
        version = 0
        try:
            async for page in self._api.pages(*scope):
                version = version_of(page)
                listed |= {key_of(scope.kind, item): Held.of(item) for item in page["items"]}
        except ApiError as error:
            crd_is_absent = scope.kind == "GatewayPolicy" and error.status == HTTPStatus.NOT_FOUND
            if version or not crd_is_absent:
                raise
        self.store.finish_list(scope, listed, version)
