"""Keeps a request out of the access log or, with `false`, in it."""

from phasegate_proxy.request import Request
from phasegate_proxy.steps.context import Action, StepContext


def build(settings: bool, context: StepContext) -> Action:
    def silence(request: Request) -> None:
        request.is_logged = not settings

    return silence
