"""One module for each kind of step, named after it, with `build(settings, context) -> Action`.

One whose step also changes the response has `build_response(settings, context) -> Action | None`.
"""

import re
from importlib import import_module
from types import ModuleType

from phasegate_core.spec.policy import Step
from phasegate_proxy.steps.context import Action, StepContext


def build_action(step: Step, context: StepContext) -> Action:
    action: Action = _module_of(step).build(step.settings, context)
    return action


def build_sequel(step: Step, context: StepContext) -> Action | None:
    """What a step of an earlier phase goes on to do to the response."""
    build = getattr(_module_of(step), "build_response", None)
    return build(step.settings, context) if build else None


def _module_of(step: Step) -> ModuleType:
    return import_module(f"{__name__}.{re.sub('(?=[A-Z])', '_', step.kind).lower()}")
