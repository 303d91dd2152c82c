"""Finds the mistakes in an expression, and words them for its author."""

import re

from cel_expr_python import cel

from phasegate_core.expressions.repairs import with_own_substring
from phasegate_core.expressions.runtime import cached_network, environment, message_of
from phasegate_core.expressions.scope import ExpressionError
from phasegate_core.patterns import compile_pattern

MAX_LENGTH = 4096

LITERAL_ARGUMENT = re.compile(r"""(request\.under|client\.inCidr)\(\s*(['"])([^'"\\]*)\2\s*\)""")
_LITERAL_PATTERN = re.compile(
    r"""\.(?:matchesPattern|capture)\(\s*(r?(['"])(?:\\.|(?!\2)[^\\])*\2)\s*[,)]"""
)
_HEADER_NAME = re.compile(
    r"""(?:request|response)\s*\.(?:h|originalH)eaders(?:\[\??['"]|\.\??(?!\w+\())([\w-]+)"""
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


def checked_program(source: str, sees_response: bool, boolean: bool) -> cel.Expression:
    if len(source) > MAX_LENGTH:
        raise ExpressionError(f"an expression may have at most {MAX_LENGTH} characters")
    try:
        # First as written, so that a mistake is reported in its author's own words.
        program = environment(sees_response).compile(source)
        if (repaired := with_own_substring(source)) != source:
            program = environment(sees_response).compile(repaired)
    except (RuntimeError, UnicodeDecodeError) as error:
        found = _CEL_ERROR.search(message_of(error))
        reason = f"{found[2]} at column {found[1]}" if found else message_of(error)
        if "reference to 'response" in reason and not sees_response:
            reason += "; `response` exists only in the response and log phases"
        elif reason.startswith("Syntax error"):
            reason += "".join(f"; {hint}" for sign, hint in _HINTS if re.search(sign, source))
        raise ExpressionError(reason) from None
    result = program.return_type()
    if boolean and result not in (cel.Type.BOOL, cel.Type.DYN):
        raise ExpressionError(f"must be true or false, but is of type {result.name().lower()}")
    for function, _, argument in LITERAL_ARGUMENT.findall(source):
        if function == "client.inCidr":
            try:
                cached_network(argument)
            except ValueError:
                raise ExpressionError(f"{argument!r} is not a network in CIDR form") from None
        elif "*" in argument:
            raise ExpressionError("request.under takes no wildcard: it covers all below its path")
    for literal, _ in _LITERAL_PATTERN.findall(source):
        try:
            compile_pattern(environment(False).compile(literal).eval().plain_value())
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
