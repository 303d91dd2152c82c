"""A bounded queue before a thread that may block, so that a stalled reader stops no one."""

import threading
from collections import deque
from collections.abc import Callable

MAX_QUEUED_BYTES = 16 * 2**20
_MAX_DELIVERY_BYTES = 256 * 2**10


class Outlet:
    def __init__(self, deliver: Callable[[bytes], bool], linger: float = 0.0) -> None:
        """`deliver` gets the lines that came within `linger` seconds, and says if they left."""
        self._deliver, self._linger = deliver, linger
        self._queue: deque[bytes] = deque()
        self._has_work, self._is_closing = threading.Event(), threading.Event()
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
            self._queue.append(lines)
            self._has_work.set()

    def close(self) -> None:
        self._is_closing.set()
        self._has_work.set()
        self._thread.join(timeout=2)

    def _deliver_all(self) -> None:
        while self._queue or not self._is_closing.is_set():
            self._has_work.wait()
            self._is_closing.wait(self._linger)
            self._has_work.clear()
            while self._queue:
                pieces, size = [], 0
                while self._queue and size < _MAX_DELIVERY_BYTES:
                    pieces.append(self._queue.popleft())
                    size += len(pieces[-1])
                if not self._deliver(lines := b"".join(pieces)):
                    self._failed += lines.count(b"\n")
                self._taken_bytes += size
