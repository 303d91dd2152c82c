"""The HTTP calls that steps and scripts make. Only a worker needs the client that makes them."""

import ssl
from typing import Protocol

from msgspec import Struct

MAX_BODY = 2**20


class OutboundError(Exception):
    def __init__(self, cause: str, *, timed_out: bool = False) -> None:
        super().__init__(cause)
        self.timed_out = timed_out


class NotCalled(Exception):
    """The step needs an answer from outside, and this process asks for none."""


class Answer(Struct, frozen=True):
    status: int
    headers: bytes
    """A block, as in `fields`."""
    body: bytes = b""


class Outbound(Protocol):
    async def fetch(
        self,
        method: str,
        url: str,
        *,
        tenant: bool,
        headers: bytes = b"",
        body: bytes | None = None,
        within: float = 5.0,
        limit: int = MAX_BODY,
        tls: ssl.SSLContext | None = None,
    ) -> Answer:
        """One call to `url`, which is already escaped, with a block of `headers`.

        `tenant` says that a tenant chose the destination. A `limit` of 0 ignores the body.
        A redirect is returned, not followed. Raises `OutboundError`.
        """


class Offline:
    """For running steps with no effect outside the process."""

    async def fetch(self, method: str, url: str, **_: object) -> Answer:
        raise NotCalled(url)
