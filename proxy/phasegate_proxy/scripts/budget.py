"""Interrupts a script that holds the event loop, at no cost to the hooks that do not.

A timer signal looks at the stack. Time is charged while it keeps finding the same outermost
script frame and the loop has not turned, so tasks, streams and timers are covered like hooks.
Time in which the worker was kept off its CPU is not charged.
"""

import asyncio
import resource
import signal
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NoReturn, TypeVar

from phasegate_proxy.scripts.errors import Overrun

DEFAULT = 0.05
LONGEST = 3.0
"""For loading a script, and the most that one may ask for."""
MARK = "__phasegate_module__"
"""Among the globals of every script module."""

_TICK = 0.01
_loaders: set[CodeType] = set()

F = TypeVar("F", bound=Callable[..., Any])


def loads_scripts(function: F) -> F:
    """Script code that runs below `function` may block."""
    _loaders.add(function.__code__)
    return function


class Watchdog:
    def __init__(self) -> None:
        self._holder: FrameType | None = None
        self._charged = 0.0
        self._has_interrupted = False
        self._usage = resource.getrusage(resource.RUSAGE_SELF)

    def start(self) -> None:
        signal.signal(signal.SIGALRM, self._look)
        signal.setitimer(signal.ITIMER_REAL, _TICK, _TICK)

    def stop(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _look(self, _: int, innermost: FrameType | None) -> None:
        frames, is_loading, frame = [], False, innermost
        while frame:
            if MARK in frame.f_globals:
                frames.append(frame)
            is_loading = is_loading or frame.f_code in _loaders
            frame = frame.f_back
        if not frames:
            return
        before, self._usage = self._usage, resource.getrusage(resource.RUSAGE_SELF)
        if frames[-1] is not self._holder:
            self._holder, self._charged, self._has_interrupted = frames[-1], 0.0, False
            asyncio.get_running_loop().call_soon_threadsafe(self._forget)
            return
        budget = LONGEST if is_loading else _budget_of(frames[-1])
        # One long pause, such as a garbage collection, is not enough by itself.
        self._charged += min(_time_held(before, self._usage), budget / 2)
        # Libraries are not written to be interrupted, so they get time to return first.
        if self._charged >= (budget if frames[0] is innermost else 2 * budget):
            self._interrupt(frames, budget)

    def _interrupt(self, frames: list[FrameType], budget: float) -> NoReturn:
        cause = f"held the event loop for more than {budget * 1000:g} ms"

        def at_next_line(frame: FrameType, event: str, _: object) -> Any:
            if event == "line":
                raise Overrun(cause)
            return at_next_line

        if self._has_interrupted:  # it has a bare `except`, so raise in that handler too
            for frame in frames:
                frame.f_trace = at_next_line
            sys.settrace(_trace_nothing)
        self._has_interrupted = True
        raise Overrun(cause)

    def _forget(self) -> None:
        self._holder = None
        if sys.gettrace() is _trace_nothing:
            sys.settrace(None)


def _trace_nothing(*_: object) -> None:
    pass


def _budget_of(frame: FrameType) -> float:
    asked = frame.f_globals.get("LOOP_BUDGET")
    return min(asked, LONGEST) if isinstance(asked, int | float) and asked > 0 else DEFAULT


def _time_held(before: resource.struct_rusage, now: resource.struct_rusage) -> float:
    on_cpu = now.ru_utime + now.ru_stime - before.ru_utime - before.ru_stime
    was_preempted = now.ru_nivcsw != before.ru_nivcsw
    return on_cpu if was_preempted else max(on_cpu, _TICK)
