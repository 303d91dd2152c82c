"""A bounded queue before a thread that may block, so that a stalled reader stops no one."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

MAX_QUEUED_BYTES = 16 * 2**20
_MAX_DELIVERY_BYTES = 256 * 2**10


class Outlet:
    def __init__(self, deliver: Callable[[bytes], bool], linger: float = 0.0) -> None:
        """`deliver` gets the lines that came within `linger` seconds, and says if they left."""
        self._deliver, self._linger = deliver, linger
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._is_closing = False
        # Each count is changed by one thread only.
        self._offered_bytes = self._taken_bytes = self._refused = self._failed = 0
        self._thread = threading.Thread(target=self._deliver_all, daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        """In lines."""
        return self._refused + self._failed

    def offer(self, lines: bytes) -> None:
        if self._offered_bytes - self._taken_bytes > MAX_QUEUED_BYTES:
            self._refused += lines.count(b"\n")
        else:
            self._offered_bytes += len(lines)
            self._queue.put(lines)

    def close(self) -> None:
        self._is_closing = True
        self._queue.put(b"")
        self._thread.join(timeout=2)

    def _deliver_all(self) -> None:
        while not (self._is_closing and self._queue.empty()):
            pieces = [self._queue.get()]
            size = len(pieces[0])
            if self._linger and self._queue.empty() and not self._is_closing:
                time.sleep(self._linger)
            while size < _MAX_DELIVERY_BYTES and not self._queue.empty():
                pieces.append(self._queue.get())
                size += len(pieces[-1])
            if size and not self._deliver(lines := b"".join(pieces)):
                self._failed += lines.count(b"\n")
            self._taken_bytes += size
