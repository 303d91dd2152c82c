"""The CEL evaluator, with the functions that Phasegate adds to it."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from ipaddress import ip_address, ip_network
from operator import attrgetter
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings

from phasegate_core.expressions import repairs
from phasegate_core.expressions.scope import (
    TEXT,
    VARIABLE_NAME,
    VARIABLES,
    EvaluationError,
    Evaluator,
    Scope,
    UndecidedError,
)
from phasegate_core.paths import is_under
from phasegate_core.patterns import MAX_SECONDS, GaveUpError, compile_pattern

_AROUND_DOT = re.compile(r"\s*\.\s*")
cached_network = lru_cache(maxsize=4096)(lambda cidr: ip_network(cidr, strict=False))
_address = lru_cache(maxsize=4096)(ip_address)

FUNCTIONS: dict[str, Callable[[Scope, str], bool]] = {
    "request.under": lambda scope, prefix: is_under(scope.path.text, "/" + prefix.lstrip("/")),
    "client.inCidr": lambda scope, cidr: _address(scope.client_ip) in cached_network(cidr),
}

# CEL gives functions only their arguments. Evaluation never yields, so one slot is enough.
_evaluating: list[Scope] = []
# CEL would let `||` and `&&` swallow an error.
_gave_up: list[GaveUpError] = []
_SECONDS_PER_CALL = 1e-5
"""Charged even for a quick match, since a loop can make thousands."""


def _capture(text: str, pattern: str, group: int = 0) -> str | None:
    data, compiled = text.encode(), compile_pattern(pattern)
    scope = _evaluating[-1]
    scope.pattern_seconds += _SECONDS_PER_CALL
    try:
        if scope.pattern_seconds > MAX_SECONDS:
            raise GaveUpError("this request's expressions match too many patterns")
        span = compiled.search(data, scope)
    except GaveUpError as error:
        _gave_up.append(error)
        return None
    if span is None or not 0 <= group <= compiled.groups:
        return None
    return data[slice(*span(group))].decode(errors="backslashreplace")


_PATTERN_METHODS = (
    ("matchesPattern", cel.Type.BOOL, [TEXT, TEXT], lambda *given: _capture(*given) is not None),
    ("capture", TEXT, [TEXT, TEXT, cel.Type.INT], lambda *given: _capture(*given) or ""),
)


def message_of(error: Exception) -> str:
    """CEL's messages can quote half of a character, which its binding then fails to decode."""
    if isinstance(error, UnicodeDecodeError):
        return error.object.decode(errors="replace")
    return str(error)


def _reader(variable: str) -> Evaluator:
    read = attrgetter(VARIABLES[variable][1])
    if variable in repairs.MAY_HOLD_NUL:
        return lambda scope: repairs.without_nul(read(scope))
    return read


def program_runner(program: cel.Expression, source: str) -> Evaluator:
    mentioned = set(VARIABLE_NAME.findall(_AROUND_DOT.sub(".", source))) & VARIABLES.keys()
    readers = [(name, _reader(name)) for name in mentioned]

    def run(scope: Scope) -> Any:
        _evaluating.append(scope)
        try:
            result = program.eval(data={name: read(scope) for name, read in readers})
            value = result.plain_value()
        except (RuntimeError, UnicodeDecodeError) as error:
            raise EvaluationError(message_of(error)) from None
        finally:
            _evaluating.pop()
            if _gave_up:
                reason, _gave_up[:] = str(_gave_up[0]), []
                raise UndecidedError(reason)
        # An error comes back as its message.
        if isinstance(value, str) and result.type() == cel.Type.ERROR:
            raise EvaluationError(value)
        return value

    return run


@cache
def environment(sees_response: bool) -> cel.Env:
    def declare(name: str) -> cel.FunctionDecl:
        overload = cel.Overload(
            name,
            return_type=cel.Type.BOOL,
            parameters=[TEXT],
            impl=lambda argument: FUNCTIONS[name](_evaluating[-1], argument),
        )
        return cel.FunctionDecl(name, [overload])

    switch = cel.Overload(
        "switch", cel.Type.DYN, [TEXT, TEXT], impl=lambda *names: _evaluating[-1].switch(*names)
    )
    methods = [
        cel.FunctionDecl(name, [cel.Overload(name, result, parameters, is_member=True, impl=impl)])
        for name, result, parameters, impl in _PATTERN_METHODS
    ]
    return cel.NewEnv(
        variables={
            name: kind
            for name, (kind, _) in VARIABLES.items()
            if sees_response or not name.startswith("response.")
        },
        extensions=[ext_strings.ExtStrings(), ext_optional.ExtOptional()],
        functions=[
            *map(declare, FUNCTIONS),
            cel.FunctionDecl("switch", [switch]),
            *methods,
            repairs.SUBSTRING,
        ],
    )
