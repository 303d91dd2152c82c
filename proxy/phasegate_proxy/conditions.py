"""Judging a request under every reading of its path (see `phasegate_core.paths`)."""

from collections.abc import Callable
from itertools import product
from typing import Any, TypeVar

from phasegate_core.expressions import EvaluationError, UndecidedError, compile_expression
from phasegate_core.paths import Path
from phasegate_proxy.request import Request, refusal

T = TypeVar("T")
Test = Callable[[Request], bool]

AMBIGUOUS_PATH = refusal(400, "backends differ on what this path means")
UNDECIDED = refusal(503, "matching this request against a regular expression takes too long")


def compile_test(
    source: str, *, otherwise: bool, sees_response: bool = False, in_step: bool = False
) -> Test:
    """A condition that comes to `otherwise` where it has no value.

    With `in_step`, a pattern that gives up raises instead, which refuses the request.
    """
    evaluate = compile_expression(source, sees_response=sees_response, boolean=True)

    def test(request: Request) -> bool:
        try:
            value: Any = evaluate(request)
        except EvaluationError as error:
            if in_step and isinstance(error, UndecidedError):
                raise
            return otherwise
        return value if type(value) is bool else otherwise

    return test


def under_each_reading(judge: Callable[[Request], T], request: Request) -> list[T]:
    """What `judge` says under each reading, the main one first."""
    path, original = request.path, request.original_path
    if not (path.other_readings or original.other_readings):
        return [judge(request)]
    if path is original:
        pairs = [(reading, reading) for reading in _readings(path)]
    else:
        pairs = list(product(_readings(path), _readings(original)))
    verdicts = []
    try:
        for request.path, request.original_path in pairs:
            verdicts.append(judge(request))
    finally:
        request.path, request.original_path = path, original
    return verdicts


def _readings(path: Path) -> list[Path]:
    return [Path(path.raw, text) for text in (path.text, *path.other_readings)]
