"""Answers without calling a backend."""

from phasegate_core.spec.steps import Respond
from phasegate_proxy.request import PLAIN_TEXT, Reply
from phasegate_proxy.steps.context import Action, StepContext
from phasegate_proxy.steps.headers import compile_headers


def build(settings: Respond, context: StepContext) -> Action:
    headers = compile_headers(settings.headers)
    typed = any(name.lower() == "content-type" for name in settings.headers)
    content_type = PLAIN_TEXT if settings.body and not typed else b""
    body = settings.body.encode()
    return lambda request: Reply(settings.status, content_type + headers(request), body)
