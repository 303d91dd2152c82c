"""Writes statuses and Events for one term of leadership.

It remembers only each object's latest verdict and which objects to look at, so a slow API server
delays writes without queueing them. An object is written only if it differs from what is wanted.
"""

import asyncio
import itertools
import logging
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from phasegate_operator.feed.server import FeedServer
from phasegate_operator.kube.api import Api, ApiError
from phasegate_operator.lease import Lease
from phasegate_operator.neighbours import Neighbours
from phasegate_operator.render.interface import Manifest, ObjectKey, Problem, Status
from phasegate_operator.status.reports import policy_status, warning_event
from phasegate_operator.trouble import Trouble
from phasegate_operator.watching.mirror import Mirror
from phasegate_operator.watching.watches import REFERENCED_KINDS

logger = logging.getLogger(__name__)

_BATCH = 25
_PAUSE_SECONDS = 0.25
"""Between batches: at most 100 objects a second, and time for an apply to settle."""
_EVENTS_PER_OBJECT = 5
_OVERTAKEN = (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)


class StatusWriter:
    def __init__(
        self,
        api: Api,
        mirror: Mirror,
        feed: FeedServer,
        lease: Lease,
        neighbours: Neighbours,
        shadow: bool,
    ) -> None:
        self._neighbours = neighbours
        self._shadow = shadow
        self._api = api
        self._mirror = mirror
        self._feed = feed
        self._lease = lease
        self._verdicts: dict[ObjectKey, Status] = {}
        self._announced: dict[ObjectKey, set[Problem]] = {}
        self._unacknowledged: dict[ObjectKey, int] = {}
        """Policies, with the version that the proxies have yet to acknowledge."""
        self._once_ours: set[ObjectKey] = set()
        """Policies whose targets have been seen to be this release's."""
        self._addresses: list[dict[str, str]] = []
        # Ordered sets. Policies and mistakes go ahead of the addresses of healthy Ingresses.
        self._urgent: dict[ObjectKey, None] = {}
        self._routine: dict[ObjectKey, None] = {}
        self.wake = asyncio.Event()
        self._trouble = Trouble("write statuses and Events")

    def note(
        self,
        verdicts: Mapping[ObjectKey, Status | None],
        changed: Iterable[ObjectKey],
        addresses: list[dict[str, str]],
    ) -> None:
        """Take the outcome of a render that has just been published."""
        for key, verdict in verdicts.items():
            self._unacknowledged.pop(key, None)
            if verdict:
                self._verdicts[key] = verdict
                if key.is_policy:
                    self._unacknowledged[key] = self._feed.version
                    if not any(map(_misses_target, verdict.problems)):
                        self._once_ours.add(key)
            elif self._verdicts.pop(key, None):
                self._once_ours.discard(key)
                self._announced.pop(key, None)
                self._look_at(key)
        if addresses != self._addresses:
            self._addresses, changed = addresses, self._verdicts
        if self._neighbours:  # Two releases would answer each other's writes for ever.
            changed = (key for key in changed if not key.is_policy)
        for key in itertools.chain(verdicts, changed):
            if key in self._verdicts:
                self._look_at(key)

    async def run(self) -> None:
        while True:
            await self.wake.wait()
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._lease.wait_until_held()
            self.wake.clear()
            acknowledged = self._feed.acknowledged
            for key in [k for k, needs in self._unacknowledged.items() if needs <= acknowledged]:
                del self._unacknowledged[key]
                self._look_at(key)
            await asyncio.gather(*itertools.starmap(self._write, self._next_batch()))

    def _look_at(self, key: ObjectKey) -> None:
        if self._shadow and key.kind == "Ingress":
            return
        verdict = self._verdicts.get(key)
        urgent = key.is_policy or (verdict and verdict.problems)
        (self._urgent if urgent else self._routine)[key] = None
        self.wake.set()

    def _next_batch(self) -> list[tuple[ObjectKey, Manifest, dict[str, Any] | None]]:
        batch: dict[ObjectKey, tuple[ObjectKey, Manifest, dict[str, Any] | None]] = {}
        for queue in (self._urgent, self._routine):
            for key in list(queue):
                if len(batch) == _BATCH:
                    self.wake.set()
                    break
                del queue[key]
                manifest = {} if key.kind in REFERENCED_KINDS else self._mirror.store.get(key)
                if manifest is not None:
                    status = self._status_to_write(key, manifest)
                    if status or self._news(key):
                        batch[key] = key, manifest, status
        return list(batch.values())

    def _status_to_write(self, key: ObjectKey, manifest: Manifest) -> dict[str, Any] | None:
        old = manifest.get("status") or {}
        verdict = self._verdicts.get(key)
        if key.kind == "Ingress":
            shown = old.get("loadBalancer", {}).get("ingress", [])
            # An Ingress that has left our class loses our addresses, but nobody else's.
            wanted = self._addresses if verdict else [a for a in shown if a not in self._addresses]
            return None if shown == wanted else {"loadBalancer": {"ingress": wanted or None}}
        if not key.is_policy or verdict is None:
            return None
        metadata = manifest["metadata"]
        if (verdict.uid, verdict.generation) != (metadata["uid"], metadata["generation"]):
            return None  # A verdict on the newer revision is on its way.
        may_be_theirs = self._neighbours and key not in self._once_ours
        if may_be_theirs and old.get("observedGeneration") == verdict.generation:
            return None
        status = policy_status(old, verdict, key not in self._unacknowledged, _now())
        return None if status == old else status

    def _news(self, key: ObjectKey) -> list[Problem]:
        verdict = self._verdicts.get(key)
        problems = verdict.problems[:_EVENTS_PER_OBJECT] if verdict else ()
        if self._neighbours:
            problems = tuple(itertools.filterfalse(_misses_target, problems))
        if announced := self._announced.get(key):
            announced.intersection_update(problems)
        return [problem for problem in problems if problem not in (announced or ())]

    async def _write(self, key: ObjectKey, old: Manifest, status: dict[str, Any] | None) -> None:
        try:
            if status:
                written = await self._api.patch(key, old, "/status", status=status)
                self._mirror.observe(key.kind, written)
            await self._announce(key)
        except ApiError as error:
            if error.status not in _OVERTAKEN:
                self._trouble.report(f"{key}: {error}")
            # To the back, so that an object that cannot be written holds up no other.
            self._routine[key] = None
            self.wake.set()

    async def _announce(self, key: ObjectKey) -> None:
        while news := self._news(key):
            event, fields = warning_event(key, self._verdicts[key], news[0], _now())
            try:
                await self._api.save(event, None, **fields)
                logger.warning("%s: %r", key, str(news[0]))
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
            if key in self._verdicts:
                self._announced.setdefault(key, set()).add(news[0])


def _misses_target(problem: Problem) -> bool:
    return problem.reason == "TargetNotFound"


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
