"""Makes up for two faults of cel-expr-python 0.1.4.

Its `substring(start, end)` fails if `end` is the end of the text. A function cannot be declared
twice, so calls are renamed to one of ours.

It takes a Python string only as far as its first NUL, so `admin%00x` would equal `admin`. A NUL is
therefore spelt `\\x00`, as a byte that is not UTF-8 is.
"""

import re
from typing import Any

import msgspec
from cel_expr_python import cel

from phasegate_core.expressions.scope import TEXT
from phasegate_core.expressions.syntax import code_of

MAY_HOLD_NUL = frozenset(("request.query", "client.cert", "claims", "vars"))
"""The other variables come from a request's head or path, in which a NUL is refused."""

_OWN_NAME = "_substring"
_SUBSTRING_CALL = re.compile(r"\.\s*(?=substring\s*\()")
_as_json = msgspec.json.Encoder().encode


def _substring(text: str, start: int, end: int | None = None) -> str:
    end = len(text) if end is None else end
    if not 0 <= start <= end <= len(text):
        raise ValueError(f"substring({start}, {end}) is out of range for {len(text)} characters")
    return text[start:end]


SUBSTRING = cel.FunctionDecl(
    _OWN_NAME,
    [
        cel.Overload(name, TEXT, parameters, is_member=True, impl=_substring)
        for name, parameters in (
            ("substring_from", [TEXT, cel.Type.INT]),
            ("substring_between", [TEXT, cel.Type.INT, cel.Type.INT]),
        )
    ],
)


def with_own_substring(source: str) -> str:
    for call in reversed(list(_SUBSTRING_CALL.finditer(code_of(source)))):
        source = source[: call.end()] + source[call.end() :].replace("substring", _OWN_NAME, 1)
    return source


def without_nul(value: Any) -> Any:
    try:  # several times quicker than walking a token's claims
        if _as_json(value).find(b"\\u0000") < 0:
            return value
    except (TypeError, UnicodeEncodeError):
        pass
    return _with_nul_spelt_out(value)


def _with_nul_spelt_out(value: Any) -> Any:
    if isinstance(value, dict):
        return {_with_nul_spelt_out(key): _with_nul_spelt_out(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_nul_spelt_out, value))
    return value.replace("\0", r"\x00") if isinstance(value, str) else value
