"""A worker's scripts: loads each before the configuration that names it, and swaps them live.

A step holds the revision that it was built with, so a request in flight finishes on that one.
A revision that does not load leaves the last good one in force, and is tried again later.
"""

import asyncio
import logging
import time
from collections.abc import Iterator

from phasegate_core import snapshot
from phasegate_core.inspection import ScriptFailure
from phasegate_core.spec.fields import sees_response
from phasegate_core.spec.script import Script
from phasegate_proxy.gateway import Gateway
from phasegate_proxy.limiter import Limiter
from phasegate_proxy.outbound import Answer, Outbound
from phasegate_proxy.request import Request
from phasegate_proxy.scripts.backend import fetch_through
from phasegate_proxy.scripts.budget import Watchdog
from phasegate_proxy.scripts.contexts import ScriptStep
from phasegate_proxy.scripts.dictionaries import Dictionaries
from phasegate_proxy.scripts.errors import Overrun
from phasegate_proxy.scripts.facilities import Facilities, describe
from phasegate_proxy.scripts.loader import Loader
from phasegate_proxy.scripts.program import Program
from phasegate_proxy.scripts.values import frozen
from phasegate_proxy.scripts.worker import Worker
from phasegate_proxy.steps.context import Action, StepContext
from phasegate_proxy.telemetry.metrics import Metric, Sample

logger = logging.getLogger(__name__)

FIRST_RETRY, LAST_RETRY = 2.0, 300.0
_LONGEST_CAUSE = 500
_PATIENCE = 5.0
"""After this long no earlier revision is tried, as the configuration is waiting."""

_ERRORS = Metric(
    "phasegate_script_errors_total",
    "counter",
    "Errors and overruns in scripts' hooks and timers.",
    ("script", "phase"),
)
_BEHIND = Metric(
    "phasegate_script_load_failed",
    "gauge",
    "Whether a worker could not load the script's newest revision.",
    ("script",),
    "max",
)
_EVICTIONS = Metric(
    "phasegate_dictionary_evictions_total",
    "counter",
    "Live entries dropped from shared dictionaries.",
)


