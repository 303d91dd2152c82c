"""`phasegate check`: find the mistakes in manifests."""

from collections import Counter
from typing import TYPE_CHECKING

import typer

from phasegate_cli.manifests import load, show
from phasegate_cli.options.common import IngressClass, Namespace, Paths
from phasegate_cli.options.nginx import NginxOptions, with_nginx_options

if TYPE_CHECKING:
    from phasegate_operator.files import Finding, Library, Loaded


@with_nginx_options
def check(
    paths: Paths,
    ingress_class: IngressClass = None,
    namespace: Namespace = "phasegate",
    *,
    nginx: NginxOptions,
) -> None:
    """Check manifests. Exits 1 on any error; a reference to an absent object is a warning."""
    library, loaded = load(paths, ingress_class, namespace, nginx=nginx.settings())
    findings = loaded.unreadable + loaded.findings + _detours(library, loaded)
    show(findings, to_stderr=False)
    kinds = Counter(key.kind for key in library.objects)
    severities = Counter(finding.severity for finding in findings)
    typer.echo(
        f"Checked {_count(kinds['Ingress'], 'Ingress', 'Ingresses')} and "
        f"{_count(kinds['GatewayPolicy'], 'policy', 'policies')}: "
        f"{_count(severities['error'], 'error', 'errors')}, "
        f"{_count(severities['warning'], 'warning', 'warnings')}."
    )
    if severities["error"]:
        raise typer.Exit(1)


def _detours(library: "Library", loaded: "Loaded") -> list["Finding"]:
    from phasegate_core.snapshot import Snapshot
    from phasegate_operator.files import Finding
    from phasegate_operator.render import ObjectKey

    snapshot = Snapshot()
    snapshot.apply(loaded.update)
    if not any("path" in step.spec for each in snapshot.policies.values() for step in each.steps):
        return []  # the proxy takes a while to import
    from phasegate_proxy.explain.detours import find_detours

    findings = []
    for detour in find_detours(snapshot.hosts, snapshot.policies):
        key = ObjectKey("Ingress", *detour.location.source.split("/", 1))
        file = library.homes.get(key, "")
        findings.append(
            Finding(severity="warning", file=file, object=str(key), message=str(detour))
        )
    return findings


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
