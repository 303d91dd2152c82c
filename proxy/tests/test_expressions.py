"""Expressions and templates, on the request type that the proxy gives them."""

import gc
import os

import pytest

from e2e.harness.processes import memory_mib
from e2e.harness.tools import REPOSITORY
from phasegate_core.expressions import (
    EvaluationError,
    ExpressionError,
    compile_expression,
)
from phasegate_core.expressions.scope import VARIABLES
from phasegate_core.paths import read_path
from phasegate_core.templates import compile_template
from phasegate_proxy.request import Request

HEADERS = (
    b"\r\nX-A: 1 \r\nx-a:\t2\r\nCookie: a=1; b=2\r\nCookie: a=3\r\nX-Empty:\r\nX-Odd: \xff"
    b"\r\nX-Ab: other"
)


@pytest.fixture
def sample():
    path = read_path(b"/Admin/%78")
    return Request(
        method=b"GET",
        host="example.com",
        path=path,
        original_path=path,
        query=b"?q=a+b&q=2&flag",
        headers=HEADERS,
        received_headers=HEADERS,
        client_ip="10.1.2.3",
        scheme="http",
        id=b"1",
        started=0,
        claims={"sub": "ann", "roles": ["admin"], "level": 3, "none": None},
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("request.method", "GET"),
        ("request.path", "/Admin/x"),
        ("request.under('/admin')", True),
        ("request.under('/adm')", False),
        ("request.headers['x-a']", "1, 2"),
        ("request.headers['x-empty']", ""),
        ("request.headers['x-odd']", "\\xff"),
        ("request.headers.cookie", "a=1; b=2; a=3"),
        ("request.cookies.a", "1"),
        ("request.query.q", "a b"),
        ("request.query.flag", ""),
        ("client.inCidr('10.0.0.0/8')", True),
        ("client.inCidr('2001:db8::/32')", False),
        ("claims.sub", "ann"),
        ("claims.roles", ["admin"]),
    ],
)
def test_a_bare_field_means_what_the_evaluator_makes_of_it(sample, source, expected):
    assert compile_expression(source)(sample) == expected
    assert compile_expression(f"({source})")(sample) == expected


@pytest.mark.parametrize("source", ["claims.missing", "request.headers['x']", "vars.unset"])
def test_what_is_missing_has_no_value(sample, source):
    for spelling in (source, f"({source})"):
        with pytest.raises(EvaluationError):
            compile_expression(spelling)(sample)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("request.pth == '/'", "request"),
        ("response.status == 200", "only in the response and log phases"),
        ("request.path", "must be true or false"),
        ("client.inCidr('10.0.0')", "not a network"),
        ("request.headers['X-A'] == '1'", "write 'x-a'"),
        ("!('X-A' in request.headers)", "write 'x-a'"),
        ("request.originalHeaders['X-A'] == '1'", "write 'x-a'"),
        ("request.method == 'post'", "write 'POST'"),
        ("request.method in ['PUT', 'delete']", "write 'DELETE'"),
        ("client.ip in ['10.0.0.1', '10.0.0.0/8']", "use client.inCidr"),
        ("request.under('/admin/*')", "no wildcard"),
        ("{{ claims.admin }}", "leave out the"),
        ("claims.a and claims.b", "write &&"),
        ("$remote_addr == '::1'", "use client.ip"),
        ("true && " * 2000 + "true", "at most"),
    ],
)
def test_a_mistake_is_found_before_any_request(source, cause):
    with pytest.raises(ExpressionError, match=cause):
        compile_expression(source, boolean=True)


def test_a_loop_that_the_client_sizes_is_bounded(sample):
    sample.claims = {"n": list(range(1000))}
    with pytest.raises(EvaluationError):
        compile_expression("claims.n.all(a, claims.n.all(b, a + b >= 0))")(sample)


def test_evaluating_leaves_no_memory_behind(sample):
    evaluate = compile_expression("'admin' in claims.roles && request.headers['x-a'] != ''")

    def memory_after(count):
        for _ in range(count):
            assert evaluate(sample) is True
        gc.collect()
        return memory_mib(os.getpid())

    warm = memory_after(2000)
    assert memory_after(20_000) - warm < 1


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("plain } text", b"plain } text"),
        ("{{claims.sub}}-{{ claims.level }}", b"ann-3"),
        ("{{ claims.roles }}", b'["admin"]'),
        ("{{ request.query.q | urlencode }}", b"a%20b"),
        ("{{ false || true }}", b"true"),
    ],
)
def test_templates(sample, source, expected):
    assert compile_template(source)(sample) == expected


def test_a_value_is_never_read_as_a_template(sample):
    sample.claims = {"sub": "{{ request.host }}"}
    assert compile_template("{{ claims.sub }}")(sample) == b"{{ request.host }}"


def test_a_null_fills_no_hole(sample):
    with pytest.raises(EvaluationError):
        compile_template("{{ claims.none }}")(sample)


def test_the_manual_lists_every_variable():
    page = (REPOSITORY / "docs/expressions.md").read_text()
    assert [name for name in VARIABLES if f"`{name}`" not in page] == []


def test_one_cookie_is_read_as_the_map_has_it(sample):
    sample.headers = b"\r\nCookie: ab=a; a; x=a=0;\ta = 1=2 ;e=\r\nCookie: a=3; o=\xff"
    expected = {"ab": "a", "x": "a=0", "a": "1=2", "e": "", "o": "\\xff"}
    assert sample.cookie_map == expected
    for name, value in expected.items():
        assert compile_expression(f"request.cookies.{name}")(sample) == value
    with pytest.raises(EvaluationError, match="has no 'b'"):
        compile_expression("request.cookies.b")(sample)
