"""CEL expressions over a request.

Expressions are type-checked when compiled, so a misspelt field is found before any request is.
The evaluator bounds nesting (32 levels) and loop iterations (10,000), and `matches` uses RE2.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from ipaddress import ip_address, ip_network
from operator import attrgetter
from typing import Any, Protocol

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings

from phasegate_core.paths import Path, is_under
from phasegate_core.patterns import MAX_SECONDS, GaveUpError, compile_pattern

MAX_LENGTH = 4096


class ExpressionError(ValueError):
    """The text is not a valid expression for the place where it stands."""


class EvaluationError(Exception):
    """The expression has no value for this request, for instance because a claim is absent."""


class UndecidedError(EvaluationError, GaveUpError):
    """A pattern in the expression gave up. Before the content phase, that ends the request."""


class Scope(Protocol):
    """The part of a request that is not simply looked up by name (see `_VARIABLES`)."""

    path: Path
    pattern_seconds: float

    @property
    def client_ip(self) -> str: ...

    def header(self, name: str, as_received: bool = False) -> str:
        """Raises `KeyError`."""

    def switch(self, dictionary: str, key: str) -> object:
        """What an administrator has set, or else false."""


Evaluator = Callable[[Scope], Any]

_TEXT = cel.Type.STRING
_TEXTS = cel.Type.Map(_TEXT, _TEXT)
_VALUES = cel.Type.Map(_TEXT, cel.Type.DYN)

# The name in an expression, its type, and the request attribute that holds its value.
_VARIABLES = {
    "request.method": (_TEXT, "method_name"),
    "request.host": (_TEXT, "host"),
    "request.path": (_TEXT, "path.text"),
    "request.originalPath": (_TEXT, "original_path.text"),
    "request.target": (_TEXT, "target_text"),
    "request.rawQuery": (_TEXT, "query_text"),
    "request.authority": (_TEXT, "authority"),
    "request.id": (_TEXT, "id_text"),
    "request.unixTime": (_TEXT, "unix_time"),
    "request.protocol": (_TEXT, "protocol"),
    "request.serviceName": (_TEXT, "service_name"),
    "request.servicePort": (_TEXT, "service_port"),
    "request.originalHeaders": (_TEXTS, "received_header_map"),
    "request.scheme": (_TEXT, "scheme"),
    "request.headers": (_TEXTS, "header_map"),
    "request.query": (_TEXTS, "query_map"),
    "request.cookies": (_TEXTS, "cookie_map"),
    "client.ip": (_TEXT, "client_ip"),
    "client.behindUntrustedProxy": (cel.Type.BOOL, "is_behind_untrusted_proxy"),
    "client.cert": (_VALUES, "client_cert"),
    "claims": (_VALUES, "claims"),
    "vars": (_VALUES, "vars"),
    "response.status": (cel.Type.INT, "status"),
    "response.headers": (_TEXTS, "response_header_map"),
}

_NAME = re.compile(r"\b(?:(?:request|client|response)\.\w+|claims|vars)\b")
_AROUND_DOT = re.compile(r"\s*\.\s*")
_BARE_FIELD = re.compile(rf"""({_NAME.pattern})(?:\.(\w+)|\[(['"])([^'"\\]*)\3\])?""")
_LITERAL_ARGUMENT = re.compile(r"""(request\.under|client\.inCidr)\(\s*(['"])([^'"\\]*)\2\s*\)""")
_COMPARISON = re.compile(r"(request\.(?:scheme|method|host)) == '([\w.-]*)'")
_LITERAL_PATTERN = re.compile(
    r"""\.(?:matchesPattern|capture)\(\s*(r?(['"])(?:\\.|(?!\2)[^\\])*\2)\s*[,)]"""
)
_HEADER_NAME = re.compile(
    r"""\.(?:h|originalH)eaders(?:\[\??['"]|\.\??(?!\w+\())([\w-]+)"""
    r"""|['"]([\w-]+)['"]\s+in\s+(?:request|response)\.(?:h|originalH)eaders\b(?![.\[])"""
)
_QUOTED = r"""['"][\w.:/-]*['"]"""
_COMPARED = re.compile(
    rf"\b(request\.method|client\.ip)\s*(?:[=!]=|in)\s*({_QUOTED}(?!\.)|\[(?:{_QUOTED}|[\s,])*\])"
)
_HINTS = (
    (r"^\{\{", "this field is an expression, so leave out the {{ }}"),
    (r"\b(?:and|or|not)\s", "write &&, || and ! for and, or and not"),
    (r"(?:^|\s)\$\w", "there are no $variables; use client.ip, request.headers and the like"),
)
_CEL_ERROR = re.compile(r"<input>:\d+:(\d+): (.*?)(?: \(in container.*)?$", re.MULTILINE)

_network = lru_cache(maxsize=4096)(lambda cidr: ip_network(cidr, strict=False))
_address = lru_cache(maxsize=4096)(ip_address)

_FUNCTIONS: dict[str, Callable[[Scope, str], bool]] = {
    "request.under": lambda scope, prefix: is_under(scope.path.text, "/" + prefix.lstrip("/")),
    "client.inCidr": lambda scope, cidr: _address(scope.client_ip) in _network(cidr),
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
    ("matchesPattern", cel.Type.BOOL, [_TEXT, _TEXT], lambda *given: _capture(*given) is not None),
    ("capture", _TEXT, [_TEXT, _TEXT, cel.Type.INT], lambda *given: _capture(*given) or ""),
)


@lru_cache(maxsize=4096)
def compile_expression(
    source: str, *, sees_response: bool = False, boolean: bool = False
) -> Evaluator:
    """Return a function from a request to the value of `source`, or raise `ExpressionError`.

    The function raises `EvaluationError` when there is no value.
    """
    source = source.strip()
    program = _check(source, sees_response, boolean)
    if field := _BARE_FIELD.fullmatch(source):
        return _field_reader(field[1], field[2] or field[4])
    if comparison := _COMPARISON.fullmatch(source):
        read, text = _field_reader(comparison[1], None), comparison[2]
        return lambda scope: read(scope) == text
    if call := _LITERAL_ARGUMENT.fullmatch(source):
        function, argument = _FUNCTIONS[call[1]], call[3]
        return lambda scope: function(scope, argument)
    return _program_runner(program, source)


def _message(error: Exception) -> str:
    """CEL's messages can quote half of a character, which its binding then fails to decode."""
    if isinstance(error, UnicodeDecodeError):
        return error.object.decode(errors="replace")
    return str(error)


def _check(source: str, sees_response: bool, boolean: bool) -> cel.Expression:
    if len(source) > MAX_LENGTH:
        raise ExpressionError(f"an expression may have at most {MAX_LENGTH} characters")
    try:
        program = _environment(sees_response).compile(source)
    except (RuntimeError, UnicodeDecodeError) as error:
        found = _CEL_ERROR.search(_message(error))
        reason = f"{found[2]} at column {found[1]}" if found else _message(error)
        if "reference to 'response" in reason and not sees_response:
            reason += "; `response` exists only in the response and log phases"
        elif reason.startswith("Syntax error"):
            reason += "".join(f"; {hint}" for sign, hint in _HINTS if re.search(sign, source))
        raise ExpressionError(reason) from None
    result = program.return_type()
    if boolean and result not in (cel.Type.BOOL, cel.Type.DYN):
        raise ExpressionError(f"must be true or false, but is of type {result.name().lower()}")
    for function, _, argument in _LITERAL_ARGUMENT.findall(source):
        if function == "client.inCidr":
            try:
                _network(argument)
            except ValueError:
                raise ExpressionError(f"{argument!r} is not a network in CIDR form") from None
        elif "*" in argument:
            raise ExpressionError("request.under takes no wildcard: it covers all below its path")
    for literal, _ in _LITERAL_PATTERN.findall(source):
        try:
            compile_pattern(_environment(False).compile(literal).eval().plain_value())
        except (ValueError, RuntimeError) as error:
            raise ExpressionError(f"{literal[:100]}: {error}") from None
    _refuse_dead_tests(source)
    return program


def _refuse_dead_tests(source: str) -> None:
    """A test that no request can meet would switch its guard off."""
    for name in map("".join, _HEADER_NAME.findall(source)):
        if name != name.lower():
            raise ExpressionError(f"header names are lower-case here: write {name.lower()!r}")
    for variable, literals in _COMPARED.findall(source):
        for text in re.findall(r"[\w.:/-]+", literals):
            if variable == "request.method" and text != text.upper():
                raise ExpressionError(f"methods are upper-case: write {text.upper()!r}")
            if variable == "client.ip" and "/" in text:
                raise ExpressionError(f"an address is never a network: use client.inCidr({text!r})")


def _field_reader(variable: str, key: str | None) -> Evaluator:
    read = attrgetter(_VARIABLES[variable][1])
    if key is None:
        return read
    as_received = variable == "request.originalHeaders"
    is_header = as_received or variable == "request.headers"

    def read_key(scope: Scope) -> Any:
        try:
            return scope.header(key, as_received) if is_header else read(scope)[key]
        except KeyError:
            raise EvaluationError(f"{variable} has no {key!r}") from None

    return read_key


def _program_runner(program: cel.Expression, source: str) -> Evaluator:
    mentioned = set(_NAME.findall(_AROUND_DOT.sub(".", source))) & _VARIABLES.keys()
    readers = [(name, attrgetter(_VARIABLES[name][1])) for name in mentioned]

    def run(scope: Scope) -> Any:
        _evaluating.append(scope)
        try:
            result = program.eval(data={name: read(scope) for name, read in readers})
            value = result.plain_value()
        except (RuntimeError, UnicodeDecodeError) as error:
            raise EvaluationError(_message(error)) from None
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
def _environment(sees_response: bool) -> cel.Env:
    def declare(name: str) -> cel.FunctionDecl:
        overload = cel.Overload(
            name,
            return_type=cel.Type.BOOL,
            parameters=[_TEXT],
            impl=lambda argument: _FUNCTIONS[name](_evaluating[-1], argument),
        )
        return cel.FunctionDecl(name, [overload])

    switch = cel.Overload(
        "switch", cel.Type.DYN, [_TEXT, _TEXT], impl=lambda *names: _evaluating[-1].switch(*names)
    )
    methods = [
        cel.FunctionDecl(name, [cel.Overload(name, result, parameters, is_member=True, impl=impl)])
        for name, result, parameters, impl in _PATTERN_METHODS
    ]
    return cel.NewEnv(
        variables={
            name: kind
            for name, (kind, _) in _VARIABLES.items()
            if sees_response or not name.startswith("response.")
        },
        extensions=[ext_strings.ExtStrings(), ext_optional.ExtOptional()],
        functions=[*map(declare, _FUNCTIONS), cel.FunctionDecl("switch", [switch]), *methods],
    )
