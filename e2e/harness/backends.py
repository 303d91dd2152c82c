"""Backends on loopback: one that a test scripts by hand, and one that echoes."""

import contextlib
import json
import select
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Self

from e2e.harness.processes import free_port
from e2e.harness.wire import PATIENCE, Message, Wire


class Scripted:
    """A listener. The test accepts each connection and plays the backend's part itself."""

    def __init__(self, host: str = "127.0.0.1", port: int | None = None) -> None:
        self.host, self.port = host, port or free_port()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, self.port), family=family, backlog=1024)
        self._listener.settimeout(PATIENCE)
        self._sockets: list[socket.socket] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def accept(self) -> Wire:
        self._sockets.append(self._listener.accept()[0])
        return Wire(self._sockets[-1])

    @property
    def has_caller(self) -> bool:
        return bool(select.select([self._listener], [], [], 0)[0])

    def close(self) -> None:
        """Stop as a dying process would: refuse new connections and end the open ones."""
        for sock in (self._listener, *self._sockets):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
            sock.close()


class Echo(Scripted):
    """Describes each request in its answer (see `Message.echoed`) and names itself in X-Backend.

    `answer(wire, request)` replaces that answer.
    """

    def __init__(
        self,
        name: str = "web",
        host: str = "127.0.0.1",
        port: int | None = None,
        *,
        tls: ssl.SSLContext | None = None,
        answer: Callable[[Wire, Message], None] | None = None,
    ) -> None:
        super().__init__(host, port)
        self.name = name
        self.requests: list[Message] = []
        self.answer = answer or self.echo
        self._tls = tls
        self._listener.settimeout(None)
        threading.Thread(target=self._accept_all, daemon=True).start()

    @property
    def connections(self) -> int:
        """How many connections have been accepted so far."""
        return len(self._sockets)

    def echo(self, wire: Wire, request: Message) -> None:
        seen = {**vars(request), "body": request.body.decode("latin-1")}
        body = b"" if request.method == "HEAD" else json.dumps(seen).encode()
        wire.respond(200, "Content-Type: application/json", f"X-Backend: {self.name}", body=body)

    def _accept_all(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                if self._tls:
                    sock = self._tls.wrap_socket(sock, True, do_handshake_on_connect=False)
                self._sockets.append(sock)
                threading.Thread(target=self._serve, args=(sock,), daemon=True).start()

    def _serve(self, sock: socket.socket) -> None:
        with contextlib.suppress(OSError), Wire(sock, timeout=None) as wire:
            while True:
                request = wire.read_head()
                if request.header("expect"):
                    wire.send(b"HTTP/1.1 100 Continue\r\n\r\n")
                self.requests.append(wire.read_body(request))
                self.answer(wire, request)
