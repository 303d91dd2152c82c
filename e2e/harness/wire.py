"""Either end of an HTTP/1.1 connection, byte by byte, with no code in common with the proxy."""

import json
import socket
from dataclasses import dataclass, field
from typing import Any, Self

PATIENCE = 15

Fields = list[tuple[str, str]]


@dataclass
class Message:
    """A request or response. Text is Latin-1, so that every byte survives."""

    line: str
    headers: Fields
    body: bytes = b""
    trailers: Fields = field(default_factory=list)

    @property
    def status(self) -> int:
        return int(self.line.split()[1])

    @property
    def method(self) -> str:
        return self.line.split()[0]

    @property
    def target(self) -> str:
        return self.line.split()[1]

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.headers if key.lower() == name.lower()]

    def header(self, name: str) -> str | None:
        """The value of a header that must not be repeated."""
        values = self.all(name)
        assert len(values) <= 1, f"{name} is repeated: {values}"
        return values[0] if values else None

    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def echoed(self) -> "Message":
        """The request as an `Echo` backend saw it."""
        assert self.status == 200, f"{self.line}: {self.body[:200]!r}"
        seen = self.json()
        return Message(
            seen["line"],
            [tuple(pair) for pair in seen["headers"]],
            seen["body"].encode("latin-1"),
            [tuple(pair) for pair in seen["trailers"]],
        )


def head(line: str, *headers: str) -> bytes:
    return "\r\n".join((line, *headers, "", "")).encode("latin-1")


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


class Wire:
    def __init__(self, sock: socket.socket, timeout: float | None = PATIENCE) -> None:
        self.socket = sock
        sock.settimeout(timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.socket.close()

    def send(self, *parts: bytes) -> None:
        self.socket.sendall(b"".join(parts))

    def respond(self, status: int = 200, *headers: str, body: bytes = b"") -> None:
        self.send(head(f"HTTP/1.1 {status} X", *headers, f"Content-Length: {len(body)}"), body)

    def _fill(self) -> None:
        if not (data := self.socket.recv(1 << 18)):
            raise ConnectionResetError(f"closed early, after {bytes(self._buffer[:200])!r}")
        self._buffer += data

    def read(self, count: int) -> bytes:
        while len(self._buffer) < count:
            self._fill()
        data = bytes(self._buffer[:count])
        del self._buffer[:count]
        return data

    def read_line(self) -> str:
        while (end := self._buffer.find(b"\r\n")) < 0:
            self._fill()
        return self.read(end + 2)[:-2].decode("latin-1")

    def read_to_end(self) -> bytes:
        """Everything until the peer closes or resets the connection."""
        try:
            while True:
                self._fill()
        except ConnectionError:
            return self.read(len(self._buffer))

    def _read_fields(self) -> Fields:
        pairs = (line.split(":", 1) for line in iter(self.read_line, ""))
        return [(name, value.strip(" \t")) for name, value in pairs]

    def read_head(self) -> Message:
        return Message(self.read_line(), self._read_fields())

    def read_chunk(self) -> bytes:
        """One chunk's data. After the last, which is empty, the trailers are still to be read."""
        data = self.read(int(self.read_line().partition(";")[0], 16))
        if data:
            assert self.read_line() == ""
        return data

    def read_body(self, message: Message) -> Message:
        is_response = message.line.startswith("HTTP/")
        if is_response and (message.status < 200 or message.status in (204, 304)):
            return message
        if "chunked" in (message.header("transfer-encoding") or "").lower():
            assert message.header("content-length") is None, "the message has two framings"
            message.body = b"".join(iter(self.read_chunk, b""))
            message.trailers = self._read_fields()
        elif (length := message.header("content-length")) is not None:
            message.body = self.read(int(length))
        elif is_response:
            message.body = self.read_to_end()
        return message

    def read_message(self) -> Message:
        return self.read_body(self.read_head())

    def request(
        self,
        target: str,
        host: str,
        *,
        method: str = "GET",
        headers: dict[str, str] | None = None,
        body: bytes | None = None,
    ) -> Message:
        lines = [f"Host: {host}", *(f"{name}: {value}" for name, value in (headers or {}).items())]
        if body is not None:
            lines.append(f"Content-Length: {len(body)}")
        self.send(head(f"{method} {target} HTTP/1.1", *lines), body or b"")
        return self.read_head() if method == "HEAD" else self.read_message()
