"""The PROXY header, on a real socket."""

import socket

import pytest

from e2e.harness import manifests
from e2e.harness.backends import Echo, Scripted
from e2e.harness.credentials import trusting_context
from e2e.harness.gateway import Gateway
from e2e.harness.wire import Wire, head
from e2e.traffic.parts import HOST_LINE, app, curl, hello, passed_through

V1 = b"PROXY TCP4 203.0.113.5 10.0.0.1 4711 443\r\n"
V2 = b"\r\n\r\n\0\r\nQUIT\n"
HEADERS = {
    V1: "203.0.113.5",
    b"PROXY TCP6 2001:db8::1 ::1 4711 443\r\n": "2001:db8::1",
    b"PROXY UNKNOWN\r\n": "127.0.0.1",
    V2
    + b"\x21\x11\x01\x0f"
    + bytes([203, 0, 113, 6])
    + bytes(8)
    + b"\x04\1\0"
    + bytes(256): "203.0.113.6",
    V2
    + b"\x21\x21\x00\x24"
    + bytes(10)
    + b"\xff\xff"
    + bytes([203, 0, 113, 7])
    + bytes(20): "203.0.113.7",
    V2 + b"\x20\x00\x00\x00": "127.0.0.1",
}
GET = head("GET / HTTP/1.1", HOST_LINE)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    arguments = ["--proxy-protocol", "--trusted-proxy", "127.0.0.1/32"]
    with Echo() as echo, Scripted() as raw:
        objects = app(echo), passed_through(raw)
        with Gateway(tmp_path_factory.mktemp("balanced"), objects, arguments=arguments) as gateway:
            gateway.raw = raw
            yield gateway.wait_ready()


def connect(port, source="127.0.0.1"):
    return Wire(socket.create_connection(("127.0.0.1", port), source_address=(source, 0)))


@pytest.mark.parametrize("header", HEADERS, ids=HEADERS.values())
def test_the_header_names_the_client(gateway, header):
    with connect(gateway.http_port) as client:
        client.send(header, GET)
        assert client.read_message().echoed.header("x-real-ip") == HEADERS[header]
    with connect(gateway.https_port) as plain:
        for piece in (header[:3], header[3:14], header[14:]):
            plain.send(piece)
            gateway.admin("/metrics")  # lets the worker see this piece by itself
        with Wire(trusting_context().wrap_socket(plain.socket)) as client:
            assert client.request("/", manifests.HOST).echoed.header("x-real-ip") == HEADERS[header]


@pytest.mark.parametrize("mode", ["http1.1", "h2c", "h2"])
def test_curl_as_the_balancer(gateway, mode):
    assert b'"203.0.113.9"' in curl(gateway, mode, "--haproxy-clientip", "203.0.113.9")


def test_the_client_behind_the_balancer_is_not_trusted(gateway):
    with connect(gateway.http_port) as client:
        client.send(V1, head("GET / HTTP/1.1", HOST_LINE, "X-Forwarded-For: 10.0.0.1"))
        assert client.read_message().echoed.header("x-forwarded-for") == "203.0.113.5"


def test_a_stranger_cannot_send_the_header_and_need_not(gateway):
    with connect(gateway.http_port, "127.0.0.2") as client:
        assert client.request("/", manifests.HOST).echoed.header("x-real-ip") == "127.0.0.2"
    with connect(gateway.http_port, "127.0.0.2") as client:
        client.send(V1, GET)
        assert client.read_message().status == 400


def test_the_balancer_must_send_it(gateway):
    with connect(gateway.http_port) as client:
        client.send(GET)
        assert client.read_to_end() == b""


def test_the_header_is_not_passed_through(gateway):
    greeting = hello("raw.test")
    with connect(gateway.https_port) as client:
        client.send(V1, greeting)
        with gateway.raw.accept() as upstream:
            assert upstream.read(len(greeting)) == greeting
