"""The objects last seen in the cluster, merged from watch events and lists. It does no I/O.

A list and a watch of the same scope overlap, so `resourceVersion` decides between them:
- an event no newer than the last list, or than the object held, is ignored;
- a finished list replaces its scope, but for objects with a newer event while it ran;
- a list that does not finish changes nothing.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from phasegate_operator.kube.api import key_of
from phasegate_operator.render.interface import Manifest, ObjectKey
from phasegate_operator.watching.watches import Scope

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Held(NamedTuple):
    version: int
    content: bytes
    """JSON, which takes about an eighth of the memory of dictionaries."""

    @classmethod
    def of(cls, manifest: Manifest) -> "Held":
        # The encoder's buffer is larger than its content; the copy is not.
        content = bytes(memoryview(msgspec.json.encode(without_bookkeeping(manifest))))
        return cls(version_of(manifest), content)

    def manifest(self) -> dict[str, Any]:
        manifest: dict[str, Any] = msgspec.json.decode(self.content)
        return manifest


def version_of(manifest: Manifest) -> int:
    return int(manifest["metadata"]["resourceVersion"])


def without_bookkeeping(manifest: Manifest) -> Manifest:
    metadata = {key: value for key, value in manifest["metadata"].items() if key != "managedFields"}
    if _LAST_APPLIED in (annotations := metadata.get("annotations") or {}):
        metadata["annotations"] = {k: v for k, v in annotations.items() if k != _LAST_APPLIED}
    return {**manifest, "metadata": metadata}


class Changes(Mapping[ObjectKey, Manifest | None]):
    """Decodes each object as it is read, so that a whole cluster is never decoded at once."""

    def __init__(self, held: dict[ObjectKey, Held | None]) -> None:
        self._held = held

    def __getitem__(self, key: ObjectKey) -> Manifest | None:
        held = self._held[key]
        return held.manifest() if held else None

    def __iter__(self) -> Iterator[ObjectKey]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)


class Store:
    def __init__(self, scopes: Iterable[Scope]) -> None:
        self._objects: dict[Scope, dict[ObjectKey, Held]] = {scope: {} for scope in scopes}
        self._listed_version = dict.fromkeys(self._objects, 0)
        self._seen_while_listing: dict[Scope, dict[ObjectKey, int]] = {}
        self._changed: set[ObjectKey] = set()

    def get(self, key: ObjectKey) -> dict[str, Any] | None:
        held = self._objects[self._scope(key)].get(key)
        return held.manifest() if held else None

    def observe(self, kind: str, manifest: Manifest, deleted: bool) -> None:
        key, version = key_of(kind, manifest), version_of(manifest)
        scope = self._scope(key)
        objects = self._objects[scope]
        held = objects.get(key)
        if version <= self._listed_version[scope] or (held and version <= held.version):
            return
        if (seen := self._seen_while_listing.get(scope)) is not None:
            seen[key] = version
        if deleted:
            objects.pop(key, None)
        else:
            objects[key] = Held.of(manifest)
        self._changed.add(key)

    def begin_list(self, scope: Scope) -> None:
        self._seen_while_listing[scope] = {}

    def finish_list(self, scope: Scope, listed: dict[ObjectKey, Held], version: int) -> None:
        objects = self._objects[scope]
        seen = self._seen_while_listing.pop(scope)
        self._listed_version[scope] = version
        for key in objects.keys() | listed.keys():
            if seen.get(key, 0) > version or objects.get(key) == listed.get(key):
                continue
            if key in listed:
                objects[key] = listed[key]
            else:
                del objects[key]
            self._changed.add(key)

    def take_changes(self, but_kinds: Collection[str] = ()) -> Changes:
        """What has changed since the last time. Changes to `but_kinds` stay for later."""
        keys = {key for key in self._changed if key.kind not in but_kinds}
        self._changed = self._changed - keys
        return Changes({key: self._objects[self._scope(key)].get(key) for key in keys})

    def take_everything(self) -> Changes:
        self._changed = set()
        return Changes({k: held for scope in self._objects.values() for k, held in scope.items()})

    def _scope(self, key: ObjectKey) -> Scope:
        scope = Scope(key.kind, key.namespace)
        return scope if scope in self._objects else Scope(key.kind, "")
