"""Settings of the limit steps."""

from typing import Annotated, ClassVar

from msgspec import Meta

from phasegate_core.spec.fields import Duration, Expression, Spec, doc


class RateLimit(Spec, frozen=True, kw_only=True):
    """Admits at most `requests` in any window of `per`."""

    guard: ClassVar[bool] = True

    requests: Annotated[int, Meta(ge=0), doc("The allowance.")]
    per: Annotated[Duration, doc("The window.")]
    key: Annotated[Expression, doc("Each value has its own counter.")] = "client.ip"


class Throttle(Spec, frozen=True, kw_only=True):
    """Paces requests to `rate` per `per`, queues up to `burst` and refuses the rest."""

    guard: ClassVar[bool] = True

    rate: Annotated[int, Meta(ge=1), doc("Requests in each `per`.")]
    per: Annotated[Duration, doc("The period of `rate`.")] = "1s"
    burst: Annotated[int, Meta(ge=0), doc("How many requests may be ahead of the pace.")] = 0
    key: Annotated[Expression, doc("Each value has its own counter.")] = "client.ip"


class ConcurrencyLimit(Spec, frozen=True, kw_only=True):
    """Admits at most `max` requests in flight."""

    guard: ClassVar[bool] = True

    max: Annotated[int, Meta(ge=1), doc("Requests in flight.")]
    key: Annotated[Expression, doc("Each value has its own counter.")] = "client.ip"
