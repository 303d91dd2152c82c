"""What the limit steps share: reading keys and numbers from a request, and acting on verdicts."""

import hashlib
import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from ipaddress import IPv6Address
from typing import Any

from phasegate_core.expressions import EvaluationError, compile_expression
from phasegate_core.spec.limits import MAX_COUNT, Limit
from phasegate_core.templates import as_text
from phasegate_proxy.addresses import embedded_ipv4
from phasegate_proxy.limiter.meter import Meter
from phasegate_proxy.limiter.stores import Scope
from phasegate_proxy.limiter.tallies import MOST_KEYS
from phasegate_proxy.limiter.verdicts import Verdict, superseded, with_tighter
from phasegate_proxy.limiter.waiter import Answer, Conclude
from phasegate_proxy.request import CLIENT_LEFT, Reply, Request, refusal
from phasegate_proxy.steps.context import Action, Outcome, StepContext

Take = Callable[[str, int], Verdict | None]
"""Decides on a key and a cost from what the worker knows, if it can."""
Ask = Callable[[Request, str, int, Conclude], Answer]

_LONGEST_KEY = 64
_MAY_BE_SECRET = re.compile(r"\b(headers|query|cookies|vars)\b")
_UNANSWERED = (0, CLIENT_LEFT)


class LimitStep:
    def __init__(
        self, settings: Limit, context: StepContext, count_when: str | None = None
    ) -> None:
        self.limiter = context.services.limiter
        self.scope = Scope(context.id, settings.scope == "cluster", settings.on_store_failure)
        self._evaluate_key = _key_evaluator(settings.key, settings.ipv6_prefix)
        self._counts = compile_expression(count_when or "true", sees_response=True)
        self._reply = lru_cache(maxsize=128)(partial(refusal, settings.status, ""))
        self._dry_run = settings.dry_run
        self._tally = self.limiter.tally(context.id)
        self._tally.hides_keys = bool(_MAY_BE_SECRET.search(settings.key))

    def action(self, amount: int, take: Take, ask: Ask) -> Action:
        """`amount` is passed on: a request's cost, or the number of slots."""
        evaluate, conclude = self._evaluate_key, self.conclude

        def act(request: Request) -> Outcome:
            try:
                key = evaluate(request)
                if type(key) is not str or len(key) > _LONGEST_KEY:
                    key = _as_key(key)
            except EvaluationError:
                key = ""
            verdict = take(key, amount)
            if verdict is None:
                return ask(request, key, amount, conclude)
            return conclude(request, key, verdict)

        return act

    def charger(self, meter: Meter, cost: int, never: Verdict) -> Action:
        """An action that charges `cost`, or that answers `never` if that cannot fit."""
        if cost == 0:
            return lambda request: None
        take = meter.take if cost <= meter.rule.capacity else lambda key, cost: never
        return self.action(cost, take, meter.ask)

    def conclude(self, request: Request, key: str, verdict: Verdict) -> Reply | None:
        headers, earlier = verdict.headers, request.added_response_headers
        if verdict.admitted:
            if headers:
                request.added_response_headers = (
                    with_tighter(earlier, headers) if earlier else headers
                )
            if verdict.refund is not None:
                request.finishers += (partial(self._refund_unless_counted, verdict.refund),)
            return None
        refusals = self._tally.recent
        if key in refusals:
            refusals[key] += 1
        elif len(refusals) < MOST_KEYS:
            refusals[key] = 1
        if self._dry_run:
            self._tally.dry_run_refusals += 1
            request.log_fields = {**(request.log_fields or {}), "dryRunRefusedBy": self.scope.id}
            return None
        if earlier:
            request.added_response_headers = superseded(earlier, headers)
        return self._reply(headers)

    def _refund_unless_counted(self, refund: Callable[[], None], request: Request) -> None:
        """In doubt the request counts: hanging up early must not make guesses free."""
        with suppress(EvaluationError):
            if request.status not in _UNANSWERED and self._counts(request) is False:
                refund()


def _as_key(value: object) -> str:
    text = as_text(value)
    # A digest is longer than any key that is kept whole, so the two kinds cannot collide.
    return text.decode() if len(text) <= _LONGEST_KEY else hashlib.sha384(text).hexdigest()


def _key_evaluator(source: str, ipv6_prefix: int) -> Callable[[Request], Any]:
    evaluate = compile_expression(source)

    def by_network(request: Request) -> Any:
        address = request.client_ip
        if ":" not in address:
            return evaluate(request)
        request.client_ip = _network_of(address, ipv6_prefix)
        try:
            return evaluate(request)
        finally:
            request.client_ip = address

    return by_network if "client" in source else evaluate


@lru_cache(maxsize=4096)
def _network_of(text: str, prefix: int) -> str:
    address = IPv6Address(text)
    # These stand for IPv4 clients, who would otherwise all share one counter.
    if ipv4 := embedded_ipv4(address):
        return str(ipv4)
    return str(IPv6Address(int(address) >> (128 - prefix) << (128 - prefix)))


def count_reader(setting: int | str, default: int) -> Callable[[Request], int]:
    """A function that gives a whole number, or `default` if the value is not a usable one."""
    if isinstance(setting, int):
        return lambda request: setting
    evaluate = compile_expression(setting)

    def read(request: Request) -> int:
        try:
            value = evaluate(request)
            number = float(value)  # headers, and often claims, are text
        except (EvaluationError, TypeError, ValueError):
            return default
        except OverflowError:
            number = math.inf if value > 0 else -1
        if isinstance(value, bool) or not number >= 0:
            return default
        return math.ceil(min(number, MAX_COUNT))

    return read
