"""Passes the questions of `explain`, `status` and `top` down the feed, and gathers the answers."""

import asyncio
import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from aiohttp import web

from phasegate_core import inspection
from phasegate_core.explanation import Explain
from phasegate_core.inspection import Failure, Finding, Inquiry, Question

MAX_ANSWER_BYTES = 8 * 2**20

_decode_finding = msgspec.json.Decoder(Finding).decode


class Line:
    """The feed's connection to one proxy. Questions go down as text, and answers come as bytes."""

    def __init__(self, connection: web.WebSocketResponse, address: str) -> None:
        self.name = address
        self._connection = connection
        self._numbers = itertools.count()
        self._pending: dict[int, asyncio.Future[inspection.Answer]] = {}

    async def ask(self, question: Question) -> inspection.Answer:
        number = next(self._numbers)
        answer = self._pending[number] = asyncio.Future[inspection.Answer]()
        try:
            async with asyncio.timeout(inspection.duration(question) + inspection.PATIENCE + 1):
                inquiry = msgspec.json.encode(Inquiry(number, question))
                await self._connection.send_str(inquiry.decode())
                return await answer
        except (TimeoutError, ConnectionError):
            return Failure(message="it did not answer")
        finally:
            del self._pending[number]

    def receive(self, data: bytes) -> None:
        with suppress(msgspec.DecodeError):  # from another release
            finding = _decode_finding(data)
            self.name = finding.proxy
            if (answer := self._pending.get(finding.number)) and not answer.done():
                answer.set_result(finding.answer)

    def hang_up(self) -> None:
        for answer in self._pending.values():
            if not answer.done():
                answer.set_result(Failure(message="it has disconnected"))


class Switchboard:
    def __init__(self) -> None:
        self._lines: list[Line] = []

    @contextmanager
    def line(self, connection: web.WebSocketResponse, address: str) -> Iterator[Line]:
        self._lines.append(line := Line(connection, address))
        try:
            yield line
        finally:
            self._lines.remove(line)
            line.hang_up()

    async def ask(self, question: Question) -> dict[str, inspection.Answer]:
        lines = list(self._lines)
        if isinstance(question, Explain):  # one answer is enough, but one proxy may be stuck
            for line in lines[:2]:
                if not isinstance(answer := await line.ask(question), Failure):
                    break
            return {line.name: answer} if lines else {}
        answers = await asyncio.gather(*(line.ask(question) for line in lines))
        named: dict[str, inspection.Answer] = {}
        for number, (line, answer) in enumerate(zip(lines, answers, strict=True)):
            named[f"{line.name} ({number})" if line.name in named else line.name] = answer
        return dict(sorted(named.items()))
