"""The supervisor's part: it puts a question to its workers, and makes one answer of theirs."""

import asyncio
import itertools
import os
import socket
import time
from collections.abc import Callable
from typing import Protocol

from phasegate_core import inspection
from phasegate_core.explanation import Explain, Problem
from phasegate_core.inspection import (
    Activity,
    Answer,
    Failure,
    Finding,
    Inquiry,
    ProxyStatus,
    Question,
    Report,
    Survey,
)
from phasegate_core.release import release
from phasegate_core.snapshot import Snapshot
from phasegate_proxy.inspection import MOST_LISTED
from phasegate_proxy.processes.worker_process import WorkerProcess
from phasegate_proxy.telemetry.collector import Collector

_EXPIRY_NOTICE = 14 * 86400


class Proxy(Protocol):
    @property
    def is_ready(self) -> bool: ...
    @property
    def configured_workers(self) -> list[WorkerProcess]: ...


class Desk:
    def __init__(self, proxy: Proxy, snapshot: Snapshot, collector: Collector, port: int) -> None:
        in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
        self.name = socket.gethostname() + ("" if in_pod else f":{port}")
        self.problems: Callable[[], list[Problem]] = list
        self._proxy, self._snapshot, self._collector = proxy, snapshot, collector
        self._numbers = itertools.count()
        self._pending: dict[int, asyncio.Future[Answer]] = {}

    def receive(self, finding: Finding) -> None:
        if (answer := self._pending.get(finding.number)) and not answer.done():
            answer.set_result(finding.answer)

    async def report(self, question: Question) -> Report:
        answers = {self.name: await self._answer(question)}
        problems = [] if isinstance(question, inspection.Watch) else self.problems()
        return Report(version=self._snapshot.version, proxies=answers, problems=problems)

    async def reply(self, inquiry: Inquiry) -> Finding:
        return Finding(inquiry.number, await self._answer(inquiry.question), self.name)

    async def _answer(self, question: Question) -> Answer:
        workers = self._proxy.configured_workers
        if isinstance(question, Explain):
            if not workers:
                return Failure(message="it has no configuration yet")
            return await self._ask(workers[0], question)
        answers = await asyncio.gather(*(self._ask(worker, question) for worker in workers))
        if isinstance(question, Survey):
            return await self._status([each for each in answers if isinstance(each, ProxyStatus)])
        parts = [each for each in answers if isinstance(each, Activity)]
        failure = next((each for each in answers if isinstance(each, Failure)), None)
        return failure or Activity.sum(parts, MOST_LISTED)

    async def _ask(self, worker: WorkerProcess, question: Question) -> Answer:
        number = next(self._numbers)
        answer = self._pending[number] = asyncio.Future[Answer]()
        worker.call(Inquiry(number, question))
        try:
            async with asyncio.timeout(inspection.duration(question) + inspection.PATIENCE):
                return await answer
        except TimeoutError:
            return Failure(message="a worker did not answer")
        finally:
            del self._pending[number]

    async def _status(self, of_workers: list[ProxyStatus]) -> ProxyStatus:
        shards: dict[str, str | None] = {}
        for status in of_workers:
            shards |= {node: shards.get(node) or problem for node, problem in status.shards.items()}
        census, now = self._collector.census, time.time()
        soonest = sorted((await census.expiries()).items(), key=lambda entry: entry[1])
        return ProxyStatus(
            release=release(),
            version=self._snapshot.version,
            ready=self._proxy.is_ready and len(of_workers) == len(self._proxy.configured_workers),
            workers=len(of_workers),
            uptime_seconds=int(now - self._collector.started),
            hosts=sum(map(bool, self._snapshot.hosts)),
            closed_locations=census.closed_locations,
            shards=shards,
            script_failures=inspection.worst_failures(of_workers),
            expiring_certificates={
                secret: end for secret, end in soonest[:MOST_LISTED] if end < now + _EXPIRY_NOTICE
            },
        )
