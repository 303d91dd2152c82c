"""Decides requests against one window or pace, asking Redis as seldom as it can.

Pay first, spend locally: a worker admits only what Redis has already charged. A lease ends, on
this worker's clock, counted from when it was asked for, so it never outlives Redis's record of it.
A lease is closed before it is settled, so what is given back can no longer be spent.
"""

import asyncio
import math
import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from phasegate_proxy.limiter.redis.script import numbers
from phasegate_proxy.limiter.rules import LONGEST_LEASE, Balance, Pace, Window
from phasegate_proxy.limiter.stores import Scope, Stores, store_key
from phasegate_proxy.limiter.verdicts import ADMITTED, REFUSED, Verdict, quota_form, refused
from phasegate_proxy.limiter.waiter import Answer, Conclude, Waiter
from phasegate_proxy.request import Request

MOST_ACCOUNTS = 20_000

# Room can come back early: from a settled lease, a refund, or an administrator's DEL.
_RECHECK = 1.0
_RECHECK_EXACT = 2.0
_RECHECK_REFUNDABLE = 0.1

_SHORTEST_DELAY = 0.001  # the event loop's resolution


def _whole_seconds(seconds: float) -> int:
    return math.ceil(seconds) if seconds > 1 else 1


class Ledger:
    """Bounds the accounts of all meters together. Dropping one costs only a call to the store."""

    def __init__(self) -> None:
        self.accounts: deque[Account] = deque()

    def add(self, account: "Account") -> None:
        self.accounts.append(account)
        if len(self.accounts) > MOST_ACCOUNTS:
            self.accounts.popleft().close()

    def sweep(self, now: float) -> None:
        for _ in range(math.ceil(len(self.accounts) / 8)):
            account = self.accounts.popleft()
            if account.is_idle(now):
                account.close()
            else:
                self.accounts.append(account)

    def close(self) -> None:
        while self.accounts:
            self.accounts.pop().close()


class Terms(NamedTuple):
    scope: Scope
    rule: Window | Pace
    refundable: bool = False
    """Whether an admission can be taken back. Only a window's can."""
    shows_quota: bool = False
    """Whether verdicts have X-RateLimit headers."""


class Meter:
    def __init__(self, stores: Stores, ledger: Ledger, terms: Terms) -> None:
        self.stores = stores
        self.scope, self.rule, self.refundable, self.shows_quota = terms
        rule = self.rule
        self.redis = stores.redis if self.scope.shared else None
        self.parameters = numbers(*rule.parameters)
        self.leases = not (rule.exact or self.refundable or self.redis is None)
        self.recheck = (
            _RECHECK_REFUNDABLE if self.refundable else _RECHECK if self.leases else _RECHECK_EXACT
        )
        self.accounts: dict[str, Account] = {}
        self._ledger = ledger
        self._clock = stores.clock

    def take(self, key: str, cost: int) -> Verdict | None:
        """The verdict, if a lease or a remembered refusal gives it. Most requests end here."""
        account = self.accounts.get(key)
        if account is None:
            return None
        account.demand += cost
        clock = self._clock  # so that it is not looked up as a method
        now = clock()
        tokens = account.tokens - cost
        if tokens >= 0 and now < account.tokens_expire:
            account.tokens = tokens
            account.last_spent = now
            admission = account.admission
            if account.form:
                admission.headers = account.form % (account.unleased + tokens)
            return admission
        if now < account.recheck_at and cost >= account.refused_cost:
            return account.refusal if now < account.refusal_ages_at else account.refuse(now)
        return None

    def ask(self, request: Request, key: str, cost: int, conclude: Conclude) -> Answer:
        """Charge the store for a request that `take` could not decide."""
        account = self.accounts.get(key)
        if account is None:
            name = store_key(self.rule.kind, self.scope.id, key)
            account = self.accounts[key] = Account(self, key, name, cost)
            self._ledger.add(account)
        charge = Charge(self.stores, request, key, conclude, account=account, cost=cost)
        account.submit(charge)
        return charge.answer()

    def judge(self, balance: Balance, ahead: int, cost: int, rule: Window | Pace) -> Verdict:
        """The verdict on one cost of a call, after `ahead` has been charged for those before it."""
        room = balance.room - ahead
        if cost > room:
            return self.refusal(room, balance.retry / 1e6)
        if self.shows_quota:
            return Verdict(True, self.form(balance.reset / 1e6) % (room - cost))
        if isinstance(rule, Pace) and rule.queues:
            delay = balance.reset / 1e6 + ahead / rule.rate
            return Verdict(True, delay=delay if delay >= _SHORTEST_DELAY else 0.0)
        return Verdict(True)

    def refusal(self, room: int, retry: float) -> Verdict:
        quota = self.form(retry) % max(0, room) if self.shows_quota else b""
        return refused(_whole_seconds(retry), quota)

    def form(self, reset: float) -> bytes:
        return quota_form(self.rule.capacity, _whole_seconds(reset))


