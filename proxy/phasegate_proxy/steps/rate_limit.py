"""The `rateLimit` step."""

import math
from functools import lru_cache

from phasegate_core.spec.fields import seconds
from phasegate_core.spec.limits import RateLimit
from phasegate_proxy.limiter.meter import Terms
from phasegate_proxy.limiter.rules import Window
from phasegate_proxy.limiter.verdicts import refused
from phasegate_proxy.steps.context import Action, StepContext
from phasegate_proxy.steps.limits import LimitStep, count_reader


def build(settings: RateLimit, context: StepContext) -> Action:
    step = LimitStep(settings, context, settings.count_when)
    span = seconds(settings.per)
    refundable = settings.count_when is not None
    shows_quota = settings.response_headers and not settings.dry_run

    @lru_cache(maxsize=256)
    def charger(allowance: int, cost: int) -> Action:
        terms = Terms(step.scope, Window(allowance, span), refundable, shows_quota)
        meter = step.limiter.meter(terms)
        # How much remains is known without asking only if nothing is allowed.
        never = refused(math.ceil(span)) if allowance else meter.refusal(0, span)
        return step.charger(meter, cost, never)

    if isinstance(settings.requests, int) and isinstance(settings.cost, int):
        return charger(settings.requests, settings.cost)
    allowance_of = count_reader(settings.requests, settings.default_requests)
    cost_of = count_reader(settings.cost, 1)
    return lambda request: charger(allowance_of(request), cost_of(request))(request)
