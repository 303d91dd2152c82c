"""Adds values to the request's line in the access log."""

from contextlib import suppress

from msgspec import Raw, json

from phasegate_core.expressions import EvaluationError, compile_expression
from phasegate_proxy.request import Request
from phasegate_proxy.steps.context import Action, StepContext


def build(settings: dict[str, str], context: StepContext) -> Action:
    readers = [
        (name, compile_expression(source, sees_response=True)) for name, source in settings.items()
    ]

    def add_fields(request: Request) -> None:
        request.log_fields = values = dict(request.log_fields or {})
        for name, read in readers:
            # Encoded here, so that a value with no JSON form costs a field and not a batch.
            with suppress(EvaluationError, TypeError, ValueError):
                values[name] = Raw(json.encode(read(request)))

    return add_fields
