"""What a worker reports on a scrape, and how the workers' reports become one."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Literal

from msgspec import Struct
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
)
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

Value = float | tuple[float, ...]
"""A histogram's is the count in each bucket, then the overflow, then the sum."""


class Metric(Struct, frozen=True, array_like=True):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    labels: tuple[str, ...] = ()
    merge: Literal["sum", "max", "min"] = "sum"
    buckets: tuple[float, ...] = ()


class Sample(Struct, frozen=True, array_like=True):
    metric: Metric
    labels: tuple[str, ...]
    value: Value


def exposition(samples: Iterable[Sample]) -> bytes:
    return generate_latest(_Merged(samples))


class _Merged(Collector):
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._series: dict[Metric, dict[tuple[str, ...], list[tuple[float, ...]]]] = {}
        for sample in samples:
            value = sample.value if isinstance(sample.value, tuple) else (sample.value,)
            self._series.setdefault(sample.metric, {}).setdefault(sample.labels, []).append(value)

    def collect(self) -> Iterator[Family]:
        for metric, series in self._series.items():
            family = _FAMILIES[metric.kind](metric.name, metric.help, labels=metric.labels)
            for labels, values in series.items():
                *counts, last = map(_MERGES[metric.merge], zip(*values, strict=True))
                if isinstance(family, HistogramMetricFamily):
                    bounds = [*map(str, metric.buckets), "+Inf"]
                    family.add_metric(
                        labels, list(zip(bounds, accumulate(counts), strict=True)), last
                    )
                else:
                    family.add_metric(labels, last)
            yield family


_MERGES: dict[str, Callable[[Iterable[float]], float]] = {"sum": sum, "max": max, "min": min}
_FAMILIES: dict[str, type[CounterMetricFamily | GaugeMetricFamily | HistogramMetricFamily]] = {
    "counter": CounterMetricFamily,
    "gauge": GaugeMetricFamily,
    "histogram": HistogramMetricFamily,
}
