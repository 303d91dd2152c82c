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

    def meets_failover(outcome: Outcome) -> bool:
        return any(began - 1 < outcome.sent < ended + 1 for began, ended in faults.failovers)

    for host, limit in LIMITS.items():
        outcomes, allowance = traffic.limited[host], limit["requests"]
        bound = allowance * (2 if limit["onStoreFailure"] == "local" else 1)
        calm = surely_within([each for each in outcomes if not meets_failover(each)], 1)
        overall = surely_within(outcomes, 1)
        yield Finding(
            allowance / 2 < calm <= bound and overall <= bound + allowance,
            f"{allowance} a second, {limit['onStoreFailure']}: the busiest second had {calm} "
            f"(bound {bound}), with failovers {overall} (bound {bound + allowance})",
        )


def on_logs(folder: Path) -> Iterator[Finding]:
    logs = [*folder.glob("proxy-*/phasegate.log"), *folder.glob("operator-*.log")]
    crashed = [str(log) for log in logs if "Traceback" in log.read_text(errors="replace")]
    yield Finding(not crashed, f"logs with a traceback: {crashed or 'none'}")
