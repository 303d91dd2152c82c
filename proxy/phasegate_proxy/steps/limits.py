"""What the limit steps share: reading keys and numbers from a request, waiting, and refusing."""

import asyncio
import hashlib
import math
from collections.abc import Callable
from functools import lru_cache
from ipaddress import IPv6Address, IPv6Network

from phasegate_core.expressions import EvaluationError, compile_expression
from phasegate_core.spec.limits import MAX_COUNT, Limit
from phasegate_core.templates import as_text
from phasegate_proxy.limiter.stores import Scope, Verdict
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import StepContext

_LONGEST_KEY = 64
_NAT64 = IPv6Network("64:ff9b::/96")


class LimitStep:
    def __init__(self, settings: Limit, context: StepContext) -> None:
        self.limiter = context.services.limiter
        self.scope = Scope(context.id, settings.scope == "cluster", settings.on_store_failure)
        self.key_of = _key_reader(settings.key, settings.ipv6_prefix)
        self._status = settings.status
        self._dry_run = self.limiter.dry_run_tally(context.id) if settings.dry_run else None

    async def verdict(self, request: Request, pending: asyncio.Future[Verdict]) -> Verdict:
        deadlines = self.limiter.stores.deadlines
        started = deadlines.now
        verdict = await pending
        request.store_waited += deadlines.now - started
        return verdict

    def refuse(self, request: Request, verdict: Verdict) -> Reply | None:
        if self._dry_run is None:
            return _refusal(self._status, verdict.reset)
        self._dry_run.count += 1
        request.log_fields = {**(request.log_fields or {}), "dryRunRefusedBy": self.scope.id}
        return None


@lru_cache(maxsize=1024)
def _refusal(status: int, retry_after: int) -> Reply:
    return refusal(status, headers=b"\r\nRetry-After: %d" % retry_after)


def _key_reader(source: str, ipv6_prefix: int) -> Callable[[Request], str]:
    evaluate = compile_expression(source)

    def read(request: Request) -> str:
        try:
            key = evaluate(request)
            if type(key) is str and len(key) <= _LONGEST_KEY:
                return key
            text = as_text(key)
        except EvaluationError:
            return ""
        # Longer than any key that is kept whole, so the two kinds cannot collide.
        return text.decode() if len(text) <= _LONGEST_KEY else hashlib.sha384(text).hexdigest()

    def read_by_network(request: Request) -> str:
        address = request.client_ip
        if ":" not in address:
            return read(request)
        request.client_ip = _network_of(address, ipv6_prefix)
        try:
            return read(request)
        finally:
            request.client_ip = address

    return read_by_network if "client" in source else read


@lru_cache(maxsize=4096)
def _network_of(text: str, prefix: int) -> str:
    address = IPv6Address(text)
    # These stand for IPv4 clients, who would otherwise all share one counter.
    if address.ipv4_mapped or address in _NAT64:
        return ".".join(map(str, address.packed[-4:]))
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
