"""The configuration source of `phasegate run`: files, read again whenever they change."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace
from watchfiles import awatch

from phasegate_core.snapshot import Update
from phasegate_operator.files.finding import Finding
from phasegate_operator.files.library import Library, Loaded
from phasegate_operator.files.scanning import Stamp, scan
from phasegate_operator.files.syntax import ManifestError
from phasegate_operator.render import Settings

_QUIET = 0.1
"""Seconds for which files must stay unchanged, so that none is read half written."""
_QUIET_AFTER_LOSS = 0.5
"""The same when a file is gone: an editor may be about to put it back."""
_PATIENCE = 20
"""How many such waits one restless file may cost the others."""
_RESCAN_MS = 1000
"""Events miss a link's distant target, a replaced folder and some mounts. A rescan does not."""


class FileSource:
    def __init__(
        self, paths: Sequence[Path], settings: Settings, report: Callable[[Finding], None]
    ) -> None:
        self._paths = paths
        self._library = Library(settings)
        self.problems = self._library.problems
        self._report = report
        self._version = 0

    async def __call__(self, apply: Callable[[Update], Awaitable[None]]) -> None:
        """Run until cancelled. Raises `ManifestError` if a file cannot be read at the start."""
        found = await asyncio.to_thread(scan, self._paths)
        loaded = await asyncio.to_thread(self._library.load, found.files)
        if loaded.unreadable:  # serving the rest without its guards would be unsafe
            raise ManifestError("\n".join(map(str, loaded.unreadable)))
        await self._publish(loaded, apply)
        folders = [folder for folder in found.folders if folder.is_dir()]
        if not folders:  # only pipes, which cannot change
            await asyncio.Future()
        async for _ in awatch(
            *folders,
            watch_filter=None,
            debounce=200,
            rust_timeout=_RESCAN_MS,
            yield_on_timeout=True,
            recursive=False,
            ignore_permission_denied=True,
        ):
            stamps = await self._settled()
            if stamps != self._library.contents.stamps:
                await self._publish(await asyncio.to_thread(self._library.load, stamps), apply)

    async def _settled(self) -> Mapping[Path, Stamp]:
        """The files' stamps, once none is changing. One that never rests is left as it was."""
        loaded = stamps = self._library.contents.stamps
        for _ in range(_PATIENCE):
            before, stamps = stamps, (await asyncio.to_thread(scan, self._paths)).files
            if stamps == before:
                return stamps
            lost = any(
                isinstance(stamp, tuple) and not isinstance(stamps.get(path), tuple)
                for path, stamp in loaded.items()
            )
            await asyncio.sleep(_QUIET_AFTER_LOSS if lost else _QUIET)
        return {
            path: stamp if stamp == before.get(path) else loaded[path]
            for path, stamp in stamps.items()
            if stamp == before.get(path) or path in loaded
        }

    async def _publish(self, loaded: Loaded, apply: Callable[[Update], Awaitable[None]]) -> None:
        if not loaded.update.is_empty():
            self._version += 1
            await apply(replace(loaded.update, version=self._version))
        for finding in loaded.unreadable + loaded.findings:
            self._report(finding)
        for key, backend in loaded.update.backends.items():
            if backend and not backend.endpoints:
                service = key.rpartition(":")[0]
                message = f"has no ready endpoint; give one with --backend {service}=HOST:PORT"
                self._report(Finding(severity="warning", object=f"Service {key}", message=message))
