"""Keeps credentials out of what people read. They are known by the names that carry them."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

HIDDEN = "REDACTED"

_WORDS = rb"auth(?!or(?!iz))|token|key|secret|pass|pwd|sig|session|credential|jwt|assertion"
_HEADER = re.compile(rb"(?i)(\n(?=[^:]*?(?:%b|websocket-protocol))[^:]*:[ \t]*)([^\r]+)" % _WORDS)
_ARGUMENT = re.compile(rb"(?i)([?&](?=code=|[^=&]*?(?:%b))[^=&?]*=)([^&]+)" % _WORDS)
_NAME = re.compile(f"(?i)^(?!www-).*?(?:{_WORDS.decode()})")
_COOKIES = re.compile(rb"(?i)(\n(?:set-)?cookie:)([^\r]*)")
_COOKIE = re.compile(rb"(=)([^;]+)")
_URL_HEADER = re.compile(rb"(?i)(\n(?:referer|location|[^:]*-ur[il]):[^\r?#]*[?#])([^\r]+)")
_SHORTEST_SECRET = 6
"""Hiding a shorter value wherever it occurs would garble the rest."""

_hidden = rb"\1" + HIDDEN.encode()
_hide_cookies = partial(_COOKIE.sub, _hidden)


def hide_in_headers(block: bytes) -> bytes:
    block = _URL_HEADER.sub(_hidden, _HEADER.sub(_hidden, block))
    return _COOKIES.sub(lambda found: found[1] + _hide_cookies(found[2]), block)


def hide_in_query(query: bytes) -> bytes:
    return _ARGUMENT.sub(_hidden, query)


def hide_in_spec(spec: Any, hidden: list[str] | None = None, is_named: bool = False) -> Any:
    """`spec` without the credentials written into its headers, arguments and params.

    They are added to `hidden`. A template stays, since it only says where a value comes from.
    """
    if isinstance(spec, list | tuple):
        return [hide_in_spec(item, hidden, is_named) for item in spec]
    if not isinstance(spec, dict):
        return spec
    shown = {}
    for name, value in spec.items():
        is_literal = isinstance(value, str) and len(value) >= _SHORTEST_SECRET and "{{" not in value
        if is_named and is_literal and _NAME.match(name):
            shown[name] = HIDDEN
            if hidden is not None:
                hidden.append(value)
        else:
            has_names = is_named or name in ("headers", "query", "params")
            shown[name] = hide_in_spec(value, hidden, has_names)
    return shown


def scrubber(block: bytes, target: bytes, secrets: Iterable[bytes] = ()) -> Callable[[bytes], str]:
    """A function that hides `secrets` and a request's credentials, wherever they were copied."""
    values = [*secrets, *(value for _, value in _ARGUMENT.findall(target))]
    values += (value.split()[-1] for _, value in _HEADER.findall(block) if value.strip())
    values += (value for _, line in _COOKIES.findall(block) for _, value in _COOKIE.findall(line))
    longest_first = sorted({value.strip() for value in values}, key=len, reverse=True)

    def scrub(text: bytes) -> str:
        for value in longest_first:
            if len(value) >= _SHORTEST_SECRET:
                text = text.replace(value, HIDDEN.encode())
        return text.decode(errors="backslashreplace")

    return scrub
