"""Says what a limit would do with a request, from its real counter, and charges nothing."""

from collections.abc import Callable
from typing import Any

from phasegate_proxy.limiter.meter import Meter
from phasegate_proxy.limiter.redis.connection import Command
from phasegate_proxy.limiter.redis.script import Script, numbers
from phasegate_proxy.limiter.rules import Balance
from phasegate_proxy.limiter.slots import Slots
from phasegate_proxy.limiter.stores import Scope, store_key
from phasegate_proxy.limiter.verdicts import ADMITTED, REFUSED, Verdict
from phasegate_proxy.limiter.waiter import Answer, Conclude, Waiter
from phasegate_proxy.request import Request


class Question(Waiter, kw_only=True):
    scope: Scope
    judge: Callable[[Any], Verdict]

    def fall_back(self) -> Verdict:
        return REFUSED if self.scope.on_failure == "deny" else ADMITTED

    def put(
        self, script: Script, name: bytes, arguments: Command, read: Callable[[bytes, int], Any]
    ) -> Answer:
        """Runs `script` in Redis, or `read` on the state in shared memory."""
        redis = self.stores.redis
        if redis is None or not self.scope.shared:
            self._hear(self.stores.memory.update(name, lambda *seen: (None, 0, read(*seen)[2])))
        elif not redis.run(script, name, arguments, self._hear):
            self.give_up()
        return self.answer()

    def _hear(self, reply: Any) -> None:
        self.resolve(self.fall_back() if reply is None else self.judge(reply))


class PreviewMeter(Meter):
    def ask(self, request: Request, key: str, cost: int, conclude: Conclude) -> Answer:
        rule = self.rule

        def judge(reply: list[int] | Balance) -> Verdict:
            # A call without costs only reads. It cannot say when `cost` would fit, only when
            # there is more room.
            balance = reply if isinstance(reply, Balance) else Balance(*reply)
            balance.retry = balance.reset
            verdict = self.judge(balance, 0, cost, rule)
            verdict.delay = 0.0
            return verdict

        question = Question(self.stores, request, key, conclude, scope=self.scope, judge=judge)
        name, arguments = store_key(rule.kind, self.scope.id, key), (self.parameters, b"", b"")
        return question.put(rule.script, name, arguments, lambda *seen: rule.debit((), *seen))


class PreviewSlots(Slots):
    def take(
        self, scope: Scope, request: Request, key: str, capacity: int, conclude: Conclude
    ) -> Answer:
        def judge(others: int) -> Verdict:
            return ADMITTED if others < capacity else REFUSED

        claim = self.claim(capacity, held=0, wanted=0)
        question = Question(self.stores, request, key, conclude, scope=scope, judge=judge)
        name = store_key(claim.kind, scope.id, key)
        return question.put(claim.script, name, (numbers(*claim.parameters),), claim.enter)
