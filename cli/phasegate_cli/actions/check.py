"""`phasegate check`: find the mistakes in manifests."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import typer

from phasegate_cli.actions.manifests import load, show
from phasegate_cli.options.nginx import NginxOptions
from phasegate_core.snapshot import Snapshot
from phasegate_operator.files import Finding, Library, Loaded
from phasegate_operator.render import ObjectKey


def check(
    paths: list[Path], ingress_class: str | None, namespace: str, nginx: NginxOptions
) -> None:
    library, loaded = load(paths, ingress_class, namespace, nginx)
    findings = [*loaded.unreadable, *loaded.findings, *_detours(library, loaded)]
    show(findings, to_stderr=False)
    kinds = Counter(key.kind for key in library.contents.objects)
    severities = Counter(finding.severity for finding in findings)
    typer.echo(
        f"Checked {_count(kinds['Ingress'], 'Ingress', 'Ingresses')} and "
        f"{_count(kinds['GatewayPolicy'], 'policy', 'policies')}: "
        f"{_count(severities['error'], 'error', 'errors')}, "
        f"{_count(severities['warning'], 'warning', 'warnings')}."
    )
    if severities["error"]:
        raise typer.Exit(1)


def _detours(library: Library, loaded: Loaded) -> Iterator[Finding]:
    snapshot = Snapshot()
    snapshot.apply(loaded.update)
    if not any("path" in step.spec for each in snapshot.policies.values() for step in each.steps):
        return
    from phasegate_proxy.explain.detours import find_detours  # only rewrites need the proxy

    for detour in find_detours(snapshot.hosts, snapshot.policies):
        key = ObjectKey("Ingress", *detour.location.source.split("/", 1))
        file = library.contents.homes.get(key, "")
        yield Finding(severity="warning", file=file, object=str(key), message=str(detour))


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
