"""Finds a running gateway, and puts questions to it."""

import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httptools
import msgspec

from phasegate_cli.options.target import Target
from phasegate_cli.options.values import address, fail, parsed
from phasegate_core import inspection
from phasegate_core.inspection import Question, Report, Survey

_USUAL_PORT = 9090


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
        self.body = b""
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


def find_gateway(target: Target) -> Link:
    if target.admin:
        return _local(*parsed("admin", address, target.admin))
    is_plugin = Path(sys.argv[0]).name.startswith("kubectl")
    if not (any(target) or is_plugin) and (link := _on_this_machine()):
        return link
    from phasegate_cli.live.cluster import cluster_link  # slow to import

    return cluster_link(target)


def _on_this_machine() -> Link | None:
    """A `phasegate run` to ask, or None if it is for the cluster to answer."""
    has_cluster = _has_cluster()
    folder = _token_file(0).parent
    ports = [path.name.removeprefix("admin-") for path in folder.glob("admin-*")]
    wanted = [_USUAL_PORT] if has_cluster else map(int, filter(str.isdecimal, ports))
    running = list(filter(None, map(_running, sorted(wanted))))
    if len(running) > 1:
        names = ", ".join(link.name for link in running)
        raise LiveError(f"there are several gateways ({names}); choose one with --admin")
    if not (running or has_cluster):
        raise LiveError("there is no kubeconfig, and no `phasegate run` on this machine")
    return running[0] if running else None


def _has_cluster() -> bool:
    variables = ("KUBECONFIG", "KUBERNETES_SERVICE_HOST")
    return any(map(os.environ.get, variables)) or os.path.exists(
        os.path.expanduser("~/.kube/config")
    )


def _token_file(port: int) -> Path:
    return Path(os.path.expanduser(inspection.local_token_file(os.environ, port)))


def _local(host: str, port: int) -> Link:
    name = f"the proxy at {host}:{port}"
    token = os.environ.get("PHASEGATE_ADMIN_TOKEN", "").strip()
    if not token and host in ("", "localhost", "127.0.0.1", "::1"):
        with suppress(OSError):
            token = _token_file(port).read_text()
    if not (token.isascii() and token.isprintable() and token):
        raise LiveError(
            f"there is no token for {name}: it is not a `phasegate run` of this user, "
            "and PHASEGATE_ADMIN_TOKEN does not hold one"
        )
    return Link(name, token.encode(), partial(send_directly, host, port))


def _running(port: int) -> Link | None:
    """A proxy that was killed leaves its token behind."""
    with suppress(LiveError):
        if _token_file(port).exists():
            link = _local("127.0.0.1", port)
            link.ask(Survey())
            return link
    return None
