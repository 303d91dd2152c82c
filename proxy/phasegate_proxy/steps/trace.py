"""Overrides the proxy's tracing for some requests."""

from contextlib import suppress

from phasegate_core.expressions import EvaluationError
from phasegate_core.spec.observing import Trace
from phasegate_core.templates import compile_template
from phasegate_proxy.request import Request
from phasegate_proxy.steps.context import Action, StepContext
from phasegate_proxy.tracing.context import as_received

_LONGEST_NAME = 256


def build(settings: Trace, context: StepContext) -> Action:
    name = compile_template(settings.name) if settings.name else None

    def override(request: Request) -> None:
        if not (trace := request.trace):
            return
        headers = as_received(request.headers, request.received_headers)
        if settings.enabled is False:
            request.headers, trace.trace_id, trace.is_sampled = headers, None, False
        elif settings.enabled or (not settings.trust_incoming and trace.parent_id):
            trace.percent = 100 if settings.enabled else trace.percent
            request.headers = (trace.join if settings.trust_incoming else trace.begin)(headers)
        if name:
            with suppress(EvaluationError):
                trace.name = name(request)[:_LONGEST_NAME].decode(errors="replace")

    return override
