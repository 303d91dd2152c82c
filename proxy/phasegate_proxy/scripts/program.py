"""One revision of a script, loaded and initialised in this worker."""

import asyncio
from collections.abc import Iterable, Mapping
from inspect import isawaitable
from types import ModuleType
from typing import Self

from msgspec import Struct

from phasegate_core.scripts.headers import with_params
from phasegate_core.snapshot import ScriptRevision
from phasegate_proxy.scripts.budget import loads_scripts
from phasegate_proxy.scripts.contexts import ScriptStep
from phasegate_proxy.scripts.hook import Hook
from phasegate_proxy.scripts.loader import Loader, plainest
from phasegate_proxy.scripts.worker import Worker

INIT_TIMEOUT = 5.0


class Program(Struct, frozen=True):
    revision: ScriptRevision
    module: ModuleType
    worker: Worker

    @classmethod
    @loads_scripts
    async def start(
        cls,
        name: str,
        revision: ScriptRevision,
        sources: Mapping[str, str],
        loader: Loader,
        worker: Worker,
        vital_hooks: Iterable[str] = (),
    ) -> Self:
        """Raises whatever the script does."""
        try:
            module = loader.load(name, revision, sources)
            if "init" in revision.hooks and isawaitable(result := module.init(worker)):
                async with asyncio.timeout(INIT_TIMEOUT):
                    await result
            program = cls(revision, module, worker)
            for phase in vital_hooks:
                if not program.has_hook(phase):
                    raise TypeError(f"{phase} is not a function, and a platform policy runs it")
        except BaseException:
            worker._cancel()
            loader.forget(revision.modules[name])
            raise
        return program

    def has_hook(self, phase: str) -> bool:
        return phase in self.revision.hooks and callable(getattr(self.module, phase, None))

    def hook(self, step: ScriptStep, sets_headers: list[str]) -> Hook:
        function = plainest(getattr(self.module, step.phase))
        found = with_params(self.revision.hooks.get(step.phase, ()), step.params)
        return Hook(function, step, found + sets_headers)
