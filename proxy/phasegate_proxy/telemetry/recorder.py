"""Counts, logs and traces finished requests in batches, which costs far less than one by one."""

import logging
from collections.abc import Callable, Iterator, Sequence

from phasegate_proxy.processes.control import Channel, LogLines, Spans
from phasegate_proxy.request import Request
from phasegate_proxy.telemetry import traffic
from phasegate_proxy.telemetry.access_log import Formatter, json_lines
from phasegate_proxy.telemetry.metrics import Metric, Sample
from phasegate_proxy.tracing.spans import encode_spans

logger = logging.getLogger(__name__)

DROPPED_LINES = Metric(
    "phasegate_access_log_dropped_lines_total",
    "counter",
    "Lines lost because the log was not read.",
)
DROPPED_SPANS = Metric(
    "phasegate_dropped_spans_total", "counter", "Spans that could not be exported."
)

_BATCH = 64
_MESSAGE_BYTES = 128 * 2**10
"""Each message wakes the supervisor and then its thread, so they are few and large."""
_MAX_UNSENT_BYTES = 8 * 2**20


class Recorder:
    def __init__(
        self, channel: Channel, formatter: Formatter | None = json_lines, *, traces: bool = False
    ) -> None:
        self.readers: list[Callable[[Sequence[Request]], None]] = [traffic.count]
        """Each is given every batch."""
        if traces:  # before the log, whose lines name the trace
            self.readers.append(self._trace)
        if formatter:
            self.readers.append(self._log)
        self._channel, self._formatter = channel, formatter or json_lines
        self._batch: list[Request] = []
        self._lines: list[bytes] = []
        self._dropped_lines = self._dropped_spans = 0

    def record(self, request: Request) -> None:
        self._batch.append(request)
        if len(self._batch) >= _BATCH:
            self._read_batch()

    def flush(self) -> None:
        self._read_batch()
        self._send_lines()

    def _read_batch(self) -> None:
        if batch := self._batch:
            self._batch = []
            for read in self.readers:
                try:
                    read(batch)
                except Exception:  # or it would fall on the request that filled the batch
                    logger.exception("cannot record %d requests", len(batch))

    def samples(self) -> Iterator[Sample]:
        yield Sample(DROPPED_LINES, (), self._dropped_lines)
        yield Sample(DROPPED_SPANS, (), self._dropped_spans)

    def _log(self, batch: Sequence[Request]) -> None:
        try:
            self._lines.append(self._formatter(batch))
        except (TypeError, ValueError, OverflowError, RecursionError):
            # A script's field has no JSON form. It costs that request's line and no other.
            if len(batch) == 1:
                self._dropped_lines += 1
                return
            for request in batch:
                self._log([request])
        if sum(map(len, self._lines)) >= _MESSAGE_BYTES:
            self._send_lines()

    def _send_lines(self) -> None:
        lines, self._lines = b"".join(self._lines), []
        if self._channel.unsent_bytes > _MAX_UNSENT_BYTES:
            self._dropped_lines += lines.count(b"\n")
        elif lines:
            self._channel.send(LogLines(lines))

    def _trace(self, batch: Sequence[Request]) -> None:
        sampled = []
        for request in batch:
            if (trace := request.trace) and trace.is_sampled:
                request.log_fields = {**(request.log_fields or {}), "traceId": trace.trace_id}
                sampled.append(request)
        if self._channel.unsent_bytes > _MAX_UNSENT_BYTES:
            self._dropped_spans += len(sampled)
        elif sampled:
            self._channel.send(Spans(encode_spans(sampled)))
