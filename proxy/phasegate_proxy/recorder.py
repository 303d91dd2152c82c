"""Counts and logs finished requests in batches, which costs far less than one at a time."""

from phasegate_proxy import access_log, traffic
from phasegate_proxy.control import Channel, LogLines
from phasegate_proxy.request import Request

_BATCH = 64
_MAX_UNSENT_BYTES = 8 * 2**20


class Recorder:
    def __init__(self, log_channel: Channel | None) -> None:
        self.dropped_lines = 0
        self._log_channel = log_channel
        self._batch: list[Request] = []

    def record(self, request: Request) -> None:
        self._batch.append(request)
        if len(self._batch) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        traffic.count(batch)
        if batch and (channel := self._log_channel):
            if channel.unsent_bytes > _MAX_UNSENT_BYTES:
                self.dropped_lines += len(batch)
            else:
                channel.send(LogLines(access_log.format_lines(batch)))
