"""The two sides of a relay. Headers and trailers are blocks, as in `fields`."""

from enum import Enum, auto
from typing import Protocol


class Loss(Enum):
    """How an attempt failed, which decides whether it may be repeated."""

    UNREACHED = auto()
    """There was no connection, so the backend saw nothing."""
    DECLINED = auto()
    """The backend said that it did not start on the request."""
    STALE = auto()
    """A reused connection closed with no answer. The backend may have seen the request."""
    BROKEN = auto()


class ResponseSink(Protocol):
    def on_interim(self, status: int, headers: bytes) -> None: ...

    def on_response(
        self,
        status: int,
        reason: bytes,
        headers: bytes,
        length: int | None,
        data: bytes,
        ended: bool,
    ) -> None:
        """`length` is that of the body to come: 0 after HEAD, None if it is not known."""

    def on_response_data(self, data: bytes) -> None: ...
    def on_response_end(self, trailers: bytes) -> None: ...


class Sink(ResponseSink, Protocol):
    """Whoever asked for the relay."""

    def on_failure(self, status: int, cause: str) -> None:
        """The relay has given up, perhaps in the middle of the response."""


class Attempt(ResponseSink, Protocol):
    """The relay, as a backend connection sees it."""

    def on_loss(self, loss: Loss, cause: str) -> None: ...
    def pause_request(self) -> None: ...
    def resume_request(self) -> None: ...


class Upstream(Protocol):
    """A connection or stream that carries one request at a time."""

    def send_request(
        self,
        attempt: Attempt,
        method: bytes,
        target: bytes,
        headers: bytes,
        upgrade: bytes,
        length: int | None,
        data: bytes,
        ended: bool,
    ) -> None: ...

    def send_data(self, data: bytes) -> None: ...
    def send_end(self, trailers: bytes) -> None: ...
    def pause_reading(self) -> None: ...
    def resume_reading(self) -> None: ...

    def abort(self) -> None:
        """Drop the request. The attempt hears nothing more."""
