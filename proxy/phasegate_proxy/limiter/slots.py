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
from phasegate_proxy.limiter.stores import ADMITTED, REFUSED, Answer, Scope, Stores, Verdict

_LIFE = 10_000_000
_RENEWAL = 3.0


class Slots:
    def __init__(self, stores: Stores) -> None:
        self.stores = stores
        self.holder = random_id()
        self.holdings: dict[tuple[str, bool, str], Holding] = {}
        """Only the keys that have a request in flight, or a report."""

    def take(self, scope: Scope, key: str, capacity: int, waited: float = 0.0) -> "Ticket":
        name = (scope.id, scope.shared, key)
        holding = self.holdings.get(name)
        if holding is None:
            holding = self.holdings[name] = Holding(self, name, scope.store_key("Slots", key))
        ticket = Ticket(holding, scope, capacity, REFUSED)
        holding.admit(ticket, waited)
        return ticket

    def close(self) -> None:
        for holding in self.holdings.values():
            if holding.renewal:
                holding.renewal.cancel()


class Ticket(Struct, eq=False):
    """One request's claim. It must be released, whatever became of it."""

    holding: "Holding"
    scope: Scope
    capacity: int
    answer: Answer
    holds: bool = False

    @property
    def is_waiting(self) -> bool:
        return isinstance(self.answer, asyncio.Future) and not self.answer.done()

    def resolve(self, admitted: bool) -> None:
        self.holds = admitted
        self.holding.held += admitted
        verdict = ADMITTED if admitted else REFUSED
        if isinstance(self.answer, Verdict):
            self.answer = verdict
        else:
            self.holding.slots.stores.deadlines.forget(self.give_up)
            self.answer.set_result(verdict)

    def give_up(self) -> None:
        if self.is_waiting:
            self.holding.fall_back(self)

    def release(self) -> None:
        if isinstance(self.answer, asyncio.Future):
            self.answer.cancel()
        if self.holds:
            self.holds = False
            self.holding.held -= 1
            self.holding.report()


class Holding(Struct, eq=False):
    """This worker's slots of one key. It has at most one call in flight."""

    slots: Slots
    name: tuple[str, bool, str]
    store_key: bytes
    held: int = 0
    in_memory: bool = False
    """Whether shared memory has a report of ours that must be kept true."""
    asking: bool = False
    outdated: bool = False
    waiters: list[Ticket] = []
    renewal: asyncio.TimerHandle | None = None

    @property
    def _uses_redis(self) -> bool:
        return self.name[1] and self.slots.stores.redis is not None

    def admit(self, ticket: Ticket, waited: float) -> None:
        stores = self.slots.stores
        patience = stores.patience(waited)
        if self.held >= ticket.capacity and ticket.scope.on_failure != "allow":
            ticket.resolve(False)
        elif not self._uses_redis:
            self._admit_in_memory(ticket, 1.0)
        elif patience <= 0:
            self.fall_back(ticket)
        else:
            ticket.answer = asyncio.get_running_loop().create_future()
            stores.deadlines.watch(ticket.give_up, stores.deadlines.now + patience)
            self.waiters.append(ticket)
            self._ask()
        self._keep_or_drop()

    def fall_back(self, ticket: Ticket) -> None:
        stores, mode = self.slots.stores, ticket.scope.on_failure
        stores.fallbacks[mode] += 1
        if mode == "local":
            self._admit_in_memory(ticket, stores.fleet.share())
        else:
            ticket.resolve(mode == "allow")

    def report(self) -> None:
        if self._uses_redis:
            self._ask()
        if self.in_memory:
            self._enter_in_memory(self._claim(0, 0))
        self._keep_or_drop()

    def _claim(self, capacity: int, wanted: int) -> Claim:
        return Claim(capacity, self.slots.holder, self.held, wanted, _LIFE)

    def _admit_in_memory(self, ticket: Ticket, share: float) -> None:
        claim = self._claim(ticket.capacity, 1).share(share)
        others = self._enter_in_memory(claim)
        ticket.resolve(
            ticket.scope.on_failure == "allow" if others is None else claim.granted(others) > 0
        )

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
        claim = self._claim(asked[-1].capacity if asked else 0, len(asked))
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
                    ticket.resolve(self.held < usable)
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
