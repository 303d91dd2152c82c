"""The `throttle` step."""

import math

from phasegate_core.spec.fields import seconds
from phasegate_core.spec.limits import Throttle
from phasegate_proxy.limiter.meter import Terms
from phasegate_proxy.limiter.rules import Pace
from phasegate_proxy.limiter.verdicts import refused
from phasegate_proxy.steps.context import Action, StepContext
from phasegate_proxy.steps.limits import LimitStep, count_reader


def build(settings: Throttle, context: StepContext) -> Action:
    step = LimitStep(settings, context)
    period = seconds(settings.per)
    pace = Pace(settings.burst + 1, settings.rate / period, settings.delay and not settings.dry_run)
    meter = step.limiter.meter(Terms(step.scope, pace))
    never = refused(math.ceil(period))
    if isinstance(settings.cost, int):
        return step.charger(meter, settings.cost, never)
    cost_of = count_reader(settings.cost, 1)
    return lambda request: step.charger(meter, cost_of(request), never)(request)
