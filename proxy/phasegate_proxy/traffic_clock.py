"""The CPU time that a worker has spent on traffic, by which it judges its queues.

On this clock neither a stalled machine nor a change of configuration looks like overload.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import thread_time

_left_out = 0.0
_stopped_at = inf


def now() -> float:
    return min(thread_time(), _stopped_at) - _left_out


@contextmanager
def stopped() -> Iterator[None]:
    global _left_out, _stopped_at
    _stopped_at = thread_time()
    try:
        yield
    finally:
        _left_out += thread_time() - _stopped_at
        _stopped_at = inf
