"""Explains a request against manifests."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from phasegate_cli.actions.manifests import exit_if_unreadable, load
from phasegate_cli.options.nginx import NginxOptions
from phasegate_core import snapshot
from phasegate_core.explanation import Explain, Explanation
from phasegate_operator.render import Manifest, ObjectKey
from phasegate_proxy.explain import explain

_SOME_POD = ("pod", 0)


def explain_files(
    question: Explain,
    paths: list[Path],
    backends: list[str],
    ingress_class: str | None,
    namespace: str,
    nginx: NginxOptions,
) -> Explanation:
    library, loaded = load(paths, ingress_class, namespace, nginx, backends)
    exit_if_unreadable(loaded.unreadable)
    configuration = snapshot.Snapshot()
    configuration.apply(loaded.update)
    awaited = _services_awaiting_pods(library.contents.objects)
    assumed = {
        key
        for key, backend in configuration.backends.items()
        if not backend.endpoints and key.rpartition(":")[0] in awaited
    }
    configuration.backends |= dict.fromkeys(assumed, snapshot.Backend(endpoints=(_SOME_POD,)))

    explanation = asyncio.run(explain(question, configuration))
    if (upstream := explanation.upstream) and upstream.service in assumed:
        upstream.endpoints = []
        explanation.assumptions.append(f"Service {upstream.service} is taken to have a ready pod.")
    explanation.keep_relevant(library.problems())
    return explanation


def _services_awaiting_pods(objects: Mapping[ObjectKey, Manifest]) -> set[str]:
    """Those whose EndpointSlices a cluster would make, so that manifests seldom hold them."""
    selecting, sliced = set(), set()
    for key, manifest in objects.items():
        match key.kind, manifest:
            case "Service", {"spec": {"selector": selector}} if selector:
                selecting.add(key.id)
            case "EndpointSlice", {"metadata": {"labels": {"kubernetes.io/service-name": name}}}:
                sliced.add(f"{key.namespace}/{name}")
    return selecting - sliced
