"""The redirects that a location gives before any step runs."""

from functools import lru_cache, partial
from urllib.parse import quote_from_bytes

from phasegate_core.expressions import EvaluationError
from phasegate_core.snapshot import Redirection
from phasegate_core.templates import Renderer, compile_template
from phasegate_proxy import fields
from phasegate_proxy.request import Reply, Request, refusal

_NO_LOCATION = refusal(400, "the request lacks a value that its redirect needs")


@lru_cache(maxsize=1024)
def _compiled(template: str) -> Renderer:
    escape = partial(quote_from_bytes, safe="/:@,~[]")
    return compile_template(template.strip(), escape=lambda value: escape(value).encode())


def redirect(redirection: Redirection, request: Request) -> Reply:
    try:
        location = _compiled(redirection.to)(request)
    except EvaluationError:
        return _NO_LOCATION
    return Reply(redirection.status, fields.line(b"Location", location))
