"""The supervisor's hold on one worker process."""

import asyncio
import logging
import multiprocessing
import os
import socket
import tempfile
from collections import deque
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from phasegate_proxy.limiter import LimiterSettings
from phasegate_proxy.processes.control import Channel, Done, Message, Ping
from phasegate_proxy.settings import ProxySettings

logger = logging.getLogger(__name__)

PING_SECONDS = 5.0
STUCK_SECONDS = 30.0
_MAX_TMPDIR_BYTES = 70
"""The fork server's socket is 32 bytes deeper, and such a path may have as few as 103."""

# Workers fork from one process that has imported everything: they start at once, share its
# memory, and have the same keys for TLS session tickets.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["phasegate_proxy.processes.worker"])


def _run(*arguments: Any) -> None:
    # Only here, as the supervisor has no use for all that it imports.
    from phasegate_proxy.processes import worker

    worker.main(*arguments)


def _keep_socket_path_short() -> None:
    """Newer versions of Python fall back like this by themselves."""
    if len(os.fsencode(tempfile.gettempdir())) > _MAX_TMPDIR_BYTES:
        tempfile.tempdir = "/tmp"


class WorkerProcess:
    def __init__(self, process: BaseProcess, channel: Channel) -> None:
        self.process = process
        self.is_configured = self.has_ended = False
        self._channel = channel
        self._calls: deque[asyncio.Future[None]] = deque()

    @classmethod
    async def start(
        cls,
        settings: ProxySettings,
        limiter_settings: LimiterSettings,
        index: int,
        listeners: dict[str, socket.socket],
    ) -> "WorkerProcess":
        _keep_socket_path_short()
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = (settings, limiter_settings, index, theirs, listeners)
            process = _processes.Process(target=_run, args=arguments, name=f"worker {index}")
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
                logger.error("%s is stuck: no answer in %g s", self.process.name, STUCK_SECONDS)
                self.process.kill()
