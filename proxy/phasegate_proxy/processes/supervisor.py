"""The proxy's first process: it keeps workers running and configured, and carries no traffic."""

import asyncio
import logging
import resource
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from time import monotonic

from phasegate_core.explanation import Problem
from phasegate_core.inspection import Finding
from phasegate_core.snapshot import Snapshot, Update
from phasegate_proxy import limiter
from phasegate_proxy.addresses import spelled
from phasegate_proxy.inspection.desk import Desk
from phasegate_proxy.inspection.token import Token, issued_token, own_token
from phasegate_proxy.processes import sockets
from phasegate_proxy.processes.admin import serve_admin
from phasegate_proxy.processes.control import Configure, Drain, Message, Scrape, WindDown
from phasegate_proxy.processes.feed import Apply, Feed
from phasegate_proxy.processes.worker_process import WorkerProcess
from phasegate_proxy.settings import ProxySettings
from phasegate_proxy.telemetry.collector import Collector
from phasegate_proxy.telemetry.metrics import Metric, Sample

logger = logging.getLogger(__name__)

Source = Callable[[Apply], Awaitable[None]]
"""Calls `apply` with each update, for ever. The first one is full."""

_RESTART_PAUSE = 1.0
_SCRAPE_TIMEOUT = 2.0
_WORKERS = Metric("phasegate_workers", "gauge", "Workers that have the whole configuration.")
_RESTARTS = Metric(
    "phasegate_worker_restarts_total", "counter", "Workers that ended and were replaced."
)


async def serve_alone(
    settings: ProxySettings, source: Source, problems: Callable[[], list[Problem]] = list
) -> None:
    """Serve until SIGTERM or SIGINT. Raises `OSError` or `ValueError` if it cannot start."""
    async with _started(settings, own_token) as supervisor:
        supervisor.desk.problems = problems
        await supervisor.run(source)


async def serve_for_operator(settings: ProxySettings, feed: Feed) -> None:
    """The same, with the operator's configuration, admin token and questions."""
    token = issued_token(feed.credentials)
    async with _started(settings, lambda port: nullcontext(token)) as supervisor:
        feed.reply = supervisor.desk.reply
        await supervisor.run(feed)


@asynccontextmanager
async def _started(
    settings: ProxySettings, token_for_port: Callable[[int], AbstractContextManager[Token]]
) -> AsyncIterator["Supervisor"]:
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    async with AsyncExitStack() as stack:
        limiter_settings = stack.enter_context(
            limiter.prepare(settings.redis, settings.workers, settings.http or settings.https)
        )
        supervisor = Supervisor(settings, limiter_settings)
        stack.callback(supervisor.collector.close)
        if settings.admin:
            listener = sockets.bind(settings.admin)
            token = stack.enter_context(token_for_port(listener.getsockname()[1]))
            await stack.enter_async_context(serve_admin(listener, supervisor, token))
            logger.info("health and metrics on http://%s", spelled(listener.getsockname()))
        yield supervisor


