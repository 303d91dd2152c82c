"""Refuses a request unless a condition holds, however its path is read."""

from phasegate_proxy.conditions import compile_test, under_each_reading
from phasegate_proxy.request import refusal
from phasegate_proxy.steps.context import Action, StepContext

_FORBIDDEN = refusal(403)


def build(settings: str, context: StepContext) -> Action:
    holds = compile_test(settings, otherwise=False)
    return lambda request: None if all(under_each_reading(holds, request)) else _FORBIDDEN
