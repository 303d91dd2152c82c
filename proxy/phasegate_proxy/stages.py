"""Runs a phase's steps. It makes no task or future unless one of them has to wait."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct

from phasegate_core.patterns import GaveUpError
from phasegate_proxy.conditions import UNDECIDED
from phasegate_proxy.policies import Stage
from phasegate_proxy.request import Reply, Request, refusal

logger = logging.getLogger(__name__)

FAULT = refusal(500)


class Wait(Struct, eq=False):
    """A phase that is waiting for one of its steps."""

    request: Request
    stage: Stage
    later_stages: Iterator[Stage]
    future: asyncio.Future[Reply | None] | None
    """None once it has been stopped."""

    def then(self, resume: "Callable[[Progress], None]") -> None:
        """Go on when the step is done, and tell `resume` how far the phase has come."""
        assert self.future
        self.future.add_done_callback(partial(self._go_on, resume))

    def stop(self) -> None:
        if self.future:
            self.future.cancel()
            self.future = None

    def _go_on(
        self, resume: "Callable[[Progress], None]", future: asyncio.Future[Reply | None]
    ) -> None:
        if self.future is None:
            return
        try:
            reply = future.result()
        except (Exception, asyncio.CancelledError) as error:
            reply = _fault(self.request, self.stage, error)
        if reply is None:
            resume(run_stages(self.request, self.later_stages))
        else:
            resume(_verdict(self.request, self.stage, reply))


Progress = Reply | Wait | None
"""A step has answered, or one is waiting, or all have passed."""


def run_stages(request: Request, stages: Iterator[Stage]) -> Progress:
    for stage in stages:
        try:
            outcome = stage.action(request)
        except Exception as error:
            outcome = _fault(request, stage, error)
        if outcome is not None:
            if type(outcome) is Reply:
                return _verdict(request, stage, outcome)
            return Wait(request, stage, stages, asyncio.ensure_future(outcome))  # type: ignore[arg-type]
    return None


def _verdict(request: Request, stage: Stage, reply: Reply) -> Reply:
    if stage.guard:
        request.refused_by = stage.name
    if stage.on_deny and reply is not FAULT and reply is not UNDECIDED:
        return stage.on_deny(request, reply)
    return reply


def _fault(request: Request, stage: Stage, error: BaseException) -> Reply:
    if isinstance(error, GaveUpError):
        request.failure = f"step {stage.name}: {error}"
        return UNDECIDED
    logger.error("step %s failed on request %s", stage.name, request.id_text, exc_info=error)
    return FAULT
