"""The proxy's traffic series. They live in the supervisor, so a worker's end resets none.

A series' text is kept until its counts change, so an idle Ingress adds no work to a scrape.
"""

from collections.abc import Iterable, Iterator

from phasegate_core.snapshot import UNMATCHED, Snapshot, Update
from phasegate_proxy.telemetry.metrics import Metric
from phasegate_proxy.telemetry.traffic import BUCKETS, Tally, sources_of

_LABELS = ("host", "ingress")
_REQUESTS = Metric(
    "phasegate_requests_total", "counter", "Finished requests.", (*_LABELS, "status")
)
_DURATION = Metric(
    "phasegate_request_duration_seconds",
    "histogram",
    "Time from a request's head to the end of its response.",
    _LABELS,
    buckets=BUCKETS,
)
_REFUSALS = Metric(
    "phasegate_refusals_total", "counter", "Requests refused by a step.", (*_LABELS, "step")
)
_RESULTS = Metric(
    "phasegate_upstream_results_total", "counter", "Tries at a backend.", (*_LABELS, "result")
)
_FAMILIES = (_REQUESTS, _DURATION, _REFUSALS, _RESULTS)


class _Series:
    def __init__(self, host: str, source: str) -> None:
        self.tally = Tally(host, source)
        self.texts: tuple[str, ...] | None = None

    def render(self) -> tuple[str, ...]:
        """Its lines of each family."""
        tally, labels = self.tally, (self.tally.host, self.tally.source)

        def each(metric: Metric, counts: Iterable[tuple[object, int]]) -> str:
            return "".join([metric.lines((*labels, str(key)), n) for key, n in counts if n])

        answered = sum(tally.statuses.values()) - tally.unanswered
        self.texts = (
            each(_REQUESTS, tally.statuses.items()),
            _DURATION.lines(labels, (*tally.durations, tally.seconds)),
            each(_REFUSALS, tally.refusals.items()),
            each(_RESULTS, [("answered", answered), *tally.mishaps.items()]),
        )
        return self.texts


class Totals:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._by_host: dict[str, dict[str, _Series]] = {}
        self._doubtful_hosts: set[str] = set()

    def add(self, tallies: Iterable[Tally]) -> None:
        for tally in tallies:
            host, source = tally.host, tally.source
            by_source = self._by_host.setdefault(host, {})
            if source not in by_source:
                by_source[source] = _Series(host, source)
                self._doubtful_hosts.add(host)  # it may have gone while this was on its way
            by_source[source].tally.add(tally)
            by_source[source].texts = None

    def note(self, change: Update) -> None:
        self._doubtful_hosts.update(name for name in change.hosts if name in self._by_host)

    def exposition(self) -> Iterator[str]:
        """It yields often, with nothing at first, so that the caller can take breaks."""
        steps = {step.id for policy in self._snapshot.policies.values() for step in policy.steps}
        texts = []
        for host in list(self._by_host):
            if host in self._doubtful_hosts:
                self._drop_gone(host)
            for series in list(self._by_host.get(host, {}).values()):
                for step in series.tally.refusals.keys() - steps:
                    del series.tally.refusals[step]
                    series.texts = None
                texts.append(series.texts or series.render())
                yield ""
        for metric, *family in zip(_FAMILIES, *texts, strict=True):
            yield metric.heading()
            yield from family

    def _drop_gone(self, host: str) -> None:
        self._doubtful_hosts.discard(host)
        sources = sources_of(self._snapshot.hosts.get(host)) | (
            {""} if host == UNMATCHED else set()
        )
        kept = {name: series for name, series in self._by_host.pop(host).items() if name in sources}
        if kept:
            self._by_host[host] = kept
