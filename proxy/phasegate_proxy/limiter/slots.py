"""Counts requests in flight.

A worker reports how many slots of a key it holds whenever that changes, and again every few
seconds. So the slots of a killed worker lapse, and a store that lost its state learns it again.
"""

import asyncio
from functools import partial

from msgspec import Struct

from phasegate_proxy.limiter.redis.script import numbers
from phasegate_proxy.limiter.rules import Claim
from phasegate_proxy.limiter.settings import random_id
from phasegate_proxy.limiter.stores import Scope, Stores, store_key
from phasegate_proxy.limiter.verdicts import ADMITTED, REFUSED, Verdict
from phasegate_proxy.limiter.waiter import Answer, Conclude, Waiter
from phasegate_proxy.request import Request

_LIFE = 10_000_000
_RENEWAL = 3.0


class Slots:
    def __init__(self, stores: Stores) -> None:
        self.stores = stores
        self.holdings: dict[tuple[str, bool, str], Holding] = {}
        """Only the keys that have a request in flight, or a report."""
        self._holder = random_id()

    def take(
        self, scope: Scope, request: Request, key: str, capacity: int, conclude: Conclude
    ) -> Answer:
        name = (scope.id, scope.shared, key)
        holding = self.holdings.get(name)
        if holding is None:
            holding = Holding(self, name, store_key(Claim.kind, scope.id, key))
            self.holdings[name] = holding
        ticket = Ticket(
            self.stores, request, key, conclude, holding=holding, scope=scope, capacity=capacity
        )
        # Before any wait, so that the slot is freed however early the client leaves.
        request.finishers += (ticket.release,)
        holding.admit(ticket)
        return ticket.answer()

    def claim(self, capacity: int, held: int, wanted: int) -> Claim:
        return Claim(capacity, self._holder, held, wanted, _LIFE)

    def close(self) -> None:
        for holding in self.holdings.values():
            if holding.renewal:
                holding.renewal.cancel()


class Ticket(Waiter, kw_only=True):
    holding: "Holding"
    scope: Scope
    capacity: int

    def fall_back(self) -> Verdict:
        mode = self.scope.on_failure
        self.stores.fallbacks[mode] += 1
        if mode == "local" and (share := self.stores.fleet.share()):
            return self.holding.take_from_memory(self, share)
        return self.holding.take_if(mode == "allow")

    def release(self, request: Request) -> None:
        del self.request  # it refers to this ticket, and a cycle would wait for the collector
        if self.future:
            self.future.cancel()
        if self.verdict is ADMITTED:
            self.holding.held -= 1
            self.holding.report()


class Holding(Struct, eq=False):
    """This worker's slots of one key. It has at most one call in flight."""

    slots: Slots
    name: tuple[str, bool, str]
    """The step, whether all proxies count together, and the key."""
    store_key: bytes
    held: int = 0
    in_memory: bool = False
    """Whether shared memory has a report of ours that must be kept true."""
    asking: bool = False
    outdated: bool = False
    """Whether another call must follow the one in flight."""
    waiters: list[Ticket] = []
    renewal: asyncio.TimerHandle | None = None

    @property
    def _uses_redis(self) -> bool:
        _, is_shared, _ = self.name
        return is_shared and self.slots.stores.redis is not None

    def admit(self, ticket: Ticket) -> None:
        if self.held >= ticket.capacity and ticket.scope.on_failure != "allow":
            ticket.resolve(REFUSED)
        elif not self._uses_redis:
            ticket.resolve(self.take_from_memory(ticket, 1.0))
        elif ticket.patience <= 0:
            ticket.give_up()
        else:
            self.waiters.append(ticket)
            self._ask()
        self._keep_or_drop()

    def take_if(self, is_free: bool) -> Verdict:
        self.held += is_free
        return ADMITTED if is_free else REFUSED

    def take_from_memory(self, ticket: Ticket, share: float) -> Verdict:
        claim = self.slots.claim(ticket.capacity, self.held, 1).share(share)
        others = self._enter_in_memory(claim)
        return self.take_if(
            ticket.scope.on_failure == "allow" if others is None else claim.granted(others) > 0
        )

    def report(self) -> None:
        if self._uses_redis:
            self._ask()
        if self.in_memory:
            self._enter_in_memory(self.slots.claim(0, self.held, 0))
        self._keep_or_drop()

    def _enter_in_memory(self, claim: Claim) -> int | None:
        self.in_memory = bool(claim.held or claim.wanted)
        return self.slots.stores.memory.update(self.store_key, claim.enter)

    def _ask(self) -> None:
        self.outdated = self.asking
        if self.asking:
            return
        redis = self.slots.stores.redis
        assert redis
        asked, self.waiters = [ticket for ticket in self.waiters if ticket.is_waiting], []
        claim = self.slots.claim(asked[-1].capacity if asked else 0, self.held, len(asked))
        done = partial(self._on_reply, claim, asked)
        self.asking = redis.run(claim.script, self.store_key, (numbers(*claim.parameters),), done)
        if not self.asking:
            self._do_without_redis(asked)

    def _do_without_redis(self, asked: list[Ticket]) -> None:
        # The other workers of this proxy must see the slots that were taken before the failure.
        self.in_memory = self.in_memory or self.held > 0
        for ticket in asked:
            ticket.give_up()

    def _on_reply(self, claim: Claim, asked: list[Ticket], others: int | None) -> None:
        self.asking = False
        if others is None:
            self._do_without_redis(asked)
        else:
            # A slot that was released meanwhile is still ours in Redis, and can be passed on.
            reported = claim.held + claim.granted(others)
            usable = min(reported, claim.capacity - others)
            for ticket in asked:
                if ticket.is_waiting:
                    ticket.resolve(self.take_if(self.held < usable))
            self.outdated = self.outdated or self.held != reported
        if self.outdated:
            self._ask()
        self._keep_or_drop()

    def _keep_or_drop(self) -> None:
        if not self.held and not self.asking:
            if self.renewal:
                self.renewal.cancel()
            self.slots.holdings.pop(self.name, None)
        elif self.renewal is None:
            self.renewal = asyncio.get_running_loop().call_later(_RENEWAL, self._renew)

    def _renew(self) -> None:
        self.renewal = None
        self.report()