class Supervisor:
    def __init__(self, settings: ProxySettings, limiter_settings: limiter.LimiterSettings) -> None:
        self._settings = settings
        self._limiter_settings = limiter_settings
        self._drain_delay = settings.drain_delay
        self._sockets = {
            scheme: sockets.bind_each(address, settings.workers)
            for scheme, address in (("http", settings.http), ("https", settings.https))
            if address
        }
        self._snapshot = Snapshot()
        self.collector = Collector(settings, self._snapshot)
        port = next(iter(self._sockets.values()))[0].getsockname()[1]
        self.desk = Desk(self, self._snapshot, self.collector, port)
        self._workers: dict[int, WorkerProcess] = {}
        self._has_configuration = self._is_draining = False
        self._all_configured = asyncio.Event()
        self._stop_requested = asyncio.Event()
        self._restarts = 0

    @property
    def is_ready(self) -> bool:
        return (
            len(self.configured_workers) == self._settings.workers
            and not self._stop_requested.is_set()
        )

    @property
    def configured_workers(self) -> list[WorkerProcess]:
        return [worker for worker in self._workers.values() if worker.is_configured]

    async def run(self, source: Source) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, number)
        keepers = asyncio.gather(*map(self._keep_worker, range(self._settings.workers)))
        following = asyncio.ensure_future(source(self._apply))
        waiting = asyncio.create_task(self._stop_after_delay())
        try:
            await next(asyncio.as_completed(list[Awaitable[object]]([keepers, following, waiting])))
        finally:
            waiting.cancel()
            self._drain()
            try:
                await keepers  # updates still arrive meanwhile: retries need current endpoints
            finally:
                following.cancel()
                await asyncio.wait([following])

    async def scrape(self) -> AsyncIterator[bytes]:
        """A worker that is slow to answer is counted as it last reported."""
        if calls := [worker.call(Scrape()) for worker in self._workers.values()]:
            await asyncio.wait(calls, timeout=_SCRAPE_TIMEOUT)
        own = [
            Sample(_WORKERS, (), len(self.configured_workers)),
            Sample(_RESTARTS, (), self._restarts),
        ]
        async for part in self.collector.exposition(own):
            yield part

    async def _apply(self, update: Update) -> None:
        change = self._snapshot.apply(update)
        self.collector.note(change)
        is_first, self._has_configuration = not self._has_configuration, True
        await asyncio.gather(
            *(self._configure(worker, change) for worker in self._workers.values())
        )
        if is_first:
            await self._all_configured.wait()
            addresses = (
                f"{scheme}://{spelled(each[0].getsockname())}"
                for scheme, each in self._sockets.items()
            )
            logger.info("serving on %s", " and ".join(addresses))

    def _configure(self, worker: WorkerProcess, update: Update) -> Awaitable[object]:
        def note(_: object) -> None:
            worker.is_configured = not worker.has_ended
            if len(self.configured_workers) == self._settings.workers:
                self._all_configured.set()

        answer = worker.call(Configure(update))
        answer.add_done_callback(note)
        return answer

    def _receive(self, index: int, message: Message) -> None:
        if isinstance(message, Finding):
            self.desk.receive(message)
        else:
            self.collector.receive(index, message)

    async def _keep_worker(self, index: int) -> None:
        while not self._is_draining:
            started = monotonic()
            listeners = {scheme: each[index] for scheme, each in self._sockets.items()}
            worker = await WorkerProcess.start(
                self._settings, self._limiter_settings, index, listeners
            )
            self._workers[index] = worker
            if self._is_draining:
                worker.call(Drain())
            elif self._has_configuration:
                if self._stop_requested.is_set():
                    worker.call(WindDown())
                self._configure(worker, self._snapshot.whole())
            code = await worker.attend(partial(self._receive, index))
            self.collector.retire(index)
            if not self._is_draining:
                self._restarts += 1
                logger.error("worker %d ended with code %s; starting another", index, code)
                await asyncio.sleep(started + _RESTART_PAUSE - monotonic())

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGINT:  # from a person, who has no load balancer to wait for
            self._drain_delay = 0.0
        if self._stop_requested.is_set() and number == signal.SIGINT:  # and has had enough
            self._drain()
            for worker in self._workers.values():
                worker.process.kill()
        self._stop_requested.set()

    async def _stop_after_delay(self) -> None:
        """Load balancers go on sending new connections for a while after readiness fails."""
        await self._stop_requested.wait()
        logger.info("draining")
        for worker in self._workers.values():
            worker.call(WindDown())
        await asyncio.sleep(self._drain_delay if self._all_configured.is_set() else 0)

    def _drain(self) -> None:
        self._is_draining = True
        for index, worker in self._workers.items():
            worker.call(Drain())
            for each in self._sockets.values():
                each[index].close()
