import gzip

import pytest
from memory_proxy import app

from e2e.harness.manifests import policy
from e2e.harness.wire import head

V1 = {"prefix": "/v1/", "to": "/v2/"}
STRIP = {"prefix": "/api", "to": "/"}
QUEUES = {"regex": "^/mq(/|$)(.*)", "to": "/$2"}


@pytest.mark.parametrize(
    ("settings", "target", "expected"),
    [
        (V1, "/v1/x?a=%26", "/v2/x?a=%26"),
        (V1, "/v1/", "/v2/"),
        (V1, "/v1", "/v2"),
        (V1, "/v10/x", "/v10/x"),
        (V1, "/%76%31/a%20b%2Fc", "/v2/a%20b%2Fc"),
        (V1, "//v1//x", "/v2//x"),
        (V1, "/y/../v1/x", "/v2/x"),
        (V1, "/v1/..%2Fadmin", None),
        (STRIP, "/api", "/"),
        (STRIP, "/api/x", "/x"),
        ({"prefix": "/", "to": "/base"}, "/", "/base/"),
        ({"prefix": "/", "to": "/ü b"}, "/x", "/%C3%BC%20b/x"),
        (QUEUES, "/mq/queues/%2F/a%20b%24c?x=%26", "/queues/%2F/a%20b%24c?x=%26"),
        (QUEUES, "/mq", "/"),
        (QUEUES, "/mq/a%3Fb%0D%0A", "/a%3Fb%0D%0A"),
        ({"regex": r"^/u/(\d+)", "to": "/users/$1"}, "/u/42/ignored", "/users/42"),
        ({"regex": "^/files(.*)", "to": "/public/$1"}, "/files../secret", None),
    ],
)
def test_path(start, settings, target, expected):
    response = start(app(policy(rewrite=[{"path": settings}]))).fetch(target)
    assert (response.sent and response.sent.target) == expected
    assert response.status == (200 if expected else 400)


ALIAS = {"alias": {"platform": "client"}}


@pytest.mark.parametrize(
    ("settings", "query", "expected"),
    [
        (ALIAS, "?platform=ios", "?platform=ios&client=ios"),
        (ALIAS, "?platform=ios&client=", "?platform=ios&client="),
        (ALIAS, "?pl%61tform=a+b%26&&x", "?pl%61tform=a+b%26&&x&client=a+b%26"),
        (ALIAS, "?", "?"),
        (ALIAS, "", ""),
        ({"remove": ["a b"]}, "?a+b=1&c=%7e&a%20b", "?c=%7e"),
        ({"remove": ["a"]}, "?a=1", ""),
        ({"set": {"a": "{{ request.query.b }}"}}, "?a=1&b=x%26y&a=2", "?b=x%26y&a=x%26y"),
        ({"set": {"user": "{{ claims.sub }}"}}, "?user=forged", ""),
    ],
)
def test_query(start, settings, query, expected):
    assert start(app(policy(rewrite=[{"query": settings}]))).fetch(f"/{query}").sent.target == (
        f"/{expected}"
    )


@pytest.mark.parametrize(
    ("to", "target", "expected"),
    [
        ("https://example.com{{ request.path }}", "/a%20b%3F", "https://example.com/a%20b%3F"),
        ("/{{ request.query.next }}", "/?next=/evil.example", "/evil.example"),
        ("{{ request.path }}/", "/%5Cevil.example", "/%5Cevil.example/"),
    ],
)
def test_redirect(start, to, target, expected):
    response = start(app(policy(rewrite=[{"redirect": {"to": to, "status": 308}}]))).fetch(target)
    assert (response.status, response.header("location")) == (308, expected)


def test_headers_can_replace_the_host_and_what_the_proxy_adds(start):
    changes = {"set": {"Host": "inner", "X-Forwarded-Proto": "https"}, "remove": ["Cookie"]}
    sent = start(app(policy(rewrite=[{"headers": changes}]))).fetch("/", "cookie: a").sent
    assert [sent.header(name) for name in ("host", "x-forwarded-proto", "cookie")] == [
        *("inner", "https", None)
    ]


def test_a_later_header_step_replaces_what_an_earlier_one_set(start):
    steps = [{"headers": {"add": {"X-A": "1"}}}, {"headers": {"set": {"X-A": "2"}}}]
    assert start(app(policy(access=steps))).fetch().sent.all("x-a") == ["2"]


@pytest.mark.parametrize(
    ("accepted", "extra", "expected"),
    [
        ("gzip", "X-A: b", "gzip"),
        ("gzip, br, zstd", "X-A: b", "zstd"),
        ("zstd;q=0.1, br;q=0.5", "X-A: b", "br"),
        ("*, zstd;q=0, br;q=0", "X-A: b", "gzip"),
        ("identity", "X-A: b", None),
        ("gzip", "Cache-Control: no-transform", None),
        ("gzip", "Content-Encoding: br", "br"),
    ],
)
def test_compress(start, accepted, extra, expected):
    lines = ["Content-Type: application/json; charset=utf-8", 'ETag: "1"', "Content-Length: 900"]
    answer = head("HTTP/1.1 200 OK", extra, *lines) + b"abc" * 300
    proxy = start(app(policy(response=[{"compress": {}}])))
    response = proxy.fetch("/", f"Accept-Encoding: {accepted}", answer=answer)
    assert response.header("content-encoding") == expected
    if expected == "gzip":
        assert gzip.decompress(response.body) == b"abc" * 300
        assert (response.header("etag"), response.header("vary")) == ('W/"1"', "Accept-Encoding")
