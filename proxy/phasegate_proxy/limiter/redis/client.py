"""Sends each call to the primary that owns its key, and follows the cluster as it changes.

A single server is a cluster whose seed owns every slot. The map is refreshed in the background,
so a request never waits for that.
"""

import asyncio
import random
from binascii import crc_hqx
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from phasegate_proxy.limiter.deadlines import Deadlines
from phasegate_proxy.limiter.redis.connection import (
    Command,
    Connection,
    Dialer,
    ErrorReply,
    RedisError,
)
from phasegate_proxy.limiter.redis.node import Call, Node
from phasegate_proxy.limiter.redis.script import Script
from phasegate_proxy.limiter.redis.url import Address, RedisSettings

_SLOTS = 16384

Ranges = list[tuple[int, int, list[Address]]]
"""First slot, last slot, and the nodes that hold them, the primary first."""


def _slot(key: bytes) -> int:
    """Our keys have no hash tags."""
    return crc_hqx(key, 0) % _SLOTS


class RedisClient:
    def __init__(
        self,
        settings: RedisSettings,
        deadlines: Deadlines,
        report: Callable[[str | None], None],
    ) -> None:
        """`report` is told what is wrong when something first is, and None when nothing is."""
        self.calls = 0
        self.nodes: dict[Address, Node] = {}
        self._seed = settings.seed
        self._dialer = Dialer(settings, deadlines)
        self._report = report
        self._healthy = True
        self._owners: list[Node | None] = [None] * _SLOTS
        self._ranges: Ranges = []
        self._uncovered = False
        self._stale = asyncio.Event()
        self._has_looked = False
        self.settled = asyncio.Event()
        """Set once the first attempt to reach every primary has succeeded or failed."""
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        self._adopt([(0, _SLOTS - 1, [self._seed])])
        self._tasks.add(asyncio.create_task(self._follow_topology()))

    def run(
        self, script: Script, key: bytes, arguments: Command, done: Callable[[Any], None]
    ) -> bool:
        """False if the key's node is down. Otherwise `done` is called later, as in `Call`."""
        node = self._owners[_slot(key)]
        if node is None or not node.submit(Call(script, key, arguments, done)):
            return False
        self.calls += 1
        return True

    def reaches(self, key: bytes) -> bool:
        node = self._owners[_slot(key)]
        return bool(node and node.connection)

    async def call(self, script: Script, key: bytes, *arguments: bytes | int) -> Any:
        """The script's result, which must not be nil. Raises `RedisError`."""
        future = asyncio.get_running_loop().create_future()

        def done(reply: Any) -> None:
            if not future.done():
                future.set_result(reply)

        if not self.run(script, key, arguments, done) or (reply := await future) is None:
            raise RedisError("Redis is unavailable")
        return reply

    def key_owned_by(self, node: Node) -> bytes:
        keys = (b"phasegate:probe:%d" % number for number in range(2000))
        return next((key for key in keys if self._owners[_slot(key)] is node), b"phasegate:probe")

    def redirect(self, call: Call, source: Node, reply: str) -> None:
        kind, slot, endpoint = reply.split(" ")
        host, _, port = endpoint.rpartition(":")
        node = self._node(_announced(host, int(port), source.address))
        call.asking = kind == "ASK"
        if not call.asking:
            self._owners[int(slot)] = node
            self._stale.set()
        if not node.submit(call):
            call.done(None)

    def health_changed(self) -> None:
        nodes = self.nodes.values()
        problems = [f"{node.address}: {node.problem}" for node in nodes if node.problem]
        if self._has_looked and all(node.connection or node.problem for node in nodes):
            self.settled.set()
        if self._uncovered:
            problems.append("some hash slots have no node")
        if problems:
            self._stale.set()
            if self._healthy:
                self._healthy = False
                self._report(problems[0])
        elif not self._healthy and all(node.connection for node in nodes):
            self._healthy = True
            self._report(None)

    def _node(self, address: Address) -> Node:
        if address not in self.nodes:
            self.nodes[address] = Node(address, self._dialer, self)
        return self.nodes[address]

    async def _follow_topology(self) -> None:
        while True:
            self._stale.clear()
            if ranges := await self._discover():
                self._adopt(ranges)
            self._has_looked = True
            self.health_changed()
            await asyncio.sleep(random.uniform(0.2, 0.4))
            if ranges and self._healthy:
                with suppress(TimeoutError):
                    async with asyncio.timeout(30):
                        await self._stale.wait()

    async def _discover(self) -> Ranges:
        if live := [node for node in self.nodes.values() if node.connection]:
            node = random.choice(live)
            assert node.connection
            if ranges := await self._read_map(node.connection, node.address):
                return ranges
        # Every primary is gone. A replica may have taken over, or only the seed's name is left.
        known = list({address for *_, nodes in self._ranges for address in nodes} - {self._seed})
        asked = [self._seed, *random.sample(known, min(len(known), 5))]
        maps = [ranges for ranges in await asyncio.gather(*map(self._visit, asked)) if ranges]
        return random.choice(maps) if maps else []

    async def _visit(self, address: Address) -> Ranges:
        try:
            connection = await self._dialer.dial(address)
        except OSError:
            return []
        try:
            return await self._read_map(connection, address)
        finally:
            connection.close()

    async def _read_map(self, connection: Connection, address: Address) -> Ranges:
        try:
            reply = await connection.ask(b"CLUSTER", b"SLOTS")
        except ErrorReply:
            return [(0, _SLOTS - 1, [address])] if address == self._seed else []
        except OSError:
            return []
        return [
            (first, last, [_announced((n[0] or b"").decode(), n[1], address) for n in nodes])
            for first, last, *nodes in reply
        ]

    def _adopt(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._owners = [None] * _SLOTS
        for first, last, (primary, *_) in ranges:
            self._owners[first : last + 1] = [self._node(primary)] * (last + 1 - first)
        self._uncovered = sum(last + 1 - first for first, last, _ in ranges) < _SLOTS
        for address in self.nodes.keys() - {nodes[0] for *_, nodes in ranges}:
            closing = asyncio.create_task(self.nodes.pop(address).close())
            self._tasks.add(closing)
            closing.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        self._owners = [None] * _SLOTS
        self._report = lambda problem: None
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        while self.nodes:
            await self.nodes.popitem()[1].close()


def _announced(host: str, port: int, announcer: Address) -> Address:
    """A node that does not know its address means the one that it was reached at."""
    return Address(announcer.host if host in ("", "?") else host, port)
