"""Answers with a redirect."""

from urllib.parse import quote

from phasegate_core.expressions import EvaluationError
from phasegate_core.spec.steps import Redirect
from phasegate_core.templates import compile_template
from phasegate_proxy import fields
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, StepContext

_NO_LOCATION = refusal(400, "the request lacks a value that its redirect needs")


def build(settings: Redirect, context: StepContext) -> Action:
    template = settings.to.strip()
    render = compile_template(template, escape=lambda value: quote(value, "/:@,~").encode())
    names_host = template.startswith("//")

    def redirect(request: Request) -> Reply:
        try:
            location = render(request)
        except EvaluationError:
            return _NO_LOCATION
        if location.startswith(b"//") and not names_host:  # a browser would leave the site
            location = b"/" + location.lstrip(b"/")
        return Reply(settings.status, fields.line(b"Location", location))

    return redirect
