"""The `throttle` step."""

import asyncio
import math

from phasegate_core.spec.fields import seconds
from phasegate_core.spec.limits import Throttle
from phasegate_proxy.limiter.rules import Pace
from phasegate_proxy.limiter.stores import Verdict
from phasegate_proxy.request import Reply, Request
from phasegate_proxy.steps.context import Action, Outcome, StepContext
from phasegate_proxy.steps.limits import LimitStep, count_reader

_SHORTEST_DELAY = 0.001  # the event loop's resolution


def build(settings: Throttle, context: StepContext) -> Action:
    return _Throttle(settings, context).act


class _Throttle(LimitStep):
    def __init__(self, settings: Throttle, context: StepContext) -> None:
        super().__init__(settings, context)
        period = seconds(settings.per)
        queues = settings.delay and not settings.dry_run
        pace = Pace(settings.burst + 1, settings.rate / period, queues)
        self._meter = self.limiter.meter(self.scope, pace)
        self._cost_of = count_reader(settings.cost, 1)
        self._never = Verdict(False, reset=math.ceil(period))

    def act(self, request: Request) -> Outcome:
        cost = self._cost_of(request)
        if not 0 < cost <= self._meter.rule.capacity:
            return self.refuse(request, self._never) if cost else None
        answer = self._meter.take(self.key_of(request), cost, request.store_waited)
        if not isinstance(answer, Verdict) or answer.delay >= _SHORTEST_DELAY:
            return self._wait(request, answer)
        return None if answer.admitted else self.refuse(request, answer)

    async def _wait(
        self, request: Request, answer: Verdict | asyncio.Future[Verdict]
    ) -> Reply | None:
        verdict = answer if isinstance(answer, Verdict) else await self.verdict(request, answer)
        if verdict.delay >= _SHORTEST_DELAY:
            await asyncio.sleep(verdict.delay)
        return None if verdict.admitted else self.refuse(request, verdict)
