"""Counts of finished requests, for each host and Ingress."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

from phasegate_core.snapshot import Host
from phasegate_proxy.metrics import Metric, Sample
from phasegate_proxy.request import Request

_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)
_LABELS = ("host", "ingress")
_REQUESTS = Metric("phasegate_requests", "counter", "Finished requests.", (*_LABELS, "status"))
_DURATION = Metric(
    "phasegate_request_duration_seconds",
    "histogram",
    "Time from a request's head to the end of its response.",
    _LABELS,
    buckets=_BUCKETS,
)
_REFUSALS = Metric(
    "phasegate_refusals", "counter", "Requests refused by a step.", (*_LABELS, "step")
)
_FAILURES = Metric(
    "phasegate_broken_exchanges", "counter", "Requests that either side broke off.", _LABELS
)
_RETRIES = Metric("phasegate_upstream_retries", "counter", "Attempts after the first.", _LABELS)


class Tally:
    def __init__(self) -> None:
        self.statuses: defaultdict[int, int] = defaultdict(int)
        self.refusals: defaultdict[str, int] = defaultdict(int)
        self.durations = [0] * (len(_BUCKETS) + 1)
        self.seconds = 0.0
        self.failures = 0
        self.retries = 0


def count(requests: Iterable[Request]) -> None:
    for request in requests:
        tally = request.route.tally  # type: ignore[union-attr]
        seconds = request.ended - request.started
        tally.statuses[request.status] += 1
        tally.durations[bisect_left(_BUCKETS, seconds)] += 1
        tally.seconds += seconds
        if request.attempts != 1 or request.failure:
            tally.failures += request.failure is not None
            tally.retries += max(request.attempts - 1, 0)
            if request.refused_by:
                tally.refusals[request.refused_by] += 1


class Tallies:
    """Labels come from the configuration, never from a request, and go when their route goes."""

    def __init__(self) -> None:
        self._by_host: dict[str, dict[str, Tally]] = {}

    def get(self, host: str, source: str) -> Tally:
        tallies = self._by_host.setdefault(host, {})
        return tallies.get(source) or tallies.setdefault(source, Tally())

    def keep_only(self, name: str, host: Host | None) -> None:
        if name not in self._by_host:
            return
        locations = (*host.locations, host.fallback) if host else ()
        sources = {"", *(location.source for location in locations if location)}
        kept = {
            source: tally for source, tally in self._by_host.pop(name).items() if source in sources
        }
        if kept:
            self._by_host[name] = kept

    def samples(self) -> Iterator[Sample]:
        for host, tallies in list(self._by_host.items()):
            for source, tally in list(tallies.items()):
                if tally.statuses:
                    yield from _samples((host, source), tally)


def _samples(labels: tuple[str, str], tally: Tally) -> list[Sample]:
    return [
        *(Sample(_REQUESTS, (*labels, str(status)), n) for status, n in tally.statuses.items()),
        *(Sample(_REFUSALS, (*labels, step), n) for step, n in tally.refusals.items()),
        Sample(_DURATION, labels, (*tally.durations, tally.seconds)),
        Sample(_FAILURES, labels, tally.failures),
        Sample(_RETRIES, labels, tally.retries),
    ]
