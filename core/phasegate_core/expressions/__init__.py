"""CEL expressions over a request.

Expressions are type-checked when compiled, so a misspelt field is found before any request is.
The evaluator bounds nesting (32 levels) and loop iterations (10,000), and `matches` uses RE2.
"""

import re
from functools import lru_cache
from operator import attrgetter
from typing import Any

from phasegate_core.expressions.checks import LITERAL_ARGUMENT, MAX_LENGTH, checked_program
from phasegate_core.expressions.runtime import FUNCTIONS, program_runner
from phasegate_core.expressions.scope import (
    VARIABLE_NAME,
    VARIABLES,
    EvaluationError,
    Evaluator,
    ExpressionError,
    Scope,
    UndecidedError,
)
from phasegate_core.expressions.syntax import use_of_claims

__all__ = [
    "MAX_LENGTH",
    "EvaluationError",
    "ExpressionError",
    "Scope",
    "UndecidedError",
    "compile_expression",
    "use_of_claims",
]

# These forms are answered without the evaluator, as is a lone LITERAL_ARGUMENT.
_BARE_FIELD = re.compile(rf"""({VARIABLE_NAME.pattern})(?:\.(\w+)|\[(['"])([^'"\\]*)\3\])?""")
_COMPARISON = re.compile(r"(request\.(?:scheme|method|host)) == '([\w.-]*)'")


@lru_cache(maxsize=4096)
def compile_expression(
    source: str, *, sees_response: bool = False, boolean: bool = False
) -> Evaluator:
    """Return a function from a request to the value of `source`, or raise `ExpressionError`.

    The function raises `EvaluationError` when there is no value.
    """
    source = source.strip()
    program = checked_program(source, sees_response, boolean)
    if field := _BARE_FIELD.fullmatch(source):
        return _field_reader(field[1], field[2] or field[4])
    if comparison := _COMPARISON.fullmatch(source):
        read, text = _field_reader(comparison[1], None), comparison[2]
        return lambda scope: read(scope) == text
    if call := LITERAL_ARGUMENT.fullmatch(source):
        function, argument = FUNCTIONS[call[1]], call[3]
        return lambda scope: function(scope, argument)
    return program_runner(program, source)


def _field_reader(variable: str, key: str | None) -> Evaluator:
    read = attrgetter(VARIABLES[variable][1])
    if key is None:
        return read
    as_received = variable == "request.originalHeaders"
    is_header = as_received or variable == "request.headers"
    is_cookie = variable == "request.cookies"

    def read_key(scope: Scope) -> Any:
        try:
            if is_header:
                return scope.header(key, as_received)
            return scope.cookie(key) if is_cookie else read(scope)[key]
        except KeyError:
            raise EvaluationError(f"{variable} has no {key!r}") from None

    return read_key
