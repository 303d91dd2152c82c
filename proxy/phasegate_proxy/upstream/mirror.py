"""Copies of requests. A copy is sent only when it is whole, so it never holds up the original."""

import random
from weakref import WeakValueDictionary

from phasegate_proxy.deadlines import Watch
from phasegate_proxy.request import Request
from phasegate_proxy.upstream.backends import Backends
from phasegate_proxy.upstream.copying import Copying
from phasegate_proxy.upstream.plan import Plan
from phasegate_proxy.upstream.relay import Relay

MAX_BODY_BYTES = 1024 * 1024
MAX_IN_FLIGHT = 64
TIMEOUT = 30.0


class Mirrors:
    def __init__(self, backends: Backends, watch: Watch[Relay]) -> None:
        self.dropped = 0
        self._backends = backends
        self._watch = watch
        self._in_flight: WeakValueDictionary[str, _Count] = WeakValueDictionary()

    def offer(self, request: Request, plan: Plan, copying: Copying) -> None:
        if request.upgrade or random.random() * 100 >= copying.percent:
            return
        if request.body and copying.has_body:
            request.body.capacity = max(request.body.capacity, MAX_BODY_BYTES)
            request.finishers += (lambda request: self._send(request, plan, copying),)
        else:
            self._send(request, plan, copying)

    def _send(self, request: Request, plan: Plan, copying: Copying) -> None:
        backend = copying.backend(self._backends)
        count = self._in_flight.setdefault(backend.key, _Count())
        duplicate = copying.duplicate(request) if count.value < MAX_IN_FLIGHT else None
        if duplicate is None:
            self.dropped += 1
            return
        if duplicate.body:
            duplicate.body.source = count
        count.value += 1
        copy_plan = Plan(
            http2=plan.http2 if copying.service else None,
            trust=plan.trust if copying.service else None,
            total_timeout=TIMEOUT,
            max_body_size=plan.max_body_size,
        )
        Relay(count, duplicate, copy_plan, backend, self._watch).start()


class _Count:
    """Stands in for the client of one backend's copies, and counts those in flight."""

    value = 0

    def on_response(
        self,
        status: int,
        reason: bytes,
        headers: bytes,
        length: int | None,
        data: bytes,
        ended: bool,
    ) -> None:
        self.value -= ended

    def on_response_end(self, trailers: bytes) -> None:
        self.value -= 1

    def on_failure(self, status: int, cause: str) -> None:
        self.value -= 1

    def on_interim(self, status: int, headers: bytes) -> None: ...
    def on_response_data(self, data: bytes) -> None: ...
    def send_interim(self, status: int, headers: bytes) -> None: ...
    def pause_reading(self) -> None: ...
    def resume_reading(self) -> None: ...
