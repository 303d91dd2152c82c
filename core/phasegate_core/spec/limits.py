"""Settings of the limit steps."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from phasegate_core.expressions import compile_expression
from phasegate_core.spec.fields import Duration, Expression, Spec, checked, doc, seconds

MAX_COUNT = 2_000_000_000
LONGEST_PERIOD = seconds("30d")

Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
PositiveCount = Annotated[int, Meta(ge=1, le=MAX_COUNT)]
CountOrExpression = Annotated[Count | str, checked(lambda text, _: compile_expression(str(text)))]
Cost = Annotated[
    CountOrExpression,
    doc("How many requests this one counts as. An expression that gives no such number means 1."),
]
ResponseCondition = Annotated[
    str, checked(lambda source, _: compile_expression(source, sees_response=True, boolean=True))
]


class Limit(Spec, frozen=True, kw_only=True):
    """The fields that all limits have."""

    guard: ClassVar[bool] = True

    key: Annotated[
        Expression, doc("Each value has its own counter. Requests with no value share one.")
    ] = "client.ip"
    ipv6_prefix: Annotated[
        int, Meta(ge=1, le=128), doc("In `key`, an IPv6 `client.ip` is cut to this many bits.")
    ] = 64
    scope: Annotated[
        Literal["cluster", "pod"], doc("Whether all proxies count together, or each alone.")
    ] = "cluster"
    on_store_failure: Annotated[
        Literal["local", "allow", "deny"],
        doc("While Redis does not answer: hold each proxy to its share, admit all, or refuse all."),
    ] = "local"
    status: Annotated[int, Meta(ge=400, le=599), doc("The status of a refusal.")] = 429
    dry_run: Annotated[bool, doc("Counts and reports, but never refuses or delays.")] = False


class RateLimit(Limit, frozen=True, kw_only=True):
    """Admits at most `requests` in any window of `per`."""

    requests: Annotated[CountOrExpression, doc("The allowance, or an expression that gives it.")]
    default_requests: Annotated[
        Count, doc("The allowance when the expression in `requests` gives no number.")
    ] = 0
    per: Annotated[Duration, doc("The window, from 1s to 30d.")]
    cost: Cost = 1
    count_when: Annotated[
        ResponseCondition | None,
        doc("A request stops counting if this is false once it is over. It sees `response`."),
    ] = None
    response_headers: Annotated[
        bool, doc("Adds X-RateLimit-Limit, -Remaining and -Reset to responses.")
    ] = True

    def problems(self) -> Iterator[tuple[str, str]]:
        if not 1 <= seconds(self.per) <= LONGEST_PERIOD:
            yield "per", "must be from 1s to 30d"
        if self.default_requests and isinstance(self.requests, int):
            yield "defaultRequests", "applies only when `requests` is an expression"
        if (
            isinstance(self.cost, int)
            and isinstance(self.requests, int)
            and self.cost > self.requests > 0
        ):
            yield "cost", "is more than `requests`, so no request could pass"


class Throttle(Limit, frozen=True, kw_only=True):
    """Paces requests to `rate` per `per`, queues up to `burst` and refuses the rest."""

    rate: Annotated[PositiveCount, doc("Requests in each `per`.")]
    per: Annotated[Duration, doc("The period of `rate`, up to 30d.")] = "1s"
    burst: Annotated[Count, doc("How many requests may be ahead of the pace.")] = 0
    delay: Annotated[bool, doc("If false, the burst passes at once instead of queueing.")] = True
    cost: Cost = 1

    def problems(self) -> Iterator[tuple[str, str]]:
        if seconds(self.per) > LONGEST_PERIOD:
            yield "per", "must be at most 30d"
        elif self.burst * seconds(self.per) / self.rate > LONGEST_PERIOD * 12:
            yield "burst", "would take more than 360 days to drain at this rate"
        if isinstance(self.cost, int) and self.cost > self.burst + 1:
            yield "cost", "is more than `burst` + 1, so no request could pass"


class ConcurrencyLimit(Limit, frozen=True, kw_only=True):
    """Admits at most `max` requests in flight."""

    max: Annotated[PositiveCount, doc("Requests in flight.")]
