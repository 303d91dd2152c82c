"""Short texts that a regular expression is likely to match. The caller checks whether it does."""

import re
import warnings
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_MAX_GROUPS = 9
_MAX_REPEATS = 64


def samples(pattern: str, mark: str) -> Iterator[str]:
    """The plainest text, and then for each group the same with `mark` as that group."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _parser.parse(pattern)
    except (re.error, RecursionError, OverflowError):  # syntax that only PCRE has
        yield re.split(r"[^\w/~-]", pattern.removeprefix("(?i)").lstrip("^"))[0]
        return
    yield _spell(tree, {})
    for group in range(1, min(tree.state.groups, _MAX_GROUPS + 1)):
        yield _spell(tree, {group: mark})
        yield _spell(tree, {group: f"/{mark}"})


def _spell(tree: Any, groups: dict[int, str]) -> str:
    text = ""
    for operation, value in tree:
        match operation.name:
            case "LITERAL":
                text += chr(value)
            case "ANY" | "NOT_LITERAL":
                text += "x"
            case "IN":
                text += _member(*value[0])
            case "BRANCH":
                text += _spell(value[1][0], groups)
            case "SUBPATTERN":
                text += groups.get(value[0]) or _spell(value[3], groups)
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                once = _spell(value[2], groups)
                is_marked = any(mark in once for mark in groups.values())
                text += once if is_marked else (once * min(value[0], _MAX_REPEATS))[:1024]
    return text


def _member(operation: Any, value: Any) -> str:
    """A character of a class, going by its first item."""
    match operation.name:
        case "LITERAL":
            return chr(value)
        case "RANGE":
            return chr(value[0])
    return "1" if "DIGIT" in str(value) and "NOT" not in str(value) else "x"
