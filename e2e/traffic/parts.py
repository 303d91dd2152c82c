"""What the traffic tests share: manifests and real clients."""

import contextlib
import ssl
import subprocess
import threading

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from e2e.harness import manifests
from e2e.harness.credentials import trusting_context
from e2e.harness.frames import Frames
from e2e.harness.manifests import HOST
from e2e.harness.processes import free_port
from e2e.harness.tools import tool

HOST_LINE = f"Host: {HOST}"
CURL_MODES = {
    "http1.0": ("http", "--http1.0"),
    "http1.1": ("http", "--http1.1"),
    "https1.1": ("https", "--http1.1"),
    "h2c": ("http", "--http2-prior-knowledge"),
    "h2": ("https", "--http2"),
}


def app(*endpoints, **options):
    return [manifests.ingress(), manifests.service("web", *endpoints, **options)]


def relayed(**settings):
    return manifests.policy(content={"proxy": settings})


def passed_through(backend, allowed=True):
    return [
        manifests.ingress("raw", "raw.test", {"/": "raw"}),
        manifests.service("raw", backend),
        manifests.policy("raw", "raw", tls={"passthrough": True}),
        manifests.platform_policy(tls={"allowPassthrough": allowed}),
    ]


def hello(name):
    outgoing = ssl.MemoryBIO()
    handshake = trusting_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name)
    with contextlib.suppress(ssl.SSLWantReadError):
        handshake.do_handshake()
    return outgoing.read()


def curl_command(gateway, mode, *options, target="/"):
    scheme, version = CURL_MODES[mode]
    port = gateway.https_port if scheme == "https" else gateway.http_port
    route = ["--noproxy", "*", "--connect-to", f"::127.0.0.1:{port}", "--insecure"]
    return [tool("curl"), "-qsS", version, *route, *options, f"{scheme}://{HOST}{target}"]


def curl(gateway, mode, *options, target="/", body=None):
    command = curl_command(gateway, mode, *options, target=target)
    return subprocess.run(command, input=body, stdout=subprocess.PIPE, check=True).stdout


class Http2Client(Frames):
    def __init__(self, wire):
        super().__init__()
        self.wire = wire
        wire.send(self.greeting(is_client=True))

    def read_until(self, condition):
        while not condition():
            data = self.wire.socket.recv(1 << 16)
            assert data, "the connection closed"
            self.receive(data)


class WebSocketEcho(contextlib.AbstractContextManager):
    host = "127.0.0.1"

    def __init__(self):
        self.port = free_port()
        self.close_codes = []
        self._server = serve(self._echo, self.host, self.port, max_size=None)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self._server.shutdown()

    def _echo(self, socket):
        with contextlib.suppress(ConnectionClosed):
            for message in socket:
                socket.send(message)
        self.close_codes.append(socket.close_code)


def open_websocket(gateway, *, tls=False):
    sock = (gateway.connect_tls(context=trusting_context()) if tls else gateway.connect()).socket
    sock.settimeout(None)
    return connect(f"ws://{HOST}/ws", sock=sock, max_size=None)


def echoes(socket, message="ping"):
    socket.send(message)
    return socket.recv(15) == message
