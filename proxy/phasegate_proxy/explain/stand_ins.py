"""What a rehearsal has in place of the world. None of it spends anything or calls anyone."""

import asyncio
import time
from collections.abc import Mapping
from math import inf
from typing import Any, NoReturn

from msgspec import Struct, structs

from phasegate_core import snapshot
from phasegate_proxy.access.key_sets import KeySet, Publisher
from phasegate_proxy.body import RequestBody
from phasegate_proxy.destinations import Destinations
from phasegate_proxy.limiter import Limiter
from phasegate_proxy.outbound import Offline
from phasegate_proxy.steps.context import Services
from phasegate_proxy.upstream.backends import Backend, Backends, Endpoint
from phasegate_proxy.upstream.interfaces import Attempt, Upstream
from phasegate_proxy.upstream.pool import Dial, Pool


class NotEvaluated(BaseException):
    """A step needs the world. It is no `Exception`, or steps would take it for an outage."""


class _Withheld:
    def __getattr__(self, name: str) -> NoReturn:
        raise NotEvaluated

    def __call__(self, *arguments: object, **options: object) -> NoReturn:
        raise NotEvaluated


def services(limiter: Limiter, running: Services | None = None) -> Services:
    """Whatever is not known to be harmless is withheld, so a new service needs no work here."""
    lent: dict[str, Any] = {field.name: _Withheld() for field in structs.fields(Services)}
    lent.update(limiter=limiter, wall_clock=time.time, outbound=Offline())
    for local in ("key_sets", "passwords", "verdicts"):
        del lent[local]
    if running:
        lent["key_sets"] = _RunningKeySets(running)
    return Services(**lent)


class _RunningKeySets:
    """Issuers' public keys are the worker's own, so that a live explanation can judge a token."""

    def __init__(self, running: Services) -> None:
        self._running = running

    def get(self, publisher: Publisher, *_: object) -> KeySet:
        running = self._running
        return running.key_sets.get(publisher, running.outbound, running.wall_clock)


def _ignore(*arguments: Any, **options: Any) -> None:
    pass


class Sent(Struct):
    method: bytes
    target: bytes
    headers: bytes


class SilentBackends(Backends):
    """Every endpoint answers `status` at once. Names are left as they are."""

    def __init__(self, entries: Mapping[str, snapshot.Backend], status: int) -> None:
        super().__init__(_NoLookups())
        self.status = status
        self.sent: dict[Attempt, Sent] = {}
        self._table = entries
        self._made: dict[str, Backend] = {}

    def get(self, key: str) -> Backend:
        if key not in self._made:
            self._made[key] = _Backend(key, self)
            self._made[key].update(self._table.get(key) or snapshot.Backend())
        return self._made[key]


class _NoLookups(Destinations):
    async def resolve(self, host: str, *, restricted: bool) -> tuple[dict[str, str | None], float]:
        return {host: None}, inf


class _Backend(Backend):
    owner: SilentBackends

    def new_pool(self, endpoint: Endpoint, dial: Dial) -> Pool:
        return _Connection(self.owner)


class _Connection(Pool):
    """A pool that is its own only connection."""

    def __init__(self, backends: SilentBackends) -> None:
        self._backends = backends
        self._answer: asyncio.Handle | None = None

    def take(self, repeatable: bool) -> Upstream:
        return self

    async def connect(self) -> Upstream:
        return self

    def send_request(
        self, attempt: Attempt, method: bytes, target: bytes, headers: bytes, *_: object
    ) -> None:
        self._backends.sent[attempt] = Sent(method, target, headers)
        response = (self._backends.status, b"", b"", 0, b"", True)
        self._answer = asyncio.get_running_loop().call_soon(attempt.on_response, *response)

    def abort(self) -> None:
        if self._answer:
            self._answer.cancel()

    expire = send_data = send_end = pause_reading = resume_reading = _ignore


class Client:
    """Keeps the response."""

    def __init__(self) -> None:
        self.status = 0
        self.headers = self.body = b""

    def send_head(
        self,
        status: int,
        reason: bytes,
        headers: bytes,
        length: int | None,
        data: bytes,
        ended: bool,
    ) -> None:
        self.status, self.headers, self.body = status, headers, data

    def upload(self, length: int | None, data: bytes) -> RequestBody:
        body = RequestBody(self, length, False)
        body.feed(data)
        body.end(b"")
        return body

    send_interim = send_data = send_end = tunnel = abort = pause_reading = resume_reading = _ignore
