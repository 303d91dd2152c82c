"""What can be read off an expression's text, since the binding gives no syntax tree."""

import re
from typing import Literal

_TEXT_OR_COMMENT = re.compile(
    r"""[rR][bB]?('{3}|"{3}|['"]).*?\1|('{3}|"{3}|['"])(?:\\.|[^\\])*?\2|//[^\n]*""", re.DOTALL
)
_CLAIMS = re.compile(r"(?<![\w.])claims\b")
_CLAIM_TAKEN_FOR_GRANTED = re.compile(r"(?<![\w.])claims\s*(?:\.\s*\w++(?!\s*\()|\[(?!\s*\?))")
_HAS_CLAIM = re.compile(r"\bhas\s*\(\s*claims\b")


def code_of(source: str) -> str:
    """`source` with its string literals and comments blanked out, and all else where it was."""
    return _TEXT_OR_COMMENT.sub(lambda found: " " * len(found[0]), source)


def use_of_claims(source: str) -> Literal["needs", "tests"] | None:
    """An expression only tests `claims` if it provides for a claim's absence anywhere."""
    code = code_of(source) if "claims" in source else ""
    mentions = len(_CLAIMS.findall(code))
    if not mentions:
        return None
    is_unwary = mentions == len(_CLAIM_TAKEN_FOR_GRANTED.findall(code))
    return "needs" if is_unwary and not _HAS_CLAIM.search(code) else "tests"
