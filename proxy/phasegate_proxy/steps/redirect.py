"""Answers with a redirect."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast

from phasegate_core.expressions import EvaluationError
from phasegate_core.snapshot import Redirection
from phasegate_core.spec.steps import Redirect
from phasegate_proxy import fields
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, StepContext
from phasegate_proxy.urls import compile_url, with_query

_NO_LOCATION = refusal(400, "the request lacks a value that its redirect needs")


def build(settings: Redirect, context: StepContext) -> Action:
    return _compiled(settings)


def redirect_by(redirection: Redirection, request: Request) -> Reply:
    """For the redirects that a location gives before any step runs."""
    return _compiled(Redirect(to=redirection.to, status=cast(Any, redirection.status)))(request)


@lru_cache(maxsize=1024)
def _compiled(settings: Redirect) -> Callable[[Request], Reply]:
    render = compile_url(settings.to)

    def redirect(request: Request) -> Reply:
        try:
            location = render(request)
        except EvaluationError:
            return _NO_LOCATION
        if settings.keep_query:
            location = with_query(location, request.query[1:])
        return Reply(settings.status, fields.line(b"Location", location))

    return redirect
