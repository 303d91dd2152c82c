"""The `concurrencyLimit` step."""

from functools import partial

from phasegate_core.spec.limits import ConcurrencyLimit
from phasegate_proxy.steps.context import Action, StepContext
from phasegate_proxy.steps.limits import LimitStep


def build(settings: ConcurrencyLimit, context: StepContext) -> Action:
    step = LimitStep(settings, context)
    ask = partial(step.limiter.slots.take, step.scope)
    return step.action(settings.max, lambda key, most: None, ask)
