"""The supervisor's hold on one worker process."""

import asyncio
import multiprocessing
import socket
from collections import deque
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from phasegate_proxy.limiter import LimiterSettings
from phasegate_proxy.processes.control import Channel, Done, Message, Ping
from phasegate_proxy.settings import ProxySettings

PING_SECONDS = 5.0
STUCK_SECONDS = 30.0

# Workers fork from one process that has imported everything: they start at once, share its
# memory, and have the same keys for TLS session tickets.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["phasegate_proxy.processes.worker"])


def _run(*arguments: Any) -> None:
    # Only here, as the supervisor has no use for all that it imports.
    from phasegate_proxy.processes import worker

    worker.main(*arguments)


class WorkerProcess:
    def __init__(self, process: BaseProcess, channel: Channel) -> None:
        self.process = process
        self.is_configured = False
        self._channel = channel
        self._calls: deque[asyncio.Future[None]] = deque()
        self.has_ended = False

    @classmethod
    async def start(
        cls,
        settings: ProxySettings,
        limiter_settings: LimiterSettings,
        index: int,
        listeners: dict[str, socket.socket],
    ) -> "WorkerProcess":
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = (settings, limiter_settings, index, theirs, listeners)
            process = _processes.Process(target=_run, args=arguments)
            await asyncio.to_thread(process.start)
        return cls(process, await Channel.open(ours))

    def call(self, message: Message) -> asyncio.Future[None]:
        """Done when the worker has answered, or has gone."""
        answer = asyncio.get_running_loop().create_future()
        if self.has_ended:
            answer.set_result(None)
        else:
            self._calls.append(answer)
            self._channel.send(message)
        return answer

    async def attend(self, receive: Callable[[Message], None]) -> int | None:
        """Listen to the worker until it ends, and return its exit code."""
        watchdog = asyncio.create_task(self._kill_if_stuck())
        try:
            async for message in self._channel.messages():
                if isinstance(message, Done):
                    self._answer()
                else:
                    receive(message)
        finally:
            self.has_ended, self.is_configured = True, False
            watchdog.cancel()
            while self._calls:
                self._answer()
            await self._channel.close()
            await asyncio.to_thread(self.process.join, 1)
            self.process.kill()
        return self.process.exitcode

    def _answer(self) -> None:
        if not (answer := self._calls.popleft()).cancelled():
            answer.set_result(None)

    async def _kill_if_stuck(self) -> None:
        while True:
            await asyncio.sleep(PING_SECONDS)
            answered, _ = await asyncio.wait([self.call(Ping())], timeout=STUCK_SECONDS)
            if not answered:
                self.process.kill()
