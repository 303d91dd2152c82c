"""The `compress` response step."""

import gzip
import zlib

import brotli
import pytest
from memory_proxy import HOST, app

from e2e.harness import manifests
from e2e.harness.wire import chunk, head
from phasegate_proxy.steps.compress import zstd

TEXT = b"some words " * 100
DECODERS = {"gzip": gzip.decompress, "br": brotli.decompress, "zstd": zstd.decompress, None: bytes}
HTML = "Content-Type: text/html; charset=utf-8"


@pytest.fixture
def proxy(start):
    return start(app(manifests.policy(response=[{"compress": {}}])))


def answer(*headers, status=200, body=TEXT):
    return head(f"HTTP/1.1 {status} X", *headers, f"Content-Length: {len(body)}") + body


@pytest.mark.parametrize(
    ("accepted", "encoding"),
    [
        ("gzip, deflate, br, zstd", "zstd"),
        ("GZIP, br;q=0.5", "gzip"),
        ("br", "br"),
        ("*, zstd;q=0", "br"),
        ("gzip;Q=0.000", None),
        ("identity", None),
        ("", None),
    ],
)
def test_the_clients_preference_decides(proxy, accepted, encoding):
    response = proxy.fetch("/", f"Accept-Encoding: {accepted}", answer=answer(HTML))
    assert response.header("content-encoding") == encoding
    assert DECODERS[encoding](response.body) == TEXT
    assert response.header("vary") == "Accept-Encoding"


def test_what_described_the_old_bytes_is_weakened_or_dropped(proxy):
    stale = ['ETag: "1"', "Accept-Ranges: bytes", "Content-Digest: sha-256=:a:"]
    response = proxy.fetch("/", "Accept-Encoding: gzip", answer=answer(HTML, *stale))
    assert [response.header(line.partition(":")[0]) for line in stale] == ['W/"1"', None, None]


@pytest.mark.parametrize(
    "sent",
    [
        answer("Content-Type: image/png"),
        answer("Content-Type: text/event-stream"),
        answer(HTML, "Content-Encoding: compress"),
        answer(HTML, "Cache-Control: No-Transform"),
        answer(HTML, "Content-Range: bytes 0-1099/2000", status=206),
        answer(HTML, body=b"short"),
    ],
)
def test_what_must_not_change_is_left_alone(proxy, sent):
    response = proxy.fetch("/", "Accept-Encoding: gzip", answer=sent)
    assert sent.endswith(b"\r\n\r\n" + response.body)


def test_each_piece_of_a_stream_can_be_decoded_at_once(proxy):
    client = proxy.connect().send(head("GET / HTTP/1.1", HOST, "Accept-Encoding: gzip"))
    backend = proxy.asked().send(head("HTTP/1.1 200 OK", HTML, "Transfer-Encoding: chunked"))
    decoder, unread = zlib.decompressobj(31), client.take().partition(b"\r\n\r\n")[2]
    for piece in (b"first", b"second"):
        backend.send(chunk(piece))
        unread, decoded = unread + client.take(), b""
        while unread:
            size, _, rest = unread.partition(b"\r\n")
            decoded += decoder.decompress(rest[: int(size, 16)])
            unread = rest[int(size, 16) + 2 :]
        assert decoded == piece
