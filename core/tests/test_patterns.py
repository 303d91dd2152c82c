import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasegate_core.patterns import GaveUpError, compile_pattern


def groups(source, text):
    pattern = compile_pattern(source)
    span = pattern.search(text)
    return span and [text[slice(*span(n))].decode() for n in range(pattern.groups + 1)]


@pytest.mark.parametrize(
    ("source", "text", "expected"),
    [
        (r"^/(?!api)(.*)", b"/app", ["/app", "app"]),
        (r"^/(?!api)(.*)", b"/api", None),
        (r"(?<=/v)(\d++)", b"/x/v12/y", ["12", "12"]),
        (r"/(?<word>\w+)/\k<word>$", b"/x/ab/ab", ["/ab/ab", "ab"]),
        (r"^/users/{id}", b"/users/{id}", ["/users/{id}"]),
        (r"\x{41}\Q.*", b"zA.*", ["A.*"]),
        (r"(?x) a b # comment", b"cab", ["ab"]),
        (r"^/a|/b", b"/x/b", ["/b"]),
        (r"^/[(]a|/b", b"/x/b", ["/b"]),
        (r"(?i)^/API(/|$)(.*)", b"/api/a\nb", ["/api/a\nb", "/", "a\nb"]),
        (r"^/(a)?(b)?", b"/a", ["/a", "a", ""]),
    ],
)
def test_patterns_mean_what_they_do_in_pcre(source, text, expected):
    assert groups(source, text) == expected


@pytest.mark.parametrize(
    "source", ["(", "a)(b", "*", "(*LIMIT_MATCH=99999999)a", "a(*SKIP)b", "a(?R)?", "a" * 4097]
)
def test_a_bad_pattern_is_refused(source):
    with pytest.raises(ValueError, match="regular expression"):
        compile_pattern(source)


@pytest.mark.parametrize("length", [40, 4_000, 32_000])
def test_a_runaway_pattern_is_still_answered_if_it_needs_no_backtracking(length):
    assert groups(r"(a+)+$", b"a" * length + b"!") is None
    assert groups(r"session=(\w+)", b"x" * length + b" session=7") == ["session=7", "7"]


@pytest.mark.parametrize(
    ("source", "length"), [(r"(?=a)(a+)+$", 40), (r"(?=a)a*+\d", 16_000), (r"(a*)\1*\1*\d", 900)]
)
def test_other_runaway_patterns_give_up(source, length):
    with pytest.raises(GaveUpError):
        compile_pattern(source).search(b"a" * length + b"!")


def test_a_look_ahead_copes_with_the_longest_path():
    assert groups(r"^/(?!api)(.*)", b"/" + b"a" * 16_000)[1] == "a" * 16_000


atoms = st.sampled_from(["a", "b", "/", ".", r"\.", "[ab|]", "(a|b)", "(?!a)b", "(/|$)", "|", "^"])
pieces = st.builds(
    lambda atom, repeat: atom + repeat * (atom not in "|^"),
    atoms,
    st.sampled_from(["", "", "?", "*", "{0,2}"]),
)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from(["", "^"]), st.lists(pieces, max_size=5), st.text("ab/.", max_size=6))
def test_bounding_a_pattern_does_not_change_what_it_matches(anchor, parts, text):
    source = anchor + "".join(parts)
    pattern, expected = compile_pattern(source), re.search(source, text)
    span = pattern.search(text.encode())
    assert (span and span(0)) == (expected and expected.span())
    assert not span or text.startswith(pattern.prefix)
