"""The `concurrencyLimit` step."""

from phasegate_core.spec.limits import ConcurrencyLimit
from phasegate_proxy.steps.context import Action, StepContext
from phasegate_proxy.steps.limits import LimitStep


def build(settings: ConcurrencyLimit, context: StepContext) -> Action:
    step = LimitStep(settings, context)
    take, key_of = step.limiter.slots.take, step.key_of
    return lambda request: take(request, key_of(request), step.scope, settings.max, step.conclude)