class Scripts:
    def __init__(
        self,
        limiter: Limiter,
        outbound: Outbound,
        watchdog: Watchdog | None = None,
    ) -> None:
        stores, settings = limiter.stores, limiter.settings
        self._dictionaries = Dictionaries(settings.folder, stores.clock, stores.redis)
        self._facilities = Facilities(
            self._dictionaries, outbound, self._fetch, limiter.worker_index, settings.workers
        )
        self._watchdog = watchdog
        self._loader = Loader()
        self._wanted: dict[str, snapshot.Script] = {}
        self._running: dict[str, Program] = {}
        self._endless: set[str] = set()
        """Digests that overran as they loaded. Another try would stall the worker again."""
        self._causes: dict[str, str] = {}
        self._retries: asyncio.Task[None] | None = None

    def attach(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._dictionaries.switches = gateway.configuration.switches

    async def apply(self, update: snapshot.Update) -> None:
        """Apply `update` to the gateway's configuration, once its scripts are ready."""
        changes = update.scripts
        if update.full:
            changes = dict.fromkeys(self._wanted) | changes
        if not changes:
            self._gateway.configuration.apply(update)
            return
        if self._retries:
            self._retries.cancel()
            await asyncio.wait([self._retries])
        wanted = self._wanted | changes
        self._wanted = {name: script for name, script in wanted.items() if script}
        if self._watchdog:
            self._watchdog.start()
        self._swap(await self._load(list(changes)), update)
        self._retries = asyncio.create_task(self._retry())

    def build(self, settings: Script, context: StepContext) -> Action:
        program = self._running.get(settings.name)
        if program is None or not program.has_hook(context.phase):
            if sees_response(context.phase):  # it could refuse nothing, so it closes nothing
                return lambda request: None
            raise LookupError(f"script {settings.name} has no {context.phase} hook that loads")
        step = ScriptStep(
            script=settings.name,
            phase=context.phase,
            namespace=context.id.partition("/")[0],
            platform=context.platform,
            params=frozen(settings.all_params(context.secrets)),
            secrets=tuple(context.secrets[ref.id] for ref in settings.secret_params.values()),
            facilities=self._facilities,
        )
        hook = program.hook(step, settings.sets_headers)
        context.owned_headers.update(hook.owned_headers)
        return hook.run

    def failures(self) -> dict[str, ScriptFailure]:
        found = {}
        for name, script in self._wanted.items():
            digest, program = script.revisions[0].modules[name], self._running.get(name)
            if self._is_behind(name) and (cause := self._causes.get(digest)):
                running = program.revision.modules[name] if program else None
                found[name] = ScriptFailure(digest=digest, cause=cause, running=running)
        return found

    def samples(self) -> Iterator[Sample]:
        yield Sample(_EVICTIONS, (), self._dictionaries.evictions)
        for name in self._wanted:
            yield Sample(_BEHIND, (name,), int(self._is_behind(name)))
        for labels, count in self._facilities.errors.items():
            yield Sample(_ERRORS, labels, count)

    def close(self) -> None:
        if self._retries:
            self._retries.cancel()
        for program in self._running.values():
            program.worker._cancel()
        self._loader.keep_only(set())
        self._dictionaries.close()
        if self._watchdog:
            self._watchdog.stop()

    def _is_behind(self, name: str) -> bool:
        program = self._running.get(name)
        return not program or program.revision != self._wanted[name].revisions[0]

    async def _load(self, names: list[str]) -> dict[str, Program]:
        # A script that others import has fewer modules than they, and so starts before them.
        names = [name for name in names if name in self._wanted]
        names.sort(key=lambda name: len(self._wanted[name].revisions[0].modules))
        loaded: dict[str, Program] = {}
        try:
            await asyncio.gather(*(self._load_newest(name, loaded) for name in names))
        except asyncio.CancelledError:
            for name, program in loaded.items():
                program.worker._cancel()
                self._loader.forget(program.revision.modules[name])
            raise
        return loaded

    async def _load_newest(self, name: str, loaded: dict[str, Program]) -> None:
        script, running = self._wanted[name], self._running.get(name)
        deadline = time.monotonic() + _PATIENCE
        for revision in script.revisions:
            if (running and revision == running.revision) or time.monotonic() > deadline:
                return
            if revision.modules[name] in self._endless:
                continue
            worker = Worker(name, script.namespace, self._facilities)
            try:
                program = await Program.start(
                    name, revision, script.sources, self._loader, worker, script.vital_hooks
                )
            except BaseException as error:
                self._facilities.report(name, "init", error)
                self._causes.setdefault(revision.modules[name], describe(error)[:_LONGEST_CAUSE])
                if isinstance(error, Overrun):
                    self._endless.add(revision.modules[name])
            else:
                loaded[name] = program
                return

    def _swap(self, loaded: dict[str, Program], update: snapshot.Update) -> None:
        swapped = loaded.keys() | (self._running.keys() - self._wanted.keys())
        for name in swapped:
            if old := self._running.pop(name, None):
                old.worker._retire()
        self._running |= loaded
        self._gateway.configuration.apply(update, swapped)
        self._loader.keep_only(
            {d for p in self._running.values() for d in p.revision.modules.values()}
        )
        digests = {digest for script in self._wanted.values() for digest in script.sources}
        self._endless &= digests
        self._causes = {each: self._causes[each] for each in digests & self._causes.keys()}
        for labels in [each for each in self._facilities.errors if each[0] not in self._wanted]:
            del self._facilities.errors[labels]
        for name in filter(self._is_behind, self._wanted.keys() & update.scripts.keys()):
            outcome = "the last good one runs" if name in self._running else "none runs"
            logger.error("script %s: its newest revision does not load, so %s", name, outcome)

    async def _retry(self) -> None:
        """What `init` needs from outside may only have been down for a while."""
        pause = FIRST_RETRY
        while behind := list(filter(self._is_behind, self._wanted)):
            await asyncio.sleep(pause)
            pause = min(2 * pause, LAST_RETRY)
            if loaded := await self._load(behind):
                self._swap(
                    loaded, snapshot.Update(version=self._gateway.configuration.snapshot.version)
                )

    async def _fetch(self, request: Request, limit: int) -> Answer:
        return await fetch_through(self._gateway, request, limit)
