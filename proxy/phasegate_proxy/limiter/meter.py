"""Decides requests against one window or pace, asking Redis as seldom as it can.

Pay first, spend locally: a worker admits only what Redis has already charged. A lease ends, on
this worker's clock, counted from when it was asked for, so it never outlives Redis's record of it.
A lease is closed before it is settled, so what is given back can no longer be spent.
"""

import asyncio
import math
import random
from collections import deque
from functools import partial

from msgspec import Struct, field, structs

from phasegate_proxy.limiter.redis.script import numbers
from phasegate_proxy.limiter.rules import LONGEST_LEASE, Balance, Pace, Window
from phasegate_proxy.limiter.stores import ADMITTED, REFUSED, Answer, Scope, Stores, Verdict

MOST_ACCOUNTS = 20_000

# Room can come back early: from a settled lease, a refund, or an administrator's DEL.
_RECHECK = 1.0
_RECHECK_EXACT = 2.0
_RECHECK_REFUNDABLE = 0.1


def _whole_seconds(seconds: float) -> int:
    return math.ceil(seconds) if seconds > 1 else 1


class Ledger:
    """Bounds the accounts of all meters together. Dropping one costs only a call to Redis."""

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


class Meter:
    def __init__(
        self, stores: Stores, ledger: Ledger, scope: Scope, rule: Window | Pace, refundable: bool
    ) -> None:
        self.stores, self.scope, self.rule, self.refundable = stores, scope, rule, refundable
        self.redis = stores.redis if scope.shared else None
        self.parameters = numbers(*rule.parameters)
        self.recheck = (
            _RECHECK_REFUNDABLE if refundable else _RECHECK_EXACT if rule.exact else _RECHECK
        )
        self.accounts: dict[str, Account] = {}
        self._ledger = ledger
        self._clock = stores.clock

    def take(self, key: str, cost: int = 1, waited: float = 0.0) -> Answer:
        """Charge `cost` to `key`, for a request that has `waited` for Redis already."""
        account = self.accounts.get(key)
        if account is None:
            store_key = self.scope.store_key(type(self.rule).__name__, key)
            if self.redis is None:
                return self.take_from_memory(store_key, self.rule, cost)
            account = self.accounts[key] = Account(self, key, store_key)
            self._ledger.add(account)
        account.demand += cost
        return account.decide(cost, self._clock()) or account.wait(cost, waited)

    def take_from_memory(self, store_key: bytes, rule: Window | Pace, cost: int) -> Verdict:
        memory = self.stores.memory
        balance = memory.update(store_key, partial(rule.debit, (cost,)))
        if balance is None:
            return ADMITTED if self.scope.on_failure == "allow" else REFUSED
        verdict = _judge(rule, balance, 0, cost)
        if verdict.admitted and self.refundable and isinstance(rule, Window):
            refund = partial(rule.refund, balance.stamp, cost)
            verdict.refund = partial(memory.update, store_key, refund)
        return verdict


def _judge(rule: Window | Pace, balance: Balance, ahead: int, cost: int) -> Verdict:
    """The verdict on one cost of a call, after `ahead` has been charged for those before it."""
    room = balance.room - ahead
    if cost > room:
        return Verdict(False, max(0, room), _whole_seconds(balance.retry / 1e6))
    if isinstance(rule, Pace):
        return Verdict(True, delay=balance.reset / 1e6 + ahead / rule.rate if rule.queues else 0.0)
    return Verdict(True, room - cost, _whole_seconds(balance.reset / 1e6))


class Waiter(Struct, eq=False):
    account: "Account"
    cost: int
    future: asyncio.Future[Verdict]

    def resolve(self, verdict: Verdict) -> None:
        self.account.meter.stores.deadlines.forget(self.give_up)
        if not self.future.done():
            self.future.set_result(verdict)
        elif verdict.refund:
            verdict.refund()

    def give_up(self) -> None:
        self.resolve(REFUSED if self.future.done() else self.account.fall_back(self.cost))


class Lease(Struct):
    stamp: int
    size: int
    timer: asyncio.TimerHandle


