"""What a worker, or the test kit in its place, lends to scripts."""

import asyncio
import logging
import sys
import traceback
from collections import Counter
from collections.abc import Iterable
from typing import Any

from phasegate_core.redaction import scrubber
from phasegate_core.text import printable
from phasegate_proxy.outbound import Outbound
from phasegate_proxy.request import Request
from phasegate_proxy.scripts.backend import Fetch
from phasegate_proxy.scripts.budget import MARK
from phasegate_proxy.scripts.dictionaries import Dictionaries

logger = logging.getLogger("phasegate.script")

_LONGEST_LINE = 8192
_PLACES_SHOWN = 4


class Facilities:
    def __init__(
        self,
        dictionaries: Dictionaries,
        outbound: Outbound,
        fetch: Fetch,
        worker_index: int = 0,
        workers: int = 1,
    ) -> None:
        self.dictionaries, self.outbound, self.fetch = dictionaries, outbound, fetch
        self.worker_index, self.workers = worker_index, workers
        self.errors = Counter[tuple[str, str]]()

    def report(
        self,
        script: str,
        activity: str,
        error: BaseException,
        request: Request | None = None,
        secrets: Iterable[bytes] = (),
    ) -> None:
        """Log what script code raised. Raises it again if it only means that its caller ended."""
        if isinstance(error, GeneratorExit) or _is_cancellation(error):
            raise error
        self.errors[script, activity] += 1
        cause = describe(error)
        if request:
            # Errors quote values, as a KeyError does the API key that a table lacks.
            scrub = scrubber(request.received_headers, request.target, secrets)
            cause = scrub(cause.encode(errors="backslashreplace"))
            request.failure = request.failure or f"script {script} failed in {activity}"
        ScriptLogger(script, request).error("%s failed: %s", activity, cause)


class ScriptLogger(logging.LoggerAdapter[logging.Logger]):
    """Keeps each message to one line, whatever a client has put in it."""

    def __init__(self, script: str, request: Request | None = None, is_muted: bool = False) -> None:
        super().__init__(logger)
        self._opening = f"script {script}" + (f", request {request.id.decode()}" if request else "")
        self._is_muted = is_muted

    def log(self, level: int, msg: object, *args: Any, **options: Any) -> None:
        if self._is_muted or not self.isEnabledFor(level):
            return
        text = logging.LogRecord("", level, "", 0, msg, args, None).getMessage()
        if options.get("exc_info") and (error := sys.exception()):
            text += f": {describe(error)}"
        text = text[:_LONGEST_LINE]
        logger.log(level, "%s: %s", self._opening, printable(text))


def describe(error: BaseException) -> str:
    """The error, and the lines of script code that led to it, innermost first."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    # A timeout is raised outside the script, but its cause shows where that was waiting.
    origin = error.__cause__ if isinstance(error.__cause__, asyncio.CancelledError) else error
    places = [
        f"{frame.f_globals[MARK]}.py line {line}"
        for frame, line in traceback.walk_tb(origin.__traceback__)
        if MARK in frame.f_globals
    ]
    where = ", from ".join(places[::-1][:_PLACES_SHOWN])
    text = traceback.format_exception_only(error)[-1].strip()
    return f"{where}: {text.removeprefix('phasegate_proxy.scripts.errors.')}".removeprefix(": ")


def _is_cancellation(error: BaseException) -> bool:
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())
