"""What a worker reports on a scrape, and Prometheus's text format."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Literal

from msgspec import Struct

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Value = float | tuple[float, ...]
"""A histogram's is the count in each bucket, then the overflow, then the sum."""

_MERGES: dict[str, Callable[[Iterable[float]], float]] = {"sum": sum, "max": max, "min": min}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Metric(Struct, frozen=True, array_like=True, cache_hash=True):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    merge: Literal["sum", "max", "min"] = "sum"
    buckets: tuple[float, ...] = ()

    def heading(self) -> str:
        return f"# HELP {self.name} {self.help}\n# TYPE {self.name} {self.kind}\n"

    def lines(self, labels: Sequence[str], value: Value) -> str:
        """Written here, as the client library needs seconds for ten thousand histograms."""
        escaped = [label.translate(_ESCAPES) for label in labels]
        if not isinstance(value, tuple):
            return _template(self).format(*escaped, value)
        return _template(self).format(*escaped, *accumulate(value[:-1]), value[-1])


@cache
def _template(metric: Metric) -> str:
    pairs = [f'{name}="{{{index}}}"' for index, name in enumerate(metric.labels)]

    def line(suffix: str, place: int, *more: str) -> str:
        labels = "{{" + ",".join([*pairs, *more]) + "}}" if pairs or more else ""
        return f"{metric.name}{suffix}{labels} {{{len(pairs) + place}}}\n"

    if metric.kind != "histogram":
        return line("", 0)
    bounds = [*map(str, metric.buckets), "+Inf"]
    buckets = "".join(line("_bucket", n, f'le="{bound}"') for n, bound in enumerate(bounds))
    return buckets + line("_count", len(bounds) - 1) + line("_sum", len(bounds))


class Sample(Struct, frozen=True, array_like=True):
    metric: Metric
    labels: tuple[str, ...]
    value: Value


class Histogram:
    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self._value: list[float] = [0] * (len(metric.buckets) + 2)

    def observe(self, value: float) -> None:
        self._value[bisect_left(self._metric.buckets, value)] += 1
        self._value[-1] += value

    def sample(self) -> Sample:
        return Sample(self._metric, (), tuple(self._value))


def merged(samples: Iterable[Sample]) -> Iterator[Sample]:
    """One sample for each series, with those of one metric together."""
    families: dict[Metric, dict[tuple[str, ...], list[tuple[float, ...]]]] = {}
    for sample in samples:
        value = sample.value if isinstance(sample.value, tuple) else (sample.value,)
        families.setdefault(sample.metric, {}).setdefault(sample.labels, []).append(value)
    for metric, series in families.items():
        for labels, values in series.items():
            total = tuple(map(_MERGES[metric.merge], zip(*values, strict=True)))
            yield Sample(metric, labels, total if metric.buckets else total[0])


def exposition(samples: Iterable[Sample]) -> Iterator[str]:
    previous = None
    for sample in merged(samples):
        if sample.metric != previous:
            previous = sample.metric
            yield previous.heading()
        yield sample.metric.lines(sample.labels, sample.value)
