"""Puts questions to a running gateway's admin port."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import httptools
import msgspec

from phasegate_cli.views.terminal import fail
from phasegate_core import inspection
from phasegate_core.inspection import Question, Report


class LiveError(Exception):
    """Why there is no answer, in words for the user."""


@contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except LiveError as error:
        fail(error)


class Response:
    def __init__(self) -> None:
        self.body = bytearray()
        self.is_complete = False
        self._parser = httptools.HttpResponseParser(self)
        self.feed = self._parser.feed_data

    @property
    def status(self) -> int:
        return self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        self.body += data

    def on_message_complete(self) -> None:
        self.is_complete = True


class Link(NamedTuple):
    name: str
    token: bytes
    send: Callable[[bytes, float], Response]
    """Takes a whole request, and the seconds to wait. Raises `OSError`."""
    advice: str = ""

    def ask(self, question: Question) -> Report:
        body = msgspec.json.encode(question)
        head = (
            f"POST {inspection.PATH} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
            f"{inspection.TOKEN_HEADER}: {self.token.decode()}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n"
        )
        seconds = inspection.duration(question) + 3 * inspection.PATIENCE
        try:
            response = self.send(head.encode() + body, seconds)
        except (OSError, httptools.HttpParserError) as error:
            cause = str(error) or "timed out"
            raise LiveError(f"{self.name} does not answer ({cause}){self.advice}") from None
        if response.status != 200:
            cause = response.body[:200].decode(errors="replace").partition("\n")[0]
            raise LiveError(f"{self.name} answered {response.status}: {cause!r}")
        try:
            return msgspec.json.decode(response.body, type=Report)
        except msgspec.DecodeError as error:
            raise LiveError(
                f"{self.name} is of another release, or not Phasegate: {error}"
            ) from None


def send_directly(host: str, port: int, request: bytes, seconds: float) -> Response:
    response = Response()
    with socket.create_connection((host or "127.0.0.1", port), seconds) as connection:
        connection.sendall(request)
        while not response.is_complete:
            if not (data := connection.recv(2**20)):
                raise ConnectionError("it hung up")
            response.feed(data)
    return response
