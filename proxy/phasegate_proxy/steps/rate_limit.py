"""The `rateLimit` step."""

import asyncio
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

from phasegate_core.expressions import EvaluationError, compile_expression
from phasegate_core.spec.fields import seconds
from phasegate_core.spec.limits import RateLimit
from phasegate_proxy.limiter.meter import Meter
from phasegate_proxy.limiter.rules import Window
from phasegate_proxy.limiter.stores import ADMITTED, Verdict
from phasegate_proxy.request import Reply, Request
from phasegate_proxy.steps.context import Action, Outcome, StepContext
from phasegate_proxy.steps.limits import LimitStep, count_reader

_HEADERS = b"\r\nX-RateLimit-Limit: %d\r\nX-RateLimit-Remaining: %d\r\nX-RateLimit-Reset: %d"
_EARLIER_HEADERS = re.compile(_HEADERS.replace(b"%d", rb"(\d+)"))
_UNANSWERED = (0, 499)


def build(settings: RateLimit, context: StepContext) -> Action:
    return _RateLimit(settings, context).act


class _RateLimit(LimitStep):
    def __init__(self, settings: RateLimit, context: StepContext) -> None:
        super().__init__(settings, context)
        span = seconds(settings.per)
        limiter, scope, refundable = self.limiter, self.scope, settings.count_when is not None

        @lru_cache(maxsize=32)
        def meter_for(allowance: int) -> Meter:
            return limiter.meter(scope, Window(allowance, span), refundable=refundable)

        self._meter_for = meter_for
        self._allowance_of = count_reader(settings.requests, settings.default_requests)
        self._cost_of = count_reader(settings.cost, 1)
        self._never = Verdict(False, reset=math.ceil(span))
        self._nothing_allowed = Verdict(False, 0, math.ceil(span))
        self._adds_headers = settings.response_headers and not settings.dry_run
        self._counts = compile_expression(settings.count_when or "true", sees_response=True)

    def act(self, request: Request) -> Outcome:
        allowance, cost = self._allowance_of(request), self._cost_of(request)
        if not 0 < cost <= allowance:
            refused = self._never if allowance else self._nothing_allowed
            return self._conclude(request, allowance, refused if cost else ADMITTED)
        answer = self._meter_for(allowance).take(self.key_of(request), cost, request.store_waited)
        if isinstance(answer, Verdict):
            return self._conclude(request, allowance, answer)
        return self._wait(request, allowance, answer)

    async def _wait(
        self, request: Request, allowance: int, pending: asyncio.Future[Verdict]
    ) -> Reply | None:
        return self._conclude(request, allowance, await self.verdict(request, pending))

    def _conclude(self, request: Request, allowance: int, verdict: Verdict) -> Reply | None:
        if self._adds_headers and verdict.remaining >= 0:
            headers = _HEADERS % (allowance, verdict.remaining, verdict.reset)
            if earlier := request.added_response_headers:
                headers = _keep_tighter(earlier, headers, verdict)
            request.added_response_headers = headers
        if not verdict.admitted:
            return self.refuse(request, verdict)
        if verdict.refund:
            request.finishers += (partial(self._refund_unless_counted, verdict.refund),)
        return None

    def _refund_unless_counted(self, refund: Callable[[], None], request: Request) -> None:
        """In doubt the request counts: hanging up early must not make guesses free."""
        with suppress(EvaluationError):
            if request.status not in _UNANSWERED and self._counts(request) is False:
                refund()


def _keep_tighter(block: bytes, headers: bytes, verdict: Verdict) -> bytes:
    """Of several limits, a response describes the one that refused, or that has least left."""
    earlier = _EARLIER_HEADERS.search(block)
    if earlier is None:
        return block + headers
    if verdict.admitted and int(earlier[2]) <= verdict.remaining:
        return block
    return block[: earlier.start()] + headers + block[earlier.end() :]
