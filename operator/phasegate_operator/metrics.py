"""The operator's Prometheus metrics."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _gauge(name: str, description: str) -> Gauge:
    return Gauge(f"phasegate_operator_{name}", description, registry=REGISTRY)


RENDER_SECONDS = Histogram(
    "phasegate_operator_render_seconds",
    "Time taken by one render.",
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10),
    registry=REGISTRY,
)
REVIEWS = Counter(
    "phasegate_operator_admission_reviews",
    "Objects that the webhook has judged.",
    ["allowed"],
    registry=REGISTRY,
)
LEADER = _gauge("leader", "1 while this operator holds the Lease.")
PROXIES = _gauge("proxies", "Proxies connected to the feed.")
PUBLISHED = _gauge("published_version", "The newest configuration of this term.")
ACKNOWLEDGED = _gauge("acknowledged_version", "The newest configuration that every proxy has.")
REFERENCES = _gauge("references", "Secrets and ConfigMaps that are referred to.")
BROKEN = _gauge("broken_objects", "Ingresses and policies with an error.")
LAST_GOOD = _gauge("last_good_revisions", "Broken platform policies kept at an earlier revision.")
