"""Text with `{{ expression }}` holes."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from phasegate_core.expressions import (
    EvaluationError,
    ExpressionError,
    Scope,
    compile_expression,
)

_HOLE = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)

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

    The function raises `EvaluationError` when a hole has no value.
    """
    pieces = _HOLE.split(source)
    if any("{{" in literal for literal in pieces[::2]):
        raise ExpressionError("a `{{` has no closing `}}`")
    opening, *literals = (literal.encode() for literal in pieces[::2])
    holes = [compile_expression(hole, sees_response=sees_response) for hole in pieces[1::2]]
    steps = list(zip(holes, literals, strict=True))

    def render(scope: Scope) -> bytes:
        text = opening
        for evaluate, literal in steps:
            text += escape(as_text(evaluate(scope))) + literal
        return text

    return render