class Account(Struct, eq=False):
    """What this worker knows of one key. It has at most one call in flight."""

    meter: Meter
    key: str
    store_key: bytes

    tokens: int = 0
    tokens_expire: float = 0.0
    last_spent: float = 0.0
    admission: Verdict = field(default_factory=lambda: ADMITTED)
    lease: Lease | None = None

    refused_cost: int = 0
    refused_room: int = 0
    refused_until: float = 0.0
    recheck_at: float = 0.0

    demand: int = 0
    """The cost of all requests since `asked_at`."""
    asked_at: float = -math.inf
    asking: bool = False
    waiters: list[Waiter] = []

    def decide(self, cost: int, now: float) -> Verdict | None:
        if self.tokens >= cost and now < self.tokens_expire:
            self.tokens -= cost
            self.last_spent = now
            admission = self.admission
            admission.remaining -= cost
            return admission
        if now < self.recheck_at and cost >= self.refused_cost:
            return self._refuse(now)
        return None

    def _refuse(self, now: float) -> Verdict:
        return Verdict(False, self.refused_room, _whole_seconds(self.refused_until - now))

    def wait(self, cost: int, waited: float) -> Answer:
        stores = self.meter.stores
        patience = stores.patience(waited)
        if patience <= 0:
            return self.fall_back(cost)
        waiter = Waiter(self, cost, asyncio.get_running_loop().create_future())
        if self.asking:
            self.waiters.append(waiter)
        elif not self._ask([waiter]):
            return self.fall_back(cost)
        stores.deadlines.watch(waiter.give_up, stores.deadlines.now + patience)
        return waiter.future

    def fall_back(self, cost: int) -> Verdict:
        meter = self.meter
        mode = meter.scope.on_failure
        meter.stores.fallbacks[mode] += 1
        if mode != "local":
            return ADMITTED if mode == "allow" else REFUSED
        now = meter.stores.clock()
        if now < self.refused_until and cost >= self.refused_cost:
            return self._refuse(now)
        rule = meter.rule.share(meter.stores.fleet.share())
        return meter.take_from_memory(self.store_key, rule, cost)

    def _ask(self, waiters: list[Waiter]) -> bool:
        meter = self.meter
        assert meter.redis
        now, workers = meter.stores.clock(), meter.stores.fleet.workers
        rate = self.demand / max(now - self.asked_at, 1e-4)
        size, life = meter.rule.lease(self.demand, rate, workers)
        wish = b""
        if size and not meter.refundable:
            least = 2 * meter.rule.rate * meter.rule.pause // workers
            wish = numbers(size, life * 1e6, workers, least)
        costs = [waiter.cost for waiter in waiters]
        self.asked_at, self.demand = now, 0
        self.asking = meter.redis.run(
            meter.rule.script,
            self.store_key,
            (meter.parameters, wish, self._close_lease(now), *costs),
            partial(self._on_reply, waiters, now + life),
        )
        return self.asking

    def _on_reply(self, asked: list[Waiter], lease_ends: float, reply: list[int] | None) -> None:
        now = self.meter.stores.clock()
        if reply is None:
            for waiter in asked:
                waiter.give_up()
        else:
            self._distribute(asked, Balance(*reply), lease_ends, now)
        arrivals, self.waiters, self.asking = self.waiters, [], False
        undecided = []
        for waiter in arrivals:
            if waiter.future.done():
                waiter.give_up()
            elif verdict := self.decide(waiter.cost, now):
                waiter.resolve(structs.replace(verdict))
            else:
                undecided.append(waiter)
        if undecided and not self._ask(undecided):
            for waiter in undecided:
                waiter.give_up()

    def _distribute(
        self, asked: list[Waiter], balance: Balance, lease_ends: float, now: float
    ) -> None:
        meter = self.meter
        charged, refused = 0, []
        for waiter in asked:
            verdict = _judge(meter.rule, balance, charged, waiter.cost)
            if verdict.admitted:
                charged += waiter.cost
                if meter.refundable:
                    verdict.refund = partial(self._refund, balance.stamp, waiter.cost)
            else:
                refused.append(waiter.cost)
            waiter.resolve(verdict)
        if refused:
            self._remember_refusal(min(refused), balance, charged)
        elif max(waiter.cost for waiter in asked) >= self.refused_cost:
            self.refused_until = self.recheck_at = 0.0
        if balance.leased:
            self.tokens, self.tokens_expire, self.last_spent = balance.leased, lease_ends, now
            self.admission = _judge(meter.rule, balance, charged, 0)
            if isinstance(meter.rule, Window):
                timer = asyncio.get_running_loop().call_later(lease_ends - now, self._settle)
                self.lease = Lease(balance.lease_stamp, balance.leased, timer)

    def _remember_refusal(self, cost: int, balance: Balance, charged: int) -> None:
        meter = self.meter
        self.refused_cost, self.refused_room = cost, max(0, balance.room - charged)
        # Counted from the asking, so that an exact limit never refuses for too long.
        self.refused_until = self.asked_at + balance.retry / 1e6
        # The jitter makes workers take turns.
        pause = max(balance.retry / 1e6, meter.rule.pause * random.uniform(0.5, 1.5))
        self.recheck_at = self.asked_at + min(pause, meter.recheck)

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
        if settlement := self._close_lease(self.meter.stores.clock()):
            self._send(settlement)

    def _refund(self, stamp: int, cost: int) -> None:
        self.refused_until = self.recheck_at = 0.0
        self._send(numbers(stamp, cost, 0, 0))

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
