"""The supervisor's side of logs, metrics and traces: it gathers what the workers send."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from itertools import chain, islice

from phasegate_core.release import release
from phasegate_core.snapshot import Snapshot, Update
from phasegate_proxy.processes.control import Counts, LogLines, Message, Samples, Spans
from phasegate_proxy.settings import ProxySettings
from phasegate_proxy.telemetry.census import Census
from phasegate_proxy.telemetry.log_writer import LogFile
from phasegate_proxy.telemetry.metrics import Metric, Sample, exposition, merged
from phasegate_proxy.telemetry.outlet import Outlet
from phasegate_proxy.telemetry.recorder import DROPPED_LINES, DROPPED_SPANS
from phasegate_proxy.telemetry.totals import Totals

_PIECES_PER_PART = 20
_WORK_SECONDS = 0.001
_SPAN_LINGER = 0.5
_BUILD = Metric("phasegate_build_info", "gauge", "The release that is running.", ("version",))
_STARTED = Metric("phasegate_start_time_seconds", "gauge", "When the proxy started.")
_VERSION = Metric("phasegate_configuration_version", "gauge", "The configuration being served.")
_CLOSED = Metric("phasegate_closed_locations", "gauge", "Locations that an error has closed.")
_EXPIRY = Metric(
    "phasegate_certificate_expiry_timestamp_seconds",
    "gauge",
    "When a certificate in use ends.",
    ("secret",),
)


class Collector:
    def __init__(self, settings: ProxySettings, snapshot: Snapshot) -> None:
        """Raises `OSError`."""
        self.started = time.time()
        self.census = Census(snapshot)
        self._snapshot = snapshot
        self._totals = Totals(snapshot)
        self._reported: dict[int, list[Sample]] = {}
        self._of_ended_workers: list[Sample] = []
        self._log = Outlet(LogFile(settings.access_log).write) if settings.access_log else None
        self._spans = None
        if settings.otlp_endpoint:
            from phasegate_proxy.tracing.exporter import Exporter  # 20 MiB that most can spare

            self._spans = Outlet(Exporter(settings.otlp_endpoint).export, _SPAN_LINGER)

    def close(self) -> None:
        for outlet in filter(None, (self._log, self._spans)):
            outlet.close()

    def note(self, change: Update) -> None:
        self._totals.note(change)
        self.census.note(change)

    def receive(self, worker: int, message: Message) -> None:
        if isinstance(message, LogLines) and self._log:
            self._log.offer(message.lines)
        elif isinstance(message, Spans) and self._spans:
            self._spans.offer(message.lines)
        elif isinstance(message, Counts):
            self._totals.add(message.tallies)
        elif isinstance(message, Samples):
            self._reported[worker] = message.samples

    def retire(self, worker: int) -> None:
        """Keep what an ended worker had counted: a sum that falls would look like a reset."""
        counted = [s for s in self._reported.pop(worker, ()) if s.metric.kind != "gauge"]
        self._of_ended_workers = list(merged(self._of_ended_workers + counted))

    async def exposition(self, more: list[Sample]) -> AsyncIterator[bytes]:
        """In parts, with rests: a burst would take the workers' CPU, or their pod's quota."""
        expiries = await self.census.expiries()
        pieces = chain(
            exposition([*more, *self._samples()]),
            [_EXPIRY.heading()],
            (_EXPIRY.lines([secret], moment) for secret, moment in expiries.items()),
            self._totals.exposition(),
        )
        rested = time.monotonic()
        while part := list(islice(pieces, _PIECES_PER_PART)):
            yield "".join(part).encode()
            if time.monotonic() - rested > _WORK_SECONDS:
                await asyncio.sleep(2 * _WORK_SECONDS)
                rested = time.monotonic()

    def _samples(self) -> Iterator[Sample]:
        yield Sample(_BUILD, (release(),), 1)
        yield Sample(_STARTED, (), self.started)
        yield Sample(_VERSION, (), self._snapshot.version)
        yield Sample(_CLOSED, (), self.census.closed_locations)
        yield Sample(DROPPED_LINES, (), self._log.dropped if self._log else 0)
        yield Sample(DROPPED_SPANS, (), self._spans.dropped if self._spans else 0)
        current = [sample for samples in self._reported.values() for sample in samples]
        alive = {(sample.metric, sample.labels) for sample in current}
        yield from current
        yield from (
            s for s in self._of_ended_workers if not s.labels or (s.metric, s.labels) in alive
        )
