"""Writes logs from one thread, so lines never mix and a stalled reader costs only lines."""

import logging
import os
import select
import sys
from contextlib import suppress

from phasegate_proxy.telemetry.outlet import Outlet

logger = logging.getLogger(__name__)

_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND


class LogFile:
    def __init__(self, path: str) -> None:
        """`-` is standard output. Raises `OSError`."""
        self._path = path
        self._file = sys.stdout.fileno() if path == "-" else os.open(path, _APPEND, 0o640)
        self._is_rotatable = path != "-" and os.path.isfile(path)
        self._is_failing = False

    def write(self, lines: bytes) -> bool:
        try:
            if self._is_rotatable:
                self._follow_rotation()
            _write_all(self._file, lines)
        except OSError as error:
            if not self._is_failing:
                logger.error("cannot write the access log: %s", error)
            self._is_failing = True
        else:
            self._is_failing = False
        return not self._is_failing

    def _follow_rotation(self) -> None:
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self._path), os.fstat(self._file)):
                return
        moved, self._file = self._file, os.open(self._path, _APPEND, 0o640)
        os.close(moved)


def log_to_stderr() -> None:
    layout = "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(format=layout, level=logging.INFO, handlers=[_StandardError()])


class _StandardError(logging.Handler):
    """Whatever stalls the access log's reader usually stalls this one's too."""

    def __init__(self) -> None:
        super().__init__()
        self._outlet = Outlet(self._write)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._outlet.offer(f"{self.format(record)}\n".encode(errors="backslashreplace"))
        except Exception:
            self.handleError(record)

    def close(self) -> None:
        self._outlet.close()
        super().close()

    @staticmethod
    def _write(lines: bytes) -> bool:
        with suppress(OSError):
            _write_all(2, lines)
        return True


def _write_all(file: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(file, rest) :]
        except BlockingIOError:  # another process that shares it has made it non-blocking
            select.select([], [file], [])
