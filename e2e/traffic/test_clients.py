"""curl, h2load and a WebSocket library, as users run them."""

import json
import os
import re
import subprocess

import pytest

from e2e.harness import manifests
from e2e.harness.processes import wait_until
from e2e.harness.wire import chunk, head
from e2e.traffic.parts import (
    CURL_MODES,
    WebSocketEcho,
    app,
    curl,
    curl_command,
    echoes,
    open_websocket,
    relayed,
)


@pytest.mark.parametrize("mode", CURL_MODES)
def test_curl(gateway, echo, mode):
    gateway.apply(app(echo))
    cookie = "a=" + "v" * 16 * 1024
    said = curl(gateway, mode, "-H", f"Cookie: {cookie}", "-w", "\n%{http_version}", target="/a?b")
    seen, version = said.split(b"\n")
    assert version == (b"2" if mode.startswith("h2") else b"1.1")
    assert json.loads(seen)["line"] == "GET /a?b HTTP/1.1"
    assert echo.requests[-1].header("cookie") == cookie
    assert re.match(rb"HTTP/\S+ 200", curl(gateway, mode, "--head"))

    echo.answer = lambda wire, request: wire.respond(body=request.body)
    body = os.urandom(3_000_000)
    assert curl(gateway, mode, "--data-binary", "@-", body=body) == body
    if mode != "http1.0":
        assert curl(gateway, mode, "--upload-file", "-", body=body) == body


@pytest.mark.parametrize("mode", ["http1.1", "https1.1", "h2"])
def test_curl_hears_a_refusal_of_its_upload(gateway, echo, mode):
    gateway.apply(app(echo), relayed(maxBodySize="1Mi"))
    options = ["-H", "Expect:", "--data-binary", "@-"]
    assert curl(gateway, mode, *options, body=bytes(20_000_000)).startswith(b"413")


@pytest.mark.parametrize("mode", CURL_MODES)
def test_curl_sees_each_event_at_once_and_notices_a_broken_stream(gateway, backend, own, mode):
    gateway.apply(app(backend), manifests.policy(response=[{"compress": {}}]))
    command = curl_command(gateway, mode, "--no-buffer", "--compressed")
    client = own(subprocess.Popen(command, stdout=subprocess.PIPE))
    with backend.accept() as upstream:
        upstream.read_message()
        lines = ["Content-Type: text/event-stream", "Transfer-Encoding: chunked"]
        upstream.send(head("HTTP/1.1 200 OK", *lines), chunk(b"data: 1\n"))
        assert client.stdout.readline() == b"data: 1\n"
    assert client.wait(15) != 0


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd"])
def test_curl_reads_what_is_compressed(gateway, echo, encoding):
    text = b"".join(b"line %d\n" % number for number in range(100_000))
    echo.answer = lambda wire, _: wire.respond(200, "Content-Type: text/plain", body=text)
    gateway.apply(app(echo), manifests.policy(response=[{"compress": {}}]))
    assert len(curl(gateway, "h2", "-H", f"Accept-Encoding: {encoding}")) < len(text) / 3
    if encoding != "br":  # this curl is built without it
        assert curl(gateway, "h2", "--compressed", "-H", f"Accept-Encoding: {encoding}") == text


@pytest.mark.debian
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("options", [["-m32"], ["-m8", "-w10", "-d", __file__], ["--h1", "-m4"]])
def test_h2load(gateway, echo, scheme, options):
    gateway.apply(app(echo))
    port = gateway.https_port if scheme == "https" else gateway.http_port
    command = ["h2load", "-n1000", "-c4", *options, f"--connect-to=127.0.0.1:{port}"]
    said = subprocess.check_output([*command, f"{scheme}://{manifests.HOST}/"], text=True)
    assert "1000 succeeded, 0 failed" in said
    assert len(echo.requests) == 1000


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("app_protocol", [None, "kubernetes.io/ws", "kubernetes.io/h2c"])
def test_a_websocket(gateway, own, tls, app_protocol):
    backend = own(WebSocketEcho())
    policy = manifests.policy(content={"proxy": {"maxBodySize": 10}}, response=[{"compress": {}}])
    gateway.apply(app(backend, app_protocol=app_protocol), policy)
    with open_websocket(gateway, tls=tls) as socket:
        assert echoes(socket, "h\xe9llo")
        assert echoes(socket, os.urandom(2_000_000))
        assert socket.ping().wait(15)
        socket.close(4000)
    assert wait_until(lambda: backend.close_codes) == [4000]


def test_a_websocket_outlives_any_change(gateway, own):
    backend = own(WebSocketEcho())
    gateway.apply(app(backend))
    with open_websocket(gateway) as socket:
        for objects in (
            [app(backend), manifests.ingress("other", "other.example.com")],
            [app(backend), manifests.ingress("other", "other.example.com", {"/a": "web"})],
            [app(backend), relayed(timeouts={"read": "1s"})],
            [],
        ):
            gateway.apply(objects)
            assert echoes(socket)


def test_a_silent_websocket_ends_at_the_idle_timeout(gateway, own):
    backend = own(WebSocketEcho())
    gateway.apply(app(backend), relayed(timeouts={"idle": "200ms"}))
    with open_websocket(gateway):
        assert wait_until(lambda: backend.close_codes) == [1006]
