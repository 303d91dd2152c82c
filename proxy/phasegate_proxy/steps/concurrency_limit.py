"""The `concurrencyLimit` step."""

import asyncio

from phasegate_core.spec.limits import ConcurrencyLimit
from phasegate_proxy.limiter.stores import Verdict
from phasegate_proxy.request import Reply, Request
from phasegate_proxy.steps.context import Action, Outcome, StepContext
from phasegate_proxy.steps.limits import LimitStep


def build(settings: ConcurrencyLimit, context: StepContext) -> Action:
    step = LimitStep(settings, context)

    def conclude(request: Request, verdict: Verdict) -> Reply | None:
        return None if verdict.admitted else step.refuse(request, verdict)

    async def wait(request: Request, pending: asyncio.Future[Verdict]) -> Reply | None:
        return conclude(request, await step.verdict(request, pending))

    def act(request: Request) -> Outcome:
        key = step.key_of(request)
        ticket = step.limiter.slots.take(step.scope, key, settings.max, request.store_waited)
        # Before any wait, so that the slot is freed however early the client leaves.
        request.finishers += (lambda _: ticket.release(),)
        answer = ticket.answer
        return conclude(request, answer) if isinstance(answer, Verdict) else wait(request, answer)

    return act
