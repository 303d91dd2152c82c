"""String functions give Python's answers, whatever characters the text holds."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasegate_core.expressions import (
    EvaluationError,
    ExpressionError,
    compile_expression,
    use_of_claims,
)

ALPHABET = "aB é€😀"


def evaluate(source, **claims):
    scope = SimpleNamespace(claims=claims, vars=claims, query_map=claims, client_cert=claims)
    return compile_expression(source)(scope)


@settings(derandomize=True, deadline=None)
@given(st.text(ALPHABET, max_size=40), st.text(ALPHABET, min_size=1, max_size=2), st.data())
def test_string_functions_count_characters(text, part, data):
    start = data.draw(st.integers(0, len(text)))
    end = data.draw(st.integers(start, len(text)))
    expected = {
        "substring(claims.start)": text[start:],
        "substring(claims.start, claims.end)": text[start:end],
        "substring(claims.start, size(claims.text))": text[start:],
        "charAt(claims.start)": text[start : start + 1],
        "indexOf(claims.part, claims.start)": text.find(part, start),
        "lastIndexOf(claims.part)": text.rfind(part),
        "split(claims.part)": text.split(part),
        "replace(claims.part, 'é')": text.replace(part, "é"),
        "reverse()": text[::-1],
        "trim()": text.strip(),
        "upperAscii()": text.encode().upper().decode(),
    }
    claims = {"text": text, "part": part, "start": start, "end": end}
    assert {call: evaluate(f"claims.text.{call}", **claims) for call in expected} == expected


@pytest.mark.parametrize("arguments", ["-1", "4", "0, 4", "2, 1"])
def test_a_substring_out_of_range_has_no_value(arguments):
    with pytest.raises(EvaluationError, match="out of range"):
        evaluate(f"'abc'.substring({arguments})")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("'a.substring(1)'.substring(0, 14)", "a.substring(1)"),
        (r"r'\d'.substring(0, 1) + '\'.substring('", "\\'.substring("),
        ("'''it's'''. // it's .substring(\n substring (0, 4).substring(1, 4)", "t's"),
        ("claims.substring", "a claim"),
    ],
)
def test_only_calls_of_substring_are_redirected(source, expected):
    assert evaluate(f"({source})", substring="a claim") == expected


def test_a_mistake_in_substring_is_reported_by_that_name():
    with pytest.raises(ExpressionError, match="'substring'"):
        compile_expression("request.path.substring('a')")


@pytest.mark.parametrize("variable", ["claims", "vars", "request.query", "client.cert"])
def test_text_does_not_end_at_a_nul(variable):
    values = {"user": "ann\0x", "role\0": "admin"}
    assert evaluate(f"{variable}.user == 'ann' || 'role' in {variable}", **values) is False
    assert evaluate(f"{variable}.user + ''", **values) == r"ann\x00x"


def test_nor_does_nested_text():
    assert evaluate("'admin' in claims.realm.roles", realm={"roles": ["admin\0x"]}) is False
    assert evaluate("vars.flags[true] + ''", flags={True: "a\0"}) == r"a\x00"


def test_only_the_names_of_real_headers_must_be_in_lower_case():
    assert evaluate("claims.headers['X-A'] == '1'", headers={"X-A": "1"}) is True


@pytest.mark.parametrize(
    ("source", "use"),
    [
        ("claims.sub", "needs"),
        ("claims['a-b'] + client.ip", "needs"),
        ("'admin' in claims.roles", "needs"),
        ("claims.?sub.orValue(client.ip)", "tests"),
        ("claims[?'sub'].orValue('')", "tests"),
        ("has(claims.sub) ? claims.sub : client.ip", "tests"),
        ("'sub' in claims && claims.sub != ''", "tests"),
        ("claims.size() > 0", "tests"),
        ("request.under('/claims.json') || request.query.claims == '' // claims.sub", None),
    ],
)
def test_the_use_of_claims(source, use):
    assert use_of_claims(source) == use
