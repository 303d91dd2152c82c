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

Then = Callable[[Reply | None], None]

FAULT = refusal(500)


class StageRunner(Struct, eq=False):
    request: Request
    waiting: asyncio.Future[Reply | None] | None = None

    def run(self, stages: Iterator[Stage], then: Then) -> None:
        """Call `then` with the first step's answer, or with None once all have passed."""
        request = self.request
        for stage in stages:
            try:
                outcome = stage.action(request)
            except Exception as error:
                outcome = self._fault(stage, error)
            if outcome is None:
                continue
            if type(outcome) is Reply:
                then(self._verdict(stage, outcome))
            else:
                self.waiting = asyncio.ensure_future(outcome)  # type: ignore[arg-type]
                self.waiting.add_done_callback(partial(self._resume, stage, stages, then))
            return
        then(None)

    def stop(self) -> None:
        if self.waiting:
            self.waiting.cancel()
            self.waiting = None

    def _resume(
        self,
        stage: Stage,
        stages: Iterator[Stage],
        then: Then,
        future: asyncio.Future[Reply | None],
    ) -> None:
        if future is not self.waiting:
            return
        self.waiting = None
        try:
            reply = future.result()
        except (Exception, asyncio.CancelledError) as error:
            reply = self._fault(stage, error)
        if reply is None:
            self.run(stages, then)
        else:
            then(self._verdict(stage, reply))

    def _verdict(self, stage: Stage, reply: Reply) -> Reply:
        if stage.guard:
            self.request.refused_by = stage.name
        if stage.on_deny and reply is not FAULT and reply is not UNDECIDED:
            return stage.on_deny(self.request, reply)
        return reply

    def _fault(self, stage: Stage, error: BaseException) -> Reply:
        if isinstance(error, GaveUpError):
            self.request.failure = f"step {stage.name}: {error}"
            return UNDECIDED
        request_id = self.request.id.decode()
        logger.error("step %s failed on request %s", stage.name, request_id, exc_info=error)
        return FAULT
