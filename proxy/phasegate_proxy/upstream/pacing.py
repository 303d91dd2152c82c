"""Holds a response to a number of bytes a second."""

import asyncio
from functools import partial
from time import monotonic
from typing import cast

from msgspec import Struct, field

from phasegate_proxy.upstream.interfaces import Sink
from phasegate_proxy.upstream.relay import Relay

_TICK = 0.05


class PacedRelay(Relay):
    """Its backend waits while the client is slow, or while there is a backlog."""

    pacer: "_Pacer" = cast("_Pacer", None)
    """Made by `start`."""

    def start(self) -> None:
        assert self.plan.bandwidth
        rate, free_bytes = self.plan.bandwidth
        self.sink = self.pacer = _Pacer(self.sink, self, rate, free_bytes + rate * _TICK)
        Relay.start(self)

    def abort(self) -> None:
        self.pacer.stop()
        Relay.abort(self)

    def pause_response(self) -> None:
        self.pacer.is_client_slow = True
        Relay.pause_response(self)

    def resume_response(self) -> None:
        self.pacer.is_client_slow = False
        if not self.pacer.backlog:
            Relay.resume_response(self)


class _Pacer(Struct, eq=False):
    sink: Sink
    relay: Relay
    rate: int
    credit: float
    credited_at: float = 0.0
    backlog: bytearray = field(default_factory=bytearray)
    ending: "partial[None] | None" = None
    timer: asyncio.TimerHandle | None = None
    is_client_slow: bool = False
    is_stopped: bool = False

    def stop(self) -> None:
        self.is_stopped = True
        if self.timer:
            self.timer.cancel()

    def on_interim(self, status: int, headers: bytes) -> None:
        self.sink.on_interim(status, headers)

    def on_failure(self, status: int, cause: str) -> None:
        self.sink.on_failure(status, cause)

    def on_response(
        self,
        status: int,
        reason: bytes,
        headers: bytes,
        length: int | None,
        data: bytes,
        ended: bool,
    ) -> None:
        self.credited_at = monotonic()
        if len(data) <= self.credit:
            self.credit -= len(data)
            self.sink.on_response(status, reason, headers, length, data, ended)
            return
        self.sink.on_response(status, reason, headers, length, b"", False)
        self.on_response_data(data)
        if ended:
            self.on_response_end(b"")

    def on_response_data(self, data: bytes) -> None:
        self.backlog += data
        if not self.timer:
            self._release()

    def on_response_end(self, trailers: bytes) -> None:
        self.ending = partial(self.sink.on_response_end, trailers)
        if not self.timer:
            self._release()

    def _release(self) -> None:
        self.timer = None
        if self.is_stopped:
            return
        now = monotonic()
        # A pause saves up a second's worth at most.
        earned = self.credit + (now - self.credited_at) * self.rate
        self.credit, self.credited_at = max(self.credit, min(earned, self.rate)), now
        piece = bytes(self.backlog[: int(self.credit)])
        del self.backlog[: len(piece)]
        self.credit -= len(piece)
        if piece:
            self.sink.on_response_data(piece)
        if self.is_stopped:
            return
        if self.backlog:
            Relay.pause_response(self.relay)
            self.timer = asyncio.get_running_loop().call_later(_TICK, self._release)
        elif self.ending:
            self.ending()
        elif self.relay.is_response_paused and not self.is_client_slow:
            Relay.resume_response(self.relay)
