"""A TCP relay that a test can cut."""

import contextlib
import socket
import threading
import time
from typing import Self

from e2e.harness.processes import free_port


class Relay:
    """Passes connections to its ports in turn, as a Service does, until it is cut."""

    def __init__(self, *ports: int, latency: float = 0) -> None:
        self._latency = latency
        self.ports = list(ports)
        self.port = free_port()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._sockets: list[socket.socket] = []
        self._is_cut = False
        self._lock = threading.Lock()
        threading.Thread(target=self._accept_all, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sockets.append(self._listener)
        self.cut()

    def cut(self) -> None:
        with self._lock:
            self._is_cut = True
            while self._sockets:
                _hang_up(self._sockets.pop())

    def mend(self) -> None:
        self._is_cut = False

    def _accept_all(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._join(self._listener.accept()[0])

    def _join(self, near: socket.socket) -> None:
        with self._lock, contextlib.suppress(OSError):
            if not self._is_cut:
                self.ports.append(self.ports.pop(0))
                far = socket.create_connection(("127.0.0.1", self.ports[-1]))
                self._sockets += near, far
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=_copy, args=(*ends, self._latency), daemon=True).start()
                return
        _hang_up(near)


def _copy(source: socket.socket, target: socket.socket, latency: float) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            time.sleep(latency)
            target.sendall(data)
    _hang_up(target)


def _hang_up(sock: socket.socket) -> None:
    with contextlib.suppress(OSError), sock:
        sock.shutdown(socket.SHUT_RDWR)
