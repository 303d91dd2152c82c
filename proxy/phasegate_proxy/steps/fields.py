"""Adds values to the request's line in the access log. Credentials are hidden from them."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Raw, json, structs

from phasegate_core.expressions import EvaluationError, compile_expression
from phasegate_core.redaction import hide_in_headers, hide_in_query, scrubber
from phasegate_proxy.request import Request
from phasegate_proxy.steps.context import Action, StepContext

_reads_message = re.compile(r"(?i)headers|query|cookies|target").search


def build(settings: dict[str, str], context: StepContext) -> Action:
    readers = [
        (name, compile_expression(source, sees_response=True)) for name, source in settings.items()
    ]
    sources = " ".join(settings.values())
    reads_message, reads_vars = _reads_message(sources), "vars" in sources

    def add_fields(request: Request) -> None:
        request.log_fields = values = dict(request.log_fields or {})
        seen = _without_credentials(request) if reads_message else request
        # Earlier steps may have copied a credential to where its name does not give it away.
        scrub = (reads_message or reads_vars) and scrubber(request.received_headers, request.target)
        for name, read in readers:
            # Encoded here, so that a value with no JSON form costs a field and not a line.
            with suppress(EvaluationError, TypeError, ValueError):
                values[name] = Raw(
                    json.encode(_scrubbed(read(seen), scrub) if scrub else read(seen))
                )

    return add_fields


def _without_credentials(request: Request) -> Request:
    return structs.replace(
        request,
        headers=hide_in_headers(request.headers),
        received_headers=hide_in_headers(request.received_headers),
        response_headers=hide_in_headers(request.response_headers),
        query=hide_in_query(request.query),
        target=hide_in_query(request.target),
    )


def _scrubbed(value: Any, scrub: Callable[[bytes], str]) -> Any:
    if isinstance(value, dict):
        return {name: _scrubbed(member, scrub) for name, member in value.items()}
    if isinstance(value, list):
        return [_scrubbed(member, scrub) for member in value]
    return scrub(value.encode()) if isinstance(value, str) else value
