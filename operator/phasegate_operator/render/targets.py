"""A policy's targets, and the keys by which policies and route sets find each other."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct

from phasegate_core.paths import BadPathError
from phasegate_core.spec.policy import LabelSelector, TargetRef
from phasegate_core.spec.validation import Reading, closest
from phasegate_operator.render.routes import RouteSet, normal_path

MatchKey = tuple[str, ...]
"""A policy can select a route set only if the two have one of these in common."""


class Target(Struct, frozen=True, kw_only=True):
    index: int = 0
    kind: str = "Ingress"
    name: str | None = None
    selector: LabelSelector | None = None
    """With neither a name nor a selector, a target selects everything within its reach."""
    host: str | None = None
    path: str | None = None

    @property
    def field(self) -> str:
        return f"spec.targetRefs[{self.index}]"

    @property
    def narrowness(self) -> tuple[bool, ...]:
        return self.kind == "Ingress", bool(self.path), bool(self.host), bool(self.name)

    def match_key(self, namespace: str) -> MatchKey:
        if self.name:
            return namespace, self.name
        labels = self.selector.match_labels if self.selector else {}
        return (namespace, *max(labels.items())) if labels else (namespace,)

    def selects(self, routes: RouteSet) -> bool:
        if self.kind != "Ingress":
            return False
        if self.name:
            return self.name == routes.key.name
        return self.selector is None or _matches(self.selector, routes.labels)


def match_keys_of(routes: RouteSet) -> list[MatchKey]:
    namespace = routes.key.namespace
    labels = ((namespace, *label) for label in routes.labels.items())
    return [(namespace,), (namespace, routes.key.name), *labels]


def _matches(selector: LabelSelector, labels: Mapping[str, str]) -> bool:
    return selector.match_labels.items() <= labels.items() and all(
        (labels.get(test.key) in test.values) == (test.operator == "In")
        if test.operator in ("In", "NotIn")
        else (test.key in labels) == (test.operator == "Exists")
        for test in selector.match_expressions
    )


def read_targets(spec: object) -> tuple[Target, ...]:
    """The targets of a spec that may be faulty. What cannot be read is taken at its widest."""
    fields = spec if isinstance(spec, Mapping) else {}
    written = fields.get("targetRefs") or fields.get(closest("targetRefs", fields))
    listed = written if isinstance(written, list) and written else [written]
    return tuple(_read_target(index, data) for index, data in enumerate(listed))


def _read_target(index: int, data: object) -> Target:
    if not isinstance(data, Mapping):
        return Target(index=index, name=data if isinstance(data, str) else None)
    reading = Reading(TargetRef, data)
    ref = reading.value or TargetRef()
    if reading.mistakes:
        written = data.get("kind")
        kind = closest(written, ("Ingress", "IngressClass")) if isinstance(written, str) else None
        if ref.name and ref.selector:
            return Target(index=index, kind=kind or ref.kind)
        selector = None if any(".match" in field for field, _ in reading.mistakes) else ref.selector
        return Target(index=index, kind=kind or ref.kind, name=ref.name, selector=selector)
    path = ref.path
    if path and path.startswith("/"):
        with suppress(BadPathError):  # no rule has such a path, which is reported in due course
            path = normal_path(path, prefix=False)
    host = ref.host and ref.host.lower()
    return Target(
        index=index,
        kind=ref.kind,
        name=ref.name,
        selector=ref.selector,
        host=host,
        path=path or None,
    )
