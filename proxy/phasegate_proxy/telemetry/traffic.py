"""A worker's counts of finished requests, for each host and Ingress, since the last scrape."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from copy import copy
from math import inf
from typing import TypeVar

from msgspec import Struct, field

from phasegate_core.snapshot import Host
from phasegate_proxy.request import CLIENT_LEFT, TUNNEL, Request

BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)

_BOUNDS = (*BUCKETS, inf)
_MOST_UNSORTED = 64
_MISHAPS = dict.fromkeys((400, 408, 413), "abandoned") | {503: "unavailable", 504: "timeout"}

K = TypeVar("K")


class Tally(Struct, array_like=True, gc=False):
    host: str = ""
    source: str = ""
    unsorted: dict[int, list[float]] = field(default_factory=dict)
    """Durations by status. Sorting them into buckets together costs a third as much."""
    statuses: dict[int, int] = field(default_factory=dict)
    durations: list[int] = field(default_factory=lambda: [0] * len(_BOUNDS))
    seconds: float = 0.0
    refusals: dict[str, int] = field(default_factory=dict)
    unanswered: int = 0
    """Requests that no backend answered in full. The usual kind is what is left."""
    mishaps: dict[str, int] = field(default_factory=dict)
    """What became of the attempts that were not answered."""

    def settle(self, status: int) -> None:
        times = self.unsorted.pop(status)
        self.statuses[status] = self.statuses.get(status, 0) + len(times)
        if status == TUNNEL:
            return
        self.seconds += sum(times)
        times.sort()
        start = 0
        while start < len(times):
            bucket = bisect_left(BUCKETS, times[start])
            end = bisect_right(times, _BOUNDS[bucket], start)
            self.durations[bucket] += end - start
            start = end

    def note_mishap(self, mishap: str) -> None:
        self.unanswered += 1
        _add(self.mishaps, [(mishap, 1)])

    def add(self, other: "Tally") -> None:
        self.durations = list(map(int.__add__, self.durations, other.durations))
        self.seconds += other.seconds
        self.unanswered += other.unanswered
        _add(self.statuses, other.statuses.items())
        _add(self.refusals, other.refusals.items())
        _add(self.mishaps, other.mishaps.items())

    def take(self) -> "Tally":
        for status in list(self.unsorted):
            self.settle(status)
        taken, empty = copy(self), Tally(self.host, self.source)
        for name in self.__struct_fields__:
            setattr(self, name, getattr(empty, name))
        return taken


def count(requests: Iterable[Request]) -> None:
    for request in requests:
        tally = request.route.tally  # type: ignore[union-attr]
        try:
            times = tally.unsorted[request.status]
        except KeyError:
            times = tally.unsorted[request.status] = []
        times.append(request.ended - request.started)
        if len(times) >= _MOST_UNSORTED:
            tally.settle(request.status)
        if request.attempts != 1 or request.failure or request.status == CLIENT_LEFT:
            _count_unusual(tally, request)


def _count_unusual(tally: Tally, request: Request) -> None:
    if step := request.refused_by:
        tally.refusals[step] = tally.refusals.get(step, 0) + 1
    if request.attempts > 1:
        _add(tally.mishaps, [("retried", request.attempts - 1)])
    if request.status == CLIENT_LEFT and (request.relayed or request.attempts):
        tally.note_mishap("abandoned")
    elif not request.relayed:
        tally.unanswered += 1
    elif request.failure:
        tally.note_mishap(_MISHAPS.get(request.status, "failed"))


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
                if tally.unsorted or tally.statuses:
                    yield tally.take()
