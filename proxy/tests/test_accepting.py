import asyncio
import socket
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import Mock, patch

import uvloop

from phasegate_proxy.wire.listeners import Listeners


def test_waiting_connections_are_accepted_in_a_few_turns_not_one_a_turn():
    accepted = []

    def serve(*_):
        accepted.append(asyncio.Protocol())
        return accepted[-1]

    async def count_turns(listener):
        listeners = Listeners(SimpleNamespace(gateway=Mock()), expects_proxy_header=False)
        await listeners.listen(listener, "http")
        catching_up = asyncio.create_task(listeners.catch_up(0))
        turns = 0
        while len(accepted) < 100:
            await asyncio.sleep(0)
            turns += 1
        catching_up.cancel()
        listeners.close()
        return turns

    with ExitStack() as stack:
        stack.enter_context(patch("phasegate_proxy.wire.listeners.Http1Server", serve))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=128))
        for _ in range(100):
            stack.enter_context(socket.create_connection(listener.getsockname()))
        assert uvloop.run(count_turns(listener)) < 10
