"""nginx configuration text as a tree of directives. crossplane does the lexing."""

import re
from collections.abc import Iterator

from crossplane.errors import NgxParserBaseException
from crossplane.lexer import _lex_file_object  # its public functions read only files
from msgspec import Struct

MAX_LENGTH = 65_536
MAX_DIRECTIVES = 500
"""Besides `allow` and `deny`."""

# The lexer stops in silence at an open quote or Lua block, so the text must reach this.
_END = "\0"
_COULD_BE_DIRECTIVE = re.compile(r"allow|deny|return|rewrite|internal|auth_[a-z_]+|limit_[a-z_]+")
_ESCAPE = re.compile(r"""\\(["'\\trn])""")
_ESCAPED = {"t": "\t", "r": "\r", "n": "\n"}


class UntranslatedError(ValueError):
    """No step does what this text does."""


class Directive(Struct, frozen=True):
    line: int
    name: str
    args: tuple[str, ...]
    block: list["Directive"] | None = None

    def expect(self, fewest: int, most: int | None = None) -> tuple[str, ...]:
        if not fewest <= len(self.args) <= (most or fewest):
            raise UntranslatedError("has the wrong number of arguments; is a ; missing?")
        return self.args

    def refuse_swallowed(self) -> None:
        """One that takes any arguments would, without its `;`, swallow the next: maybe a guard."""
        if any(map(_COULD_BE_DIRECTIVE.fullmatch, self.args)):
            raise UntranslatedError("runs on into another directive; is a ; missing?")


def parse(text: str) -> list[Directive]:
    if len(text) > MAX_LENGTH:
        raise UntranslatedError(f"is longer than {MAX_LENGTH:,} characters")
    blocks: list[list[Directive]] = [[]]
    words: list[str] = []
    first_line = 0
    for token, line, quoted in _tokens(text.replace(_END, " ")):
        if token == _END:
            if words:
                raise UntranslatedError(f"line {first_line}: `{words[0][:50]}` lacks its ;")
            if len(blocks) > 1:
                raise UntranslatedError(f"line {blocks[-2][-1].line}: this block is not closed")
            if sum(each.name not in ("allow", "deny") for each in walk(blocks[0])) > MAX_DIRECTIVES:
                raise UntranslatedError(f"has more than {MAX_DIRECTIVES} directives")
            return blocks[0]
        if quoted or token not in (";", "{", "}"):
            first_line = first_line if words else line
            words.append(_ESCAPE.sub(lambda found: _ESCAPED.get(found[1], found[1]), token))
        elif token == "}" and not words and len(blocks) > 1:
            blocks.pop()
        elif token != "}" and words:
            inner: list[Directive] | None = [] if token == "{" else None
            blocks[-1].append(Directive(first_line, words[0], tuple(words[1:]), inner))
            blocks += [] if inner is None else [inner]
            words = []
        else:
            raise UntranslatedError(f"line {line}: unexpected {token}")
    raise UntranslatedError("a quote or a Lua block is not closed")


def walk(directives: list[Directive]) -> Iterator[Directive]:
    pending = directives[::-1]
    while pending:
        yield (directive := pending.pop())
        pending += reversed(directive.block or ())


def _tokens(text: str) -> Iterator[tuple[str, int, bool]]:
    try:
        for token, line, quoted in _lex_file_object([f"{text}\n\n{_END} "]):
            if quoted:
                yield token, line, True
            elif token.startswith("#"):
                continue
            elif re.search(r"\$\{(?!\w+\})", token):
                raise UntranslatedError(f"line {line}: a ${{ has no name and closing }}")
            else:  # the lexer takes the blank after `${name}` for a part of the word
                yield from ((word, line, False) for word in re.split(r"(?<=\})\s+", token) if word)
    except NgxParserBaseException as error:
        raise UntranslatedError(f"line {error.lineno}: {error.strerror}") from None
