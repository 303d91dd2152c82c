"""Text with `{{ expression }}` holes, each of which may end in `| raw` or `| urlencode`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote_from_bytes

import msgspec

from phasegate_core.expressions import (
    EvaluationError,
    ExpressionError,
    Scope,
    compile_expression,
)

_HOLE = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)
_FILTER = re.compile(r"(.*?)(?:\|\s*(raw|urlencode)\s*)?", re.DOTALL)
_NOT_IN_URLS = re.compile(rb"[^!-~]+")

Renderer = Callable[[Scope], bytes]


def as_text(value: Any) -> bytes:
    """A string as it is, any other value as JSON."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace")
    if value is None:
        raise EvaluationError("the value is null")
    try:
        return msgspec.json.encode(value)
    except TypeError:
        raise EvaluationError("the value has no text form") from None


def compile_template(
    source: str, *, sees_response: bool = False, escape: Callable[[bytes], bytes] = bytes
) -> Renderer:
    """Return a function that fills the holes, passing each value through `escape`.

    `raw` is for what is already part of a URL: only blanks and odd bytes go through `escape`.
    The function raises `EvaluationError` when a hole has no value.
    """
    pieces = _HOLE.split(source)
    if any("{{" in literal for literal in pieces[::2]):
        raise ExpressionError("a `{{` has no closing `}}`")
    opening, *literals = (literal.encode() for literal in pieces[::2])
    escapes: dict[str | None, Callable[[bytes], bytes]] = {
        None: escape,
        "raw": partial(_NOT_IN_URLS.sub, lambda found: escape(found[0])),
        "urlencode": lambda value: quote_from_bytes(value, "").encode(),
    }
    holes = (found.groups() for found in map(_FILTER.fullmatch, pieces[1::2]) if found)
    steps = [
        (compile_expression(hole, sees_response=sees_response), escapes[name], literal)
        for (hole, name), literal in zip(holes, literals, strict=True)
    ]

    def render(scope: Scope) -> bytes:
        text = opening
        for evaluate, escaped, literal in steps:
            text += escaped(as_text(evaluate(scope))) + literal
        return text

    return render
