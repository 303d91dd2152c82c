"""A worker's counts of finished requests, for each host and Ingress, since the last scrape."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from copy import copy
from typing import TypeVar

from msgspec import Struct, field

from phasegate_core.snapshot import Host
from phasegate_proxy.request import Request

BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)

_TUNNEL, _CLIENT_LEFT = 101, 499
_ODD_ENDINGS = frozenset((_TUNNEL, _CLIENT_LEFT))
_FAILURES = {502: "failed", 503: "unavailable", 504: "timeout"}

K = TypeVar("K")


class Tally(Struct, array_like=True, gc=False):
    host: str
    source: str
    statuses: dict[int, int] = field(default_factory=dict)
    durations: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    seconds: float = 0.0
    bytes_sent: int = 0
    refusals: dict[str, int] = field(default_factory=dict)
    unanswered: int = 0
    """Requests that no backend answered in full. The usual kind is what is left."""
    mishaps: dict[str, int] = field(default_factory=dict)
    """What became of the attempts that were not answered."""

    def add(self, other: "Tally") -> None:
        self.durations = list(map(int.__add__, self.durations, other.durations))
        self.seconds += other.seconds
        self.bytes_sent += other.bytes_sent
        self.unanswered += other.unanswered
        _add(self.statuses, other.statuses.items())
        _add(self.refusals, other.refusals.items())
        _add(self.mishaps, other.mishaps.items())

    def take(self) -> "Tally":
        taken, empty = copy(self), Tally(self.host, self.source)
        for name in self.__struct_fields__:
            setattr(self, name, getattr(empty, name))
        return taken


def count(requests: Iterable[Request]) -> None:
    for request in requests:
        tally = request.route.tally  # type: ignore[union-attr]
        status = request.status
        try:
            tally.statuses[status] += 1
        except KeyError:
            tally.statuses[status] = 1
        tally.bytes_sent += request.bytes_sent
        if request.attempts != 1 or request.failure or status in _ODD_ENDINGS:
            _count_mishaps(tally, request)
            if status == _TUNNEL:  # its length says nothing of latency
                continue
        seconds = request.ended - request.started
        tally.durations[bisect_left(BUCKETS, seconds)] += 1
        tally.seconds += seconds


def _count_mishaps(tally: Tally, request: Request) -> None:
    if step := request.refused_by:
        tally.refusals[step] = tally.refusals.get(step, 0) + 1
    if not request.relayed:
        tally.unanswered += 1
        return
    if request.attempts > 1:
        _add(tally.mishaps, [("retried", request.attempts - 1)])
    if request.failure or request.status == _CLIENT_LEFT:
        tally.unanswered += 1
        is_clients_doing = request.status in (400, 408, 413, _CLIENT_LEFT)
        mishap = "abandoned" if is_clients_doing else _FAILURES.get(request.status, "failed")
        _add(tally.mishaps, [(mishap, 1)])


def _add(counts: dict[K, int], more: Iterable[tuple[K, int]]) -> None:
    for key, number in more:
        counts[key] = counts.get(key, 0) + number


def sources_of(host: Host | None) -> set[str]:
    """The Ingresses that have series under a host."""
    locations = (*host.locations, host.fallback) if host else ()
    return {location.source for location in locations if location}


class Tallies:
    """Labels come from the configuration, never from a request, and go when their route goes."""

    def __init__(self) -> None:
        self._by_host: dict[str, dict[str, Tally]] = {}

    def get(self, host: str, source: str) -> Tally:
        tallies = self._by_host.setdefault(host, {})
        return tallies.get(source) or tallies.setdefault(source, Tally(host, source))

    def keep_only(self, name: str, host: Host | None) -> None:
        if name and name in self._by_host:
            sources, tallies = sources_of(host), self._by_host.pop(name)
            if kept := {source: tallies[source] for source in tallies.keys() & sources}:
                self._by_host[name] = kept

    def take(self) -> Iterator[Tally]:
        """Those that have counted anything. They start again from nothing."""
        for host in list(self._by_host):
            for tally in list(self._by_host.get(host, {}).values()):
                if tally.statuses:
                    yield tally.take()
