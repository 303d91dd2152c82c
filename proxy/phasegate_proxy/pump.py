"""Sends a streamed reply no faster than the client takes it."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing

from phasegate_proxy.upstream.interfaces import Sink

logger = logging.getLogger(__name__)


class Pump:
    def __init__(self, stream: AsyncGenerator[bytes, None], sink: Sink) -> None:
        self._may_send = asyncio.Event()
        self._may_send.set()
        self._is_aborted = False
        """A script's stream can catch its cancellation, but must not reach the sink after it."""
        self._task = asyncio.create_task(self._run(stream, sink))

    def pause_response(self) -> None:
        self._may_send.clear()

    def resume_response(self) -> None:
        self._may_send.set()

    def abort(self) -> None:
        self._is_aborted = True
        self._task.cancel()

    async def _run(self, stream: AsyncGenerator[bytes, None], sink: Sink) -> None:
        try:
            async with aclosing(stream):
                async for piece in stream:
                    if self._is_aborted:
                        return
                    sink.on_response_data(piece)
                    await asyncio.sleep(0)  # a stream that never waits must not own the worker
                    await self._may_send.wait()
        except Exception:
            logger.exception("a streamed reply failed")
            if not self._is_aborted:
                sink.on_failure(500, "the streamed reply failed")
        else:
            if not self._is_aborted:
                sink.on_response_end(b"")
