"""Reads and changes the ConfigMap that holds one dictionary's switches."""

import asyncio
import fcntl
import os
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import yaml

from phasegate_core import switches
from phasegate_core.snapshot import Switch
from phasegate_operator.files import ManifestError, scan
from phasegate_operator.files.manifests import read_manifests
from phasegate_operator.files.scanning import read_file
from phasegate_operator.kube.api import ApiError
from phasegate_operator.render import Manifest, ObjectKey

_ATTEMPTS = 20


class Edit:
    """Both ways of making it return the switches that were in force before."""

    def __init__(
        self, namespace: str, dictionary: str, changes: Mapping[str, Switch | None]
    ) -> None:
        self._key = ObjectKey("ConfigMap", namespace, switches.NAME_PREFIX + dictionary)
        self._changes = changes

    async def in_cluster(self) -> dict[str, Switch]:
        from phasegate_operator.kube.login import Login  # slow to import

        async with Login().api() as api:
            attempts_left = _ATTEMPTS
            while True:
                old = await api.get(self._key)
                before, fields = self._applied_to(old)
                try:
                    if fields:
                        await api.save(self._key, old, **fields)
                    return before
                except ApiError as error:
                    attempts_left -= 1
                    if error.status != HTTPStatus.CONFLICT or not attempts_left:
                        raise
                await asyncio.sleep(random.uniform(0, 0.1))

    def in_folder(self, folder: Path) -> dict[str, Switch]:
        file = folder / f"{self._key.name}.yaml"
        lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            home, old = self._find(folder, file)
            before, fields = self._applied_to(old)
            if fields and home != file:
                raise ManifestError(
                    f"{self._key} is in {home}; edit it there, or move it to {file}"
                )
            if fields:
                manifest = {"apiVersion": "v1", "kind": "ConfigMap", **(old or {}), **fields}
                draft = file.with_name(f".{file.name}")
                # All in quotes: kubectl reads more words as booleans than PyYAML quotes.
                draft.write_text(yaml.safe_dump(manifest, sort_keys=False, default_style="'"))
                draft.replace(file)
            return before
        finally:
            os.close(lock)

    def _find(self, folder: Path, own_file: Path) -> tuple[Path, Manifest | None]:
        found: tuple[Path, Manifest | None] = own_file, None
        for path in scan([folder]).files:
            content = read_file(path)
            if path != own_file and self._key.name.encode() not in content:
                continue
            try:
                objects = dict(read_manifests(content))
                if path == own_file and objects.keys() - {self._key}:
                    raise ManifestError(f"holds something other than {self._key}")
            except ManifestError as error:
                raise ManifestError(f"{path}: {error}") from None
            if self._key in objects:
                found = path, objects[self._key]
        return found

    def _applied_to(self, old: Manifest | None) -> tuple[dict[str, Switch], dict[str, Any]]:
        """What is in force, and the fields to save if there is a change. Expired entries go."""
        data = dict((old or {}).get("data") or {})
        before = {}
        for key, text in list(data.items()):
            with suppress(ValueError, AttributeError):  # the operator reports it
                switch = switches.read_switch(text)
                if switches.is_set(switch, time.time()):
                    before[key] = switch
                else:
                    del data[key]
        if not any(switch or key in data for key, switch in self._changes.items()):
            return before, {}
        for key, new in self._changes.items():
            data.pop(key, None)
            data |= {key: switches.write_switch(new)} if new else {}
        metadata: dict[str, Any] = {"name": self._key.name, "namespace": self._key.namespace}
        metadata |= (old or {}).get("metadata", {})
        labels = {**(metadata.get("labels") or {}), switches.LABEL: "true"}
        return before, {"metadata": {**metadata, "labels": labels}, "data": data}
