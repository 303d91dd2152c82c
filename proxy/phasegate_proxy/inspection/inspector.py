"""A worker's part. It answers out of turn, so that no update waits behind a question."""

import asyncio
import heapq
import logging
from collections.abc import Sequence

from phasegate_core.explanation import Explain
from phasegate_core.inspection import (
    Activity,
    Answer,
    Failure,
    Finding,
    Inquiry,
    LimitedKey,
    Load,
    ProxyStatus,
    Question,
    Survey,
    latency_class,
)
from phasegate_proxy.explain import Live, explain
from phasegate_proxy.gateway import Gateway
from phasegate_proxy.inspection import MOST_LISTED
from phasegate_proxy.processes.control import Channel
from phasegate_proxy.request import TUNNEL, Request
from phasegate_proxy.router import Route
from phasegate_proxy.scripts.host import Scripts
from phasegate_proxy.steps.context import Services
from phasegate_proxy.telemetry.recorder import Recorder

logger = logging.getLogger(__name__)

_MOST_AT_ONCE = 16


class Inspector:
    def __init__(
        self,
        channel: Channel,
        gateway: Gateway,
        services: Services,
        recorder: Recorder,
        scripts: Scripts,
    ) -> None:
        self._channel, self._gateway = channel, gateway
        self._services, self._recorder, self._scripts = services, recorder, scripts
        self._limiter = services.limiter
        self._tasks: set[asyncio.Task[None]] = set()

    def take(self, inquiry: Inquiry) -> None:
        if len(self._tasks) >= _MOST_AT_ONCE:
            busy = Failure(message=f"it is already answering {_MOST_AT_ONCE} questions")
            self._channel.send(Finding(inquiry.number, busy))
            return
        task = asyncio.create_task(self._reply(inquiry))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _reply(self, inquiry: Inquiry) -> None:
        try:
            answer = await self._answer(inquiry.question)
        except Exception:
            logger.exception("cannot answer a question")
            answer = Failure(message="it raised an error; see its log")
        self._channel.send(Finding(inquiry.number, answer))

    async def _answer(self, question: Question) -> Answer:
        if isinstance(question, Explain):
            live = Live(self._gateway, self._services)
            return await explain(question, self._gateway.configuration.snapshot, live)
        if isinstance(question, Survey):
            return ProxyStatus(
                shards=self._limiter.shards(), script_failures=self._scripts.failures()
            )
        return await self._watch(question.seconds)

    async def _watch(self, seconds: float) -> Activity:
        loads = _Loads()
        self._recorder.flush()
        self._recorder.readers.append(loads.count)
        try:
            await asyncio.sleep(seconds)
            self._recorder.flush()
        finally:
            self._recorder.readers.remove(loads.count)
        return Activity(
            total=loads.total,
            locations=heapq.nlargest(
                MOST_LISTED, loads.by_route.values(), key=lambda load: load.requests
            ),
            limited_keys=[
                LimitedKey(step=step, key=key, refusals=count)
                for step, key, count in self._limiter.most_refused(MOST_LISTED)
            ],
        )


class _Loads:
    def __init__(self) -> None:
        self.total = Load("", "", "")
        self.by_route: dict[Route, Load] = {}

    def count(self, requests: Sequence[Request]) -> None:
        for request in requests:
            route, status = request.route, request.status
            assert route
            if route not in self.by_route:
                location = route.location
                self.by_route[route] = Load(route.tally.host, location.path, location.source)
            rank = latency_class(request.ended - request.started)
            for load in (self.total, self.by_route[route]):
                load.requests += 1
                if request.refused_by:
                    load.refused += 1
                elif status >= 500:
                    load.server_errors += 1
                elif status >= 400:
                    load.client_errors += 1
                if status != TUNNEL:
                    load.latencies[rank] = load.latencies.get(rank, 0) + 1