class Charge(Waiter, kw_only=True):
    account: "Account"
    cost: int

    def fall_back(self) -> Verdict:
        return self.account.fall_back(self.cost)


class Lease(NamedTuple):
    stamp: int
    size: int
    timer: asyncio.TimerHandle


@dataclass(slots=True, eq=False)
class Account:
    """What this worker knows of one key. It has at most one call in flight."""

    meter: Meter
    key: str
    store_key: bytes
    demand: int
    """The cost of all requests since `asked_at`."""
    asked_at: float = -math.inf
    queue: list[Charge] | None = None
    """The requests that came while a call is in flight. None if no call is."""

    lease: Lease | None = None
    tokens: int = 0
    tokens_expire: float = 0.0
    last_spent: float = 0.0
    admission: Verdict = field(init=False)
    form: bytes = b""
    unleased: int = 0

    refused_cost: int = 0
    refused_room: int = 0
    refused_until: float = 0.0
    recheck_at: float = 0.0
    refusal: Verdict = field(init=False)
    refusal_ages_at: float = 0.0
    """When its Retry-After is a second less."""

    def submit(self, charge: Charge) -> None:
        if self.meter.redis is None:
            self.asked_at = self.meter.stores.clock()
            charge.resolve(self._take_from_memory(charge.cost))
        elif charge.patience <= 0:
            charge.give_up()
        elif self.queue is None:
            self._ask([charge])
        else:
            self.queue.append(charge)

    def refuse(self, now: float) -> Verdict:
        retry = self.refused_until - now
        self.refusal = self.meter.refusal(self.refused_room, retry)
        self.refusal_ages_at = self.refused_until - _whole_seconds(retry) + 1
        return self.refusal

    def fall_back(self, cost: int) -> Verdict:
        meter = self.meter
        mode = meter.scope.on_failure
        meter.stores.fallbacks[mode] += 1
        if mode != "local":
            return ADMITTED if mode == "allow" else REFUSED
        now = meter.stores.clock()
        if now < self.refused_until and cost >= self.refused_cost:
            return self.refuse(now)
        return self._take_from_memory(cost)

    def _take_from_memory(self, cost: int) -> Verdict:
        meter, memory = self.meter, self.meter.stores.memory
        rule = meter.rule
        if meter.redis:
            if not (share := meter.stores.fleet.share()):
                return REFUSED
            rule = rule.share(share, cost)
        balance = memory.update(self.store_key, partial(rule.debit, (cost,)))
        if balance is None:
            return ADMITTED if meter.scope.on_failure == "allow" else REFUSED
        verdict = meter.judge(balance, 0, cost, rule)
        if verdict.admitted and meter.refundable:
            assert isinstance(rule, Window)
            change = partial(rule.refund, balance.stamp, cost)
            verdict.refund = partial(self._refund, partial(memory.update, self.store_key, change))
        elif not verdict.admitted and meter.redis is None:  # a share binds only while Redis is away
            self._remember_refusal(cost, balance.room, balance.retry / 1e6)
        return verdict

    def _ask(self, charges: list[Charge]) -> None:
        meter = self.meter
        assert meter.redis
        now = meter.stores.clock()
        wish, life = b"", 0.0
        if meter.leases and self.asked_at > -math.inf:
            rule, workers = meter.rule, meter.stores.fleet.workers
            rate = self.demand / max(now - self.asked_at, 1e-4)
            size, life = rule.lease(self.demand, rate, workers)
            if size:
                wish = numbers(size, life * 1e6, workers, 2 * rule.rate * rule.pause // workers)
        self.asked_at, self.demand = now, 0
        arguments: list[bytes | int] = [meter.parameters, wish, self._close_lease(now)]
        for charge in charges:
            arguments.append(charge.cost)
        done = partial(self._on_reply, charges, now + life)
        if meter.redis.run(meter.rule.script, self.store_key, arguments, done):
            self.queue = []
        else:
            for charge in charges:
                charge.give_up()

    def _on_reply(self, asked: list[Charge], lease_ends: float, reply: list[int] | None) -> None:
        if reply is None:
            for charge in asked:
                charge.give_up()
        else:
            self._distribute(asked, Balance(*reply), lease_ends)
        arrivals, self.queue = self.queue or (), None
        undecided = []
        for charge in arrivals:
            # One that ran out of patience and was admitted must still be paid for.
            if charge.is_waiting or (charge.verdict and charge.verdict.admitted):
                if verdict := self.meter.take(self.key, charge.cost):
                    charge.resolve(verdict)
                else:
                    undecided.append(charge)
        if undecided:
            self._ask(undecided)

    def _distribute(self, asked: list[Charge], balance: Balance, lease_ends: float) -> None:
        meter = self.meter
        charged, refused_costs = 0, []
        for charge in asked:
            verdict = meter.judge(balance, charged, charge.cost, meter.rule)
            if verdict.admitted:
                charged += charge.cost
                if charge.cost >= self.refused_cost:
                    self.refused_until = self.recheck_at = 0.0
                if meter.refundable:
                    send = partial(self._send, numbers(balance.stamp, charge.cost, 0, 0))
                    verdict.refund = partial(self._refund, send)
            else:
                refused_costs.append(charge.cost)
            charge.resolve(verdict)
        if refused_costs:
            self._remember_refusal(min(refused_costs), balance.room - charged, balance.retry / 1e6)
        if balance.leased:
            self._open_lease(balance, balance.room - charged - balance.leased, lease_ends)

    def _remember_refusal(self, cost: int, room: int, retry: float) -> None:
        meter = self.meter
        self.refused_cost, self.refused_room, self.refusal_ages_at = cost, room, 0.0
        # Less its rounding, and counted from the asking, so that it never refuses for too long.
        retry -= 2e-6
        self.refused_until = self.asked_at + retry
        if meter.leases:  # the jitter makes workers take turns
            retry = max(retry, meter.rule.pause * random.uniform(0.5, 1.5))
        self.recheck_at = self.asked_at + min(retry, meter.recheck)

    def _open_lease(self, balance: Balance, unleased: int, ends: float) -> None:
        meter, now = self.meter, self.meter.stores.clock()
        self.tokens, self.tokens_expire, self.last_spent = balance.leased, ends, now
        self.admission, self.unleased = Verdict(True), unleased
        if meter.shows_quota:
            self.form = meter.form(balance.reset / 1e6)
        if isinstance(meter.rule, Window):
            timer = asyncio.get_running_loop().call_later(ends - now, self._settle)
            self.lease = Lease(balance.lease_stamp, balance.leased, timer)

    def _close_lease(self, now: float) -> bytes:
        """Returns the settlement to send, if there is one."""
        lease, unspent = self.lease, self.tokens
        self.lease, self.tokens = None, 0
        if lease is None:
            return b""
        lease.timer.cancel()
        ago = math.floor((now - self.last_spent) * 1e6)
        return numbers(lease.stamp, lease.size, lease.size - unspent, ago)

    def _settle(self) -> None:
        if self.lease:
            self._send(self._close_lease(self.meter.stores.clock()))

    def _refund(self, tell_store: Callable[[], None]) -> None:
        self.refused_until = self.recheck_at = 0.0
        tell_store()

    def _send(self, settlement: bytes) -> None:
        """Never repeated. If it is lost, the key only stays charged for more than it used."""
        meter = self.meter
        assert meter.redis
        arguments = (meter.parameters, b"", settlement)
        meter.redis.run(meter.rule.script, self.store_key, arguments, lambda reply: None)

    def is_idle(self, now: float) -> bool:
        return now > max(self.asked_at + 2 * LONGEST_LEASE, self.refused_until)

    def close(self) -> None:
        self._settle()
        del self.meter.accounts[self.key]
