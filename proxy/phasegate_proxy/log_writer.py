"""Writes the workers' access log from one thread, so lines never mix and a stall stops no one."""

import logging
import os
import sys
import threading
from queue import SimpleQueue

from phasegate_proxy.metrics import Metric

logger = logging.getLogger(__name__)

MAX_QUEUED_BYTES = 16 * 2**20
DROPPED_LINES = Metric(
    "phasegate_access_log_dropped_lines", "counter", "Lines lost because the log was not read."
)


class LogWriter:
    def __init__(self, path: str) -> None:
        """`-` is standard output. Raises `OSError`."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        self._file = sys.stdout.fileno() if path == "-" else os.open(path, flags, 0o640)
        self._queue: SimpleQueue[bytes | None] = SimpleQueue()
        # Each count is changed by one thread only.
        self._queued = self._taken = self._refused = self._failed = 0
        self._thread = threading.Thread(target=self._write_all, daemon=True)
        self._thread.start()

    @property
    def dropped_lines(self) -> int:
        return self._refused + self._failed

    def write(self, lines: bytes) -> None:
        if self._queued - self._taken > MAX_QUEUED_BYTES:
            self._refused += lines.count(b"\n")
        else:
            self._queued += len(lines)
            self._queue.put(lines)

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(timeout=2)

    def _write_all(self) -> None:
        for lines in iter(self._queue.get, None):
            size = len(lines)
            try:
                while lines:
                    lines = lines[os.write(self._file, lines) :]
            except OSError as error:
                if not self._failed:
                    logger.error("cannot write the access log: %s", error)
                self._failed += lines.count(b"\n")
            self._taken += size
