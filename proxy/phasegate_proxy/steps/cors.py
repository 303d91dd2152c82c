"""Answers CORS preflights, and puts CORS headers on every response, refusals included."""

import re
from collections.abc import Callable
from functools import partial

from phasegate_core.spec.cors import Cors, max_age_seconds
from phasegate_proxy import fields
from phasegate_proxy.memo import Memo
from phasegate_proxy.request import Reply, Request
from phasegate_proxy.steps.context import Action, StepContext

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")
_APPROVED = Reply(204)
_ALLOW_ORIGIN = b"\r\nAccess-Control-Allow-Origin: "
# Keys of `Request.notes`. All the `cors` steps of a location share them.
_IS_PREFLIGHT, _IS_GRANTED = "cors preflight", "cors granted"

_origins = Memo(fields.finder(b"origin"))
_asked_methods = fields.finder(b"access-control-request-method")
_asked_headers = fields.finder(b"access-control-request-headers")
_varies = fields.finder(b"vary")
_without_cors = partial(
    re.compile(
        rb"\r\n(?i:access-control-(?:allow-(?:origin|credentials|methods|headers)"
        rb"|expose-headers|max-age)):[^\r]*"
    ).sub,
    b"",
)


def build(settings: Cors, context: StepContext) -> Action:
    """The pipeline calls the action only for OPTIONS."""
    allowed_origin = _compile_origins(settings.allow_origins)

    def answer_preflight(request: Request) -> Reply | None:
        block = request.received_headers
        is_preflight = settings.any_options or (_asked_methods(block) and _origins[block])
        if not (is_preflight and allowed_origin(block)):
            return None
        request.notes = {**request.notes, _IS_PREFLIGHT: True}
        return _APPROVED

    return answer_preflight


def build_response(settings: Cors, context: StepContext) -> Action:
    allowed_origin = _compile_origins(settings.allow_origins)
    varies = "*" not in settings.allow_origins
    always = _listing(b"Access-Control-Expose-Headers", settings.expose_headers)
    if settings.allow_credentials:
        always += b"\r\nAccess-Control-Allow-Credentials: true"
    on_preflight = (
        _listing(b"Access-Control-Allow-Methods", settings.allow_methods or _METHODS)
        + _listing(b"Access-Control-Allow-Headers", settings.allow_headers)
        + b"\r\nAccess-Control-Max-Age: %d" % max_age_seconds(settings.max_age)
    )

    def add_headers(request: Request) -> None:
        block, notes = request.response_headers, request.notes
        if origin := allowed_origin(request.received_headers):
            block = b"".join((_without_cors(block), _ALLOW_ORIGIN, origin, always))
            if settings.any_options or _IS_PREFLIGHT in notes:
                block += on_preflight
            if _IS_PREFLIGHT in notes and not settings.allow_headers:
                block += _as_asked(request.received_headers)
            request.notes = {**notes, _IS_GRANTED: True}
        elif _IS_GRANTED not in notes:  # or a backend's own `*` would outvote the policy
            block = _without_cors(block)
        if varies and not ((named := _varies(block)) and b"origin" in fields.tokens(named)):
            block += b"\r\nVary: Origin"
        request.response_headers = block

    return add_headers


def _compile_origins(origins: list[str]) -> Callable[[bytes], bytes]:
    """A function from a request's headers to the origin to allow, which is empty if none is."""
    if "*" in origins:
        return lambda _: b"*"
    spelt = {_DEFAULT_PORT.sub(r"\1\2", origin.lower().rstrip("/")).encode() for origin in origins}
    wildcards = [re.escape(each).replace(rb"\*", rb"[a-z0-9_-]+") for each in spelt if b"*" in each]
    exact = {origin for origin in spelt if b"*" not in origin}
    fits_wildcard = re.compile(b"|".join(wildcards) or b"(?!)").fullmatch

    def allowed_origin(block: bytes) -> bytes:
        if len(sent := _origins[block]) != 1:
            return b""
        lower = sent[0].lower()
        return sent[0] if lower in exact or fits_wildcard(lower) else b""

    return allowed_origin


def _as_asked(block: bytes) -> bytes:
    asked = b", ".join(_asked_headers(block))
    allowed = fields.line(b"Access-Control-Allow-Headers", asked) if asked else b""
    return allowed + b"\r\nVary: Access-Control-Request-Headers"


def _listing(name: bytes, members: list[str]) -> bytes:
    return fields.line(name, ", ".join(members).encode()) if members else b""
