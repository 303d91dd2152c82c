"""What the traffic must have seen."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench.soak.faults import Faults, Period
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
    """A fallback and a failover may each add one allowance, as docs/rate-limiting.md says."""
    for host, (allowance, seconds, on_store_failure) in LIMITS.items():
        bound = 2 * allowance if on_store_failure == "local" else allowance
        most = _busiest_window(traffic.limited[host], seconds, faults.failovers)
        yield Finding(
            allowance / 2 < most <= bound,
            f"{allowance} in {seconds} s, {on_store_failure}: "
            f"the busiest window had {most} (bound {bound})",
        )
        most, bound = _busiest_window(traffic.limited[host], seconds, []), bound + allowance
        yield Finding(most <= bound, f"  with failovers, {most} (bound {bound})")


def _busiest_window(outcomes: list[Outcome], seconds: float, left_out: list[Period]) -> int:
    def is_left_out(outcome: Outcome) -> bool:
        return any(
            began < outcome.answered and outcome.sent < ended + seconds for began, ended in left_out
        )

    return surely_within([each for each in outcomes if not is_left_out(each)], seconds)


def on_logs(folder: Path) -> Iterator[Finding]:
    logs = [*folder.glob("proxy-*/phasegate.log"), *folder.glob("operator-*.log")]
    crashed = [str(log) for log in logs if "Traceback" in log.read_text(errors="replace")]
    yield Finding(not crashed, f"logs with a traceback: {crashed or 'none'}")
