"""Users' regular expressions, in PCRE's syntax, with a bound on the time that a match takes.

PCRE2 matches first. One of its steps can scan the whole text, so the longer the text, the fewer
steps it is allowed. If they run out, RE2 matches in linear time, unless the pattern uses what RE2
lacks, such as a look-ahead. Then the pattern gives up.

Nearly every match ends within a small first allowance and reads no clock. The others are charged
to their request, so that many costly patterns together cannot stall a worker either.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from time import thread_time
from typing import Any, Protocol

import re2
from pcre2 import _cy as pcre2  # its public wrapper always reads `\x{41}` as JavaScript does

MAX_LENGTH = 4096

MAX_SECONDS = 0.02
"""Of CPU time for one request. Past it, no costly match starts."""

_QUICK_BITS, _FULL_BITS = 18, 23
"""The two allowances: a match may take 2**bits steps times bytes of text."""
_SHORT_TEXT_BITS = 8
_RE2_WORK = 1 << 20
"""Instructions of RE2's program times bytes of text."""

_ALT_BSUX = 0x2
_CONTEXT = pcre2.create_match_context()

_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\c?.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]|\(\?#[^)]*\)|.", re.DOTALL
)
_PLAIN = re.compile(r"(?:[\w/~%@:,;=!&'-]|\\[^\w\s])*+", re.ASCII)
_EXTENDED = re.compile(r"\(\?[a-zA-Z^]*x")
# These would see that `Pattern._matcher` has wrapped the pattern, or undo its limit.
_WHOLE_MATCH_CONTROL = re.compile(r"\(\*|\(\?[R0]\)|\\g[<']0")
_PRINTABLE = re.compile(rb"[ -~]*").fullmatch


class GaveUpError(Exception):
    """The match needs more work than it is allowed. That is neither a yes nor a no."""


Spans = Callable[[int], tuple[int, int]]
"""A match: the start and end of each group, or -1 twice for one that took no part."""


class Payer(Protocol):
    pattern_seconds: float


class Pattern:
    def __init__(self, source: str) -> None:
        if len(source) > MAX_LENGTH:
            raise ValueError(f"a regular expression may have at most {MAX_LENGTH} characters")
        self._source = source
        code = _compile(source)
        self.groups: int = pcre2.pattern_capture_count(code)
        self.names: dict[str, int] = pcre2.pattern_name_dict(code)
        tokens = list(_TOKEN.finditer(source))
        if any(_WHOLE_MATCH_CONTROL.match(source, token.start()) for token in tokens):
            raise ValueError("a regular expression cannot use (*VERBS) or recurse into itself")
        body = source.removeprefix("(?i)")
        self._anchored = (
            body.startswith("^")
            and not _EXTENDED.search(body)
            and "|" not in _outside_groups(token[0] for token in tokens)
        )
        self.prefix = _plain_start(body[1:]) if self._anchored else ""
        """Every text that matches starts with this, give or take letter case."""
        self._matchers: dict[int, Any] = {}
        self._matcher(_QUICK_BITS - _SHORT_TEXT_BITS)

    def search(self, text: bytes, payer: Payer | None = None) -> Spans | None:
        """Raises `GaveUpError`."""
        try:
            return self._search(text, _QUICK_BITS)
        except pcre2.LibraryError:
            if payer and payer.pattern_seconds > MAX_SECONDS:
                raise GaveUpError("this request's patterns have used up their time") from None
        started = thread_time()
        try:
            return self._search(text, _FULL_BITS)
        except pcre2.LibraryError:
            return self._search_linearly(text)
        finally:
            if payer:
                payer.pattern_seconds += thread_time() - started

    def _search(self, text: bytes, work_bits: int) -> Spans | None:
        length = len(text)
        step_bits = work_bits - _SHORT_TEXT_BITS - (length >> _SHORT_TEXT_BITS).bit_length()
        code = self._matchers.get(step_bits) or self._matcher(step_bits)
        found = pcre2.match(code, text, length, 0, _CONTEXT)[0]
        return found and partial(pcre2.match_substring_span_bynumber, found, text)

    def _matcher(self, step_bits: int) -> Any:
        steps = 1 << max(step_bits, 0)
        # PCRE2 counts afresh at each starting position, so there must be only one.
        skip = "" if self._anchored else r"\A.*?\K"
        # The ending closes an open `\Q` or a comment.
        code = _compile(f"(*LIMIT_MATCH={steps}){skip}(?:{self._source}\\E(?x)\n)", jit=True)
        self._matchers[step_bits] = code
        return code

    def _search_linearly(self, text: bytes) -> Spans | None:
        linear = self._linear
        # The two engines differ on line breaks and on the case of bytes outside ASCII.
        if not linear or linear.programsize * len(text) > _RE2_WORK or not _PRINTABLE(text):
            raise GaveUpError(f"{self._source[:100]!r} gave up on {len(text)} bytes")
        found = linear.search(text)
        return found.span if found else None

    @cached_property
    def _linear(self) -> Any:
        if "{," in self._source or r"\v" in self._source:  # RE2 gives these another meaning
            return None
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        options.log_errors = False
        options.max_mem = 1 << 20
        try:
            return re2.compile(self._source.encode(), options)
        except re2.error:
            return None


@lru_cache(maxsize=4096)
def compile_pattern(source: str) -> Pattern:
    """It matches bytes, anywhere in the text. Start with `(?i)` to ignore letter case."""
    return Pattern(source)


def location_pattern(path: str) -> Pattern:
    """A regex location's pattern: it matches from the start of the path, in any letter case."""
    return compile_pattern(f"(?i)^{path}")


def _compile(source: str, *, jit: bool = False) -> Any:
    try:
        # A decoded path can hold a line break, which must not stop `.*`.
        code = pcre2.compile(source.encode(), pcre2.CompileOption.DOTALL, _ALT_BSUX)
    except pcre2.LibraryError as error:
        reason = error.msg.rpartition("; ")[2]
        raise ValueError(f"not a valid regular expression: {reason}") from None
    if jit:
        with suppress(pcre2.LibraryError):  # where memory cannot be executable, it interprets
            pcre2.jit_compile(code)
    return code


def _outside_groups(tokens: Iterator[str]) -> Iterator[str]:
    depth = 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if not depth:
            yield token


def _plain_start(source: str) -> str:
    plain = _PLAIN.match(source)
    text = re.sub(r"\\(.)", r"\1", plain[0] if plain else "")
    rest = source[plain.end() if plain else 0 :]
    # A quantifier can make the last character optional, even from behind a comment.
    return text[:-1] if rest.startswith(("?", "*", "{", "(?#", r"\E", r"\Q")) else text
