"""What the traffic must have seen."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench.soak.faults import Faults
from bench.soak.system import LIMITS
from bench.soak.traffic import Failure, Traffic, WrongAnswerError
from e2e.limits.fleet import Outcome, surely_within

_NOTICE = 0.5
"""How long a client may take to notice that an idle connection has lost its process."""


class Finding(NamedTuple):
    holds: bool
    text: str


def on_requests(traffic: Traffic, faults: Faults) -> Iterator[Finding]:
    def was_in_flight(failure: Failure) -> bool:
        return not isinstance(failure.error, WrongAnswerError | TimeoutError) and any(
            failure.proxy is kill.proxy and failure.sent - _NOTICE < kill.moment < failure.ended
            for kill in faults.kills
        )

    others = [failure for failure in traffic.failures if not was_in_flight(failure)]
    yield Finding(
        not others,
        f"{traffic.sent.total()} requests of {len(traffic.sent)} kinds: {len(others)} failed, "
        f"besides {len(traffic.failures) - len(others)} on a killed process",
    )
    for failure in others[:20]:
        yield Finding(False, f"{failure.kind}: {failure.error!r}")


def on_limits(traffic: Traffic, faults: Faults) -> Iterator[Finding]:
    """A `local` fallback may add one allowance to a window, and a failover another."""

    def meets_failover(outcome: Outcome, window: float) -> bool:
        return any(
            began < outcome.answered and outcome.sent < ended + window
            for began, ended in faults.failovers
        )

    for host, (allowance, seconds, on_store_failure) in LIMITS.items():
        outcomes = traffic.limited[host]
        bound = allowance * (2 if on_store_failure == "local" else 1)
        apart = [each for each in outcomes if not meets_failover(each, seconds)]
        calm, overall = surely_within(apart, seconds), surely_within(outcomes, seconds)
        yield Finding(
            allowance / 2 < calm <= bound and overall <= bound + allowance,
            f"{allowance} in {seconds} s, {on_store_failure}: the busiest window had {calm} "
            f"(bound {bound}), with failovers {overall} (bound {bound + allowance})",
        )


def on_logs(folder: Path) -> Iterator[Finding]:
    logs = [*folder.glob("proxy-*/phasegate.log"), *folder.glob("operator-*.log")]
    crashed = [str(log) for log in logs if "Traceback" in log.read_text(errors="replace")]
    yield Finding(not crashed, f"logs with a traceback: {crashed or 'none'}")
