"""Users' regular expressions. RE2 matches in linear time, so no pattern can stall a worker."""

from typing import Protocol, cast

import re2

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.max_mem = 1 << 20
_OPTIONS.dot_nl = True  # a decoded path can hold a line break


class Match(Protocol):
    def span(self, group: int = 0) -> tuple[int, int]: ...


class Pattern(Protocol):
    groups: int

    def search(self, text: bytes) -> Match | None: ...


def compile_pattern(source: str) -> Pattern:
    try:
        return cast(Pattern, re2.compile(source.encode(), _OPTIONS))
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"not a valid RE2 regular expression: {reason}") from None
