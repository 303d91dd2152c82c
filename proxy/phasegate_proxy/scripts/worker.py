"""What `init` is given: the worker, for as long as this revision of the script is in force."""

import asyncio
import logging
from collections.abc import Callable
from inspect import isawaitable, signature
from math import isfinite

from phasegate_proxy.scripts.calls import Http
from phasegate_proxy.scripts.dictionaries import ClusterDict, SharedDict
from phasegate_proxy.scripts.facilities import Facilities, ScriptLogger

MAX_TIMERS = 1024
_GRACE = 30.0

Job = Callable[..., object]


class Worker:
    def __init__(self, script: str, namespace: str, facilities: Facilities) -> None:
        self.index = facilities.worker_index
        """From 0. Each pod has a worker 0, for what one worker should do for the others."""
        self.count = facilities.workers
        self.logger: logging.LoggerAdapter[logging.Logger] = ScriptLogger(script)
        self.http = Http(facilities.outbound, tenant=False)
        self._script, self._namespace, self._facilities = script, namespace, facilities
        self._timers: set[asyncio.Task[None]] = set()
        self._is_retired = False

    def shared(self, name: str, namespace: str | None = None) -> SharedDict:
        """As `ctx.shared` is in `namespace`, by default the controller's own."""
        return self._facilities.dictionaries.in_pod(namespace or self._namespace, name)

    def cluster(self, name: str, namespace: str | None = None) -> ClusterDict:
        return ClusterDict(self._facilities.dictionaries, namespace or self._namespace, name)

    def every(self, seconds: float, job: Job, *arguments: object) -> None:
        """Call `job`, plain or async, with this pause before each call, until the script changes.

        A job that takes one argument and is given none gets the worker.
        """
        if not (_is_finite(seconds) and seconds > 0):
            raise ValueError(f"a timer's pause must be more than zero seconds, not {seconds!r}")
        self._start(seconds, self._bound(job, arguments), repeats=True)

    def after(self, seconds: float, job: Job, *arguments: object) -> None:
        """Call `job` once. A hook can use this for work that its request should not wait for."""
        if not _is_finite(seconds):
            raise ValueError(f"a timer's pause must be a number of seconds, not {seconds!r}")
        self._start(seconds, self._bound(job, arguments), repeats=False)

    def _bound(self, job: Job, arguments: tuple[object, ...]) -> Callable[[], object]:
        try:
            signature(job).bind(*arguments)
        except TypeError:
            arguments = arguments or (self,)
            signature(job).bind(*arguments)
        except ValueError:
            pass  # a built-in that does not say
        return lambda: job(*arguments)

    def _start(self, seconds: float, job: Callable[[], object], *, repeats: bool) -> None:
        if len(self._timers) >= MAX_TIMERS:
            raise OverflowError(f"a script may have at most {MAX_TIMERS} timers")
        timer = asyncio.create_task(self._run(seconds, job, repeats))
        self._timers.add(timer)
        timer.add_done_callback(self._timers.discard)

    async def _run(self, seconds: float, job: Callable[[], object], repeats: bool) -> None:
        while True:
            await asyncio.sleep(seconds)
            if repeats and self._is_retired:
                return
            try:
                if isawaitable(result := job()):
                    await result
            except BaseException as error:
                self._facilities.report(self._script, "timer", error)
            if not repeats:
                return

    def _retire(self) -> None:
        """Like requests in flight, jobs that are running or were promised once still finish."""
        self._is_retired = True
        asyncio.get_running_loop().call_later(_GRACE, self._cancel)

    def _cancel(self) -> None:
        self._is_retired = True
        for timer in self._timers:
            timer.cancel()


def _is_finite(seconds: object) -> bool:
    return isinstance(seconds, int | float) and isfinite(seconds)
