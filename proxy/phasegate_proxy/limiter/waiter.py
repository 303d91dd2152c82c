"""A request that needs a store's word. It gets a future only if it really has to wait."""

import asyncio
from collections.abc import Callable

from msgspec import Struct

from phasegate_proxy.limiter.stores import Stores
from phasegate_proxy.limiter.verdicts import Verdict
from phasegate_proxy.request import Reply, Request

Conclude = Callable[[Request, str, Verdict], Reply | None]
"""Turns the verdict on a request and its key into the step's answer."""
Answer = Reply | asyncio.Future[Reply | None] | None

_EXTRA_WAIT = 0.015


class Waiter(Struct, eq=False):
    stores: Stores
    request: Request
    key: str
    conclude: Conclude
    verdict: Verdict | None = None
    future: asyncio.Future[Reply | None] | None = None
    since: float = 0.0
    """When its wait began, on the clock of `Deadlines`."""

    def fall_back(self) -> Verdict:
        """The verdict without Redis."""
        raise NotImplementedError

    @property
    def patience(self) -> float:
        """One deadline covers all limits, with a little left for a shard after a silent one."""
        timeout = self.stores.timeout
        left = timeout + _EXTRA_WAIT - self.request.store_waited
        return left if left < timeout else timeout

    @property
    def is_waiting(self) -> bool:
        return self.verdict is None and not (self.future and self.future.done())

    def answer(self) -> Answer:
        """What the step returns, once the request has been decided or sent to Redis."""
        verdict = self.verdict
        if verdict and not verdict.delay:
            return self.conclude(self.request, self.key, verdict)
        self.future = asyncio.get_running_loop().create_future()
        if verdict:
            self._delay(verdict.delay)
        else:
            deadlines = self.stores.deadlines
            self.since = deadlines.now
            deadlines.watch(self.give_up, self.since + self.patience)
        return self.future

    def resolve(self, verdict: Verdict) -> None:
        if not self.is_waiting:
            if verdict.refund:
                verdict.refund()
            return
        self.verdict = verdict
        if self.future:
            deadlines = self.stores.deadlines
            deadlines.forget(self.give_up)
            self.request.store_waited += deadlines.now - self.since
            if verdict.delay:
                self._delay(verdict.delay)
            else:
                self._wake()

    def give_up(self) -> None:
        if self.is_waiting:
            self.resolve(self.fall_back())

    def _delay(self, seconds: float) -> None:
        assert self.future
        timer = self.future.get_loop().call_later(seconds, self._wake)
        self.future.add_done_callback(lambda _: timer.cancel())

    def _wake(self) -> None:
        assert self.future and self.verdict
        if not self.future.done():
            self.future.set_result(self.conclude(self.request, self.key, self.verdict))
