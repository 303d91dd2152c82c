"""A worker process: one event loop that serves traffic and takes its orders from the supervisor."""

import asyncio
import gc
import logging
import signal
import socket
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice

import uvloop

from phasegate_core.inspection import Inquiry
from phasegate_proxy import traffic_clock
from phasegate_proxy.configuration import Configuration
from phasegate_proxy.destinations import Destinations
from phasegate_proxy.gateway import Gateway
from phasegate_proxy.inspection.inspector import Inspector
from phasegate_proxy.limiter import Limiter, LimiterSettings
from phasegate_proxy.pooled_outbound import PooledOutbound
from phasegate_proxy.processes.control import (
    Channel,
    Configure,
    Counts,
    Done,
    Drain,
    Samples,
    Scrape,
    WindDown,
)
from phasegate_proxy.scripts.budget import Watchdog
from phasegate_proxy.scripts.host import Scripts
from phasegate_proxy.settings import ProxySettings
from phasegate_proxy.steps.context import Services
from phasegate_proxy.telemetry.log_formats import formatter
from phasegate_proxy.telemetry.log_writer import log_to_stderr
from phasegate_proxy.telemetry.metrics import Histogram, Metric, Sample
from phasegate_proxy.telemetry.recorder import Recorder
from phasegate_proxy.tracing.gateway import TracingGateway
from phasegate_proxy.upstream.backends import Backends
from phasegate_proxy.wire.clients import Clients
from phasegate_proxy.wire.listeners import Listeners

_TICK = 0.05
_TALLIES_PER_TURN = 100
_KEPT_BLOCK_BYTES = 4 * 2**20
_CONNECTIONS = Metric("phasegate_connections", "gauge", "Open client connections.")
_TURNED_AWAY = Metric(
    "phasegate_refused_connections_total", "counter", "Connections past the limit."
)
_SHED = Metric(
    "phasegate_shed_requests_total", "counter", "Requests refused by an overloaded worker."
)
_RELAYS = Metric("phasegate_upstream_requests_in_flight", "gauge", "Requests at backends.")
_UNMIRRORED = Metric(
    "phasegate_dropped_mirror_requests_total", "counter", "Copies that were not sent."
)
_LAG = Metric(
    "phasegate_event_loop_lag_seconds",
    "histogram",
    "How late a worker's event loop ran a timer.",
    buckets=(0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0),
)
_CPU = Metric("phasegate_worker_cpu_seconds_total", "counter", "CPU time of the workers.")


def main(
    settings: ProxySettings,
    limiter_settings: LimiterSettings,
    index: int,
    control: socket.socket,
    listeners: dict[str, socket.socket],
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal tells every process; one is enough
    log_to_stderr()
    # Requests leave no cycles behind, so frequent collections would only find live ones.
    gc.freeze()
    gc.set_threshold(20_000, 20, 50)
    # Once glibc has seen a block this large freed, it keeps up to twice as much for reuse. Else
    # each piece of a large body is paged in afresh, which doubles the cost of relaying it.
    bytes(_KEPT_BLOCK_BYTES)

    async def run() -> None:
        worker = Worker(settings, Limiter(limiter_settings, index), await Channel.open(control))
        await worker.run(listeners)

    uvloop.run(run())
    logging.shutdown()  # a forked process runs no exit handlers


class Worker:
    def __init__(self, settings: ProxySettings, limiter: Limiter, channel: Channel) -> None:
        self._settings = settings
        self._limiter = limiter
        self._channel = channel
        self._recorder = Recorder(
            channel,
            formatter(settings.access_log_format) if settings.access_log else None,
            traces=bool(settings.otlp_endpoint),
        )
        destinations = Destinations(settings.name_servers, restricts_tenants=settings.in_cluster)
        self._backends = Backends(destinations)
        self._outbound = PooledOutbound(destinations)
        self._scripts = Scripts(limiter, self._outbound, Watchdog())
        services = self._services = Services(
            limiter, time.time, self._outbound, scripts=self._scripts
        )
        self._configuration = Configuration(services, self._backends)
        tracing = partial(TracingGateway, percent=settings.trace_percent)
        self._gateway = (tracing if settings.otlp_endpoint else Gateway)(
            self._configuration, settings.trusted_proxies, self._recorder.record
        )
        self._scripts.attach(self._gateway)
        self._inspector = Inspector(channel, self._gateway, services, self._recorder, self._scripts)
        self._clients = Clients(self._gateway, settings.limits)
        self._listeners = Listeners(self._clients, settings.proxy_protocol)
        self._stopping = asyncio.Event()
        self._lag = Histogram(_LAG)

    async def run(self, sockets: dict[str, socket.socket]) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._stopping.set)
        await self._limiter.start()
        await self._limiter.wait_for_share()
        async with asyncio.TaskGroup() as group:
            chores = [
                group.create_task(chore)
                for chore in (
                    self._obey(sockets),
                    self._tick(),
                    self._listeners.catch_up(_TICK),
                    self._gateway.relays.sweep(_TICK),
                    self._clients.sweep(0.5),
                    self._backends.pools.sweep(1.0),
                )
            ]
            await self._stopping.wait()
            await self._drain()
            for chore in chores:
                chore.cancel()
        self._scripts.close()
        await self._limiter.close()
        await self._outbound.close()
        self._services.passwords.close()
        self._recorder.flush()
        await self._channel.close()

    async def _obey(self, sockets: dict[str, socket.socket]) -> None:
        async for message in self._channel.messages():
            if isinstance(message, Configure):
                with traffic_clock.stopped():
                    await self._scripts.apply(message.update)
                self._listeners.renew_handshakes()
                while sockets:  # not before there are routes
                    scheme, listener = sockets.popitem()
                    await self._listeners.listen(listener, scheme)
            elif isinstance(message, Scrape):
                self._recorder.flush()
                self._channel.send(Samples(list(self._samples())))
                tallies = self._configuration.tallies.take()
                while part := list(islice(tallies, _TALLIES_PER_TURN)):
                    self._channel.send(Counts(part))
                    await asyncio.sleep(0)
            elif isinstance(message, Inquiry):
                self._inspector.take(message)
            elif isinstance(message, WindDown):
                self._clients.keeps_alive = False
            elif isinstance(message, Drain):
                self._stopping.set()
            self._channel.send(Done())
        self._stopping.set()

    async def _tick(self) -> None:
        while True:
            due = time.monotonic() + _TICK
            await asyncio.sleep(_TICK)
            self._lag.observe(max(time.monotonic() - due, 0))
            longest_wait = self._backends.openings.longest_wait()
            self._clients.overload.observe(time.monotonic(), traffic_clock.now(), longest_wait)
            self._recorder.flush()

    async def _drain(self) -> None:
        self._listeners.close()
        self._clients.drain()
        deadline = time.monotonic() + self._settings.drain_timeout
        while self._clients and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_TICK)
        for client in list(self._clients):
            client.drop()
        await asyncio.sleep(_TICK)  # their requests still reach the log

    def _samples(self) -> Iterator[Sample]:
        yield self._lag.sample()
        yield Sample(_CPU, (), time.process_time())
        yield Sample(_CONNECTIONS, (), len(self._clients))
        yield Sample(_TURNED_AWAY, (), self._clients.turned_away)
        yield Sample(_SHED, (), self._clients.overload.shed)
        yield Sample(_RELAYS, (), len(self._gateway.relays))
        yield Sample(_UNMIRRORED, (), self._gateway.mirrors.dropped)
        yield from self._recorder.samples()
        yield from list(self._limiter.samples())
        yield from list(self._scripts.samples())
