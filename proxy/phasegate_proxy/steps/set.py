"""Sets `vars` for later steps."""

from collections.abc import Callable
from typing import Any

from phasegate_core.expressions import EvaluationError, UndecidedError, compile_expression
from phasegate_proxy.conditions import AMBIGUOUS_PATH, under_each_reading
from phasegate_proxy.request import Reply, Request
from phasegate_proxy.steps.context import Action, StepContext

_UNSET = object()


def build(settings: dict[str, str], context: StepContext) -> Action:
    assignments = [(name, _value_or_unset(source)) for name, source in settings.items()]
    names = frozenset(settings)

    def assign(request: Request) -> Reply | None:
        for name, evaluate in assignments:
            if not context.platform and name in request.platform_names:
                continue
            value, *others = under_each_reading(evaluate, request)
            # A later guard would see only one of the values.
            if any(other != value for other in others):
                return AMBIGUOUS_PATH
            request.vars = variables = {**request.vars, name: value}
            if value is _UNSET:
                del variables[name]
        if context.platform:
            request.platform_names |= names
        return None

    return assign


def _value_or_unset(source: str) -> Callable[[Request], Any]:
    evaluate = compile_expression(source)

    def value(request: Request) -> Any:
        try:
            return evaluate(request)
        except UndecidedError:  # a later guard would take "unset" for "no match"
            raise
        except EvaluationError:
            return _UNSET

    return value
