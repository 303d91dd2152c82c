"""The loop from the store to the feed: render what changed, fetch what it needs, publish.

A standby renders too, to answer the webhook, but publishes nothing. A change of role starts over
from a fresh list and the saved state.
"""

import asyncio
import contextlib
import logging
import time
from collections import ChainMap
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from phasegate_core.inspection import ScriptFailure
from phasegate_operator import metrics
from phasegate_operator.addresses import Addresses
from phasegate_operator.feed.script_reports import follow_script_failures
from phasegate_operator.feed.server import FeedServer
from phasegate_operator.kube.api import Api
from phasegate_operator.lease import Lease
from phasegate_operator.neighbours import Neighbours
from phasegate_operator.options import Options
from phasegate_operator.render import (
    Manifest,
    Memory,
    ObjectKey,
    Problem,
    Rendered,
    Renderer,
    Status,
)
from phasegate_operator.state import SavedState
from phasegate_operator.status.writer import StatusWriter
from phasegate_operator.watching.mirror import Mirror

logger = logging.getLogger(__name__)

T = TypeVar("T")
Objects = Mapping[ObjectKey, Manifest | None]

_DEBOUNCE_SECONDS = 0.002
_FETCH_SECONDS = 5
"""How long an edit that names an unreadable Secret may hold up everyone else's changes."""


class Controller:
    def __init__(
        self, options: Options, api: Api, mirror: Mirror, lease: Lease, feed: FeedServer
    ) -> None:
        self._options = options
        self._api = api
        self._mirror = mirror
        self._lease = lease
        self._feed = feed
        self._state = SavedState(api, options.own("ConfigMap", "state"), lease)
        # One thread owns the renderer, so that a long render delays neither Lease nor probes.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="render")
        self._renderer: Renderer | None = None
        self._neighbours = Neighbours(options)
        self.problems: dict[ObjectKey, tuple[Problem, ...]] = {}
        metrics.BROKEN.set_function(lambda: self._count(lambda p: p.severity == "error"))
        metrics.LAST_GOOD.set_function(
            lambda: self._count(lambda p: p.reason == "LastGoodRevision")
        )

    @property
    def ready(self) -> bool:
        return self._renderer is not None

    async def run(self) -> None:
        while True:
            self._lease.term_changed.clear()
            async with asyncio.TaskGroup() as tasks:
                role = tasks.create_task(self._serve(self._lease.term))
                await self._lease.term_changed.wait()
                role.cancel()
            self._feed.withdraw()
            self._state.outdated.clear()

    async def save_state(self) -> None:
        if self._lease.held and self._state.outdated.is_set():
            await self._state.save(self._memory)

    def can_review(self, key: ObjectKey) -> bool:
        return (
            self.ready
            and self._options.watches(key.namespace)
            and not self._neighbours.is_their_policy(key)
        )

    async def review(self, key: ObjectKey, manifest: Manifest) -> Status | None:
        """The verdict that `manifest` would get. It changes nothing."""
        assert self._renderer
        rendered = await self._call(self._renderer.review, key, manifest, {})
        if wanted := [reference for reference, needed in rendered.wanted.items() if needed]:
            fetched = {name: await self._mirror.references.fetch(name) for name in wanted}
            rendered = await self._call(self._renderer.review, key, manifest, fetched)
        return rendered.statuses.get(key)

    async def _serve(self, term: int | None) -> None:
        started = time.monotonic()
        memory = await self._state.load()
        changes = await self._mirror.fresh_start()
        self._neighbours = Neighbours(self._options)
        renderer = Renderer(self._options.render_settings, memory=memory)
        # Proxies may be serving with Secrets that this renderer has yet to see: wait for them all.
        rendered = await self._render(renderer, changes, patience=None)
        logger.info("Rendered %d objects in %.1f s", len(changes), time.monotonic() - started)
        self._renderer = renderer
        self.problems.clear()
        addresses = Addresses(self._options)
        statuses = StatusWriter(
            self._api, self._mirror, self._feed, self._lease, self._neighbours, self._options.shadow
        )
        self._feed.on_acknowledged = statuses.wake.set
        async with asyncio.TaskGroup() as tasks:
            if term:
                tasks.create_task(statuses.run())
                tasks.create_task(follow_script_failures(self._feed, self._note_script_failures))
                tasks.create_task(self._state.keep_saved(self._memory))
            while True:
                verdicts = {
                    key: None if self._neighbours.is_their_policy(key) else verdict
                    for key, verdict in rendered.statuses.items()
                }
                self._note_problems(verdicts)
                if term:
                    await self._lease.wait_until_held()
                    addresses.update(changes)
                    self._feed.publish(term, replace(rendered.update, own_addresses=addresses.own))
                    statuses.note(verdicts, changes, addresses.published)
                    if rendered.memory_changed:
                        self._state.outdated.set()
                await self._wait_for_change(rendered.retry_at)
                changes = self._mirror.take_changes()
                rendered = await self._render(renderer, changes, _FETCH_SECONDS)

    async def _wait_for_change(self, deadline: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(deadline and deadline - time.monotonic()):
                await self._mirror.changed.wait()
        await asyncio.sleep(_DEBOUNCE_SECONDS)
        self._mirror.changed.clear()

    async def _render(
        self, renderer: Renderer, changes: Objects, patience: float | None
    ) -> Rendered:
        """Render until nothing more is wanted, so that no half-fetched state is published."""
        references = self._mirror.references

        def render(objects: Objects) -> Rendered:
            with metrics.RENDER_SECONDS.time():
                return renderer.render(objects, time.monotonic())

        hidden = dict.fromkeys(self._neighbours.update(changes))
        objects = ChainMap(references.take(), hidden, cast(Any, changes))
        rendered = latest = await self._call(render, objects)
        while latest.wanted:
            await references.load(latest.wanted, patience)
            latest = await self._call(render, references.take())
            rendered = rendered.then(latest)
        return rendered

    def _note_problems(self, verdicts: Mapping[ObjectKey, Status | None]) -> None:
        for key, verdict in verdicts.items():
            self.problems.pop(key, None)
            if verdict and verdict.problems:
                self.problems[key] = verdict.problems

    def _count(self, matches: Callable[[Problem], bool]) -> int:
        return sum(any(map(matches, problems)) for problems in self.problems.values())

    async def _note_script_failures(self, failures: dict[str, ScriptFailure]) -> None:
        assert self._renderer
        await self._call(self._renderer.note_script_failures, failures)
        self._mirror.changed.set()

    async def _memory(self) -> Memory:
        assert self._renderer
        return await self._call(self._renderer.memory)

    async def _call(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)
