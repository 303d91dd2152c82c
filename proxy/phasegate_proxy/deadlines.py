"""Timeouts without a timer for each request: a deadline is a number, and a sweep finds it."""

import asyncio
import logging
from time import monotonic
from typing import Generic, Protocol, TypeVar

logger = logging.getLogger(__name__)


class Expiring(Protocol):
    deadline: float

    def expire(self, now: float) -> None: ...


T = TypeVar("T", bound=Expiring)


class Watch(set[T], Generic[T]):
    """Calls `expire` on each member whose deadline has passed, up to `period` late."""

    async def sweep(self, period: float) -> None:
        while True:
            await asyncio.sleep(period)
            self.expire_due(monotonic())

    def expire_due(self, now: float) -> None:
        for member in [member for member in self if member.deadline <= now]:
            try:
                if member in self:
                    member.expire(now)
            except Exception:
                self.discard(member)
                logger.exception("a timeout could not be handled")
