"""`phasegate check`: find the mistakes in manifests."""

import gc
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from phasegate_cli.nginx_options import (
    NginxCompat,
    NginxConfigMap,
    NginxLimitScope,
    Scope,
    nginx_settings,
)

if TYPE_CHECKING:
    from phasegate_operator.files import Finding, Library, Loaded

Paths = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH...",
        readable=False,
        help="YAML or JSON files, folders of them, or - for standard input.",
    ),
]
IngressClass = Annotated[
    str | None, typer.Option(help="Read only the Ingresses of this class. By default, all.")
]
Namespace = Annotated[
    str, typer.Option(help="The controller's own namespace, where platform policies live.")
]


def check(
    paths: Paths,
    ingress_class: IngressClass = None,
    namespace: Namespace = "phasegate",
    nginx_compat: NginxCompat = False,
    nginx_configmap: NginxConfigMap = None,
    nginx_limit_scope: NginxLimitScope = Scope.POD,
) -> None:
    """Check manifests. Exits 1 on any error; a reference to an absent object is a warning."""
    nginx = nginx_settings(nginx_compat, nginx_configmap, nginx_limit_scope)
    library, loaded = load(paths, ingress_class, namespace, nginx=nginx)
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


def load(
    paths: list[Path], ingress_class: str | None, namespace: str, **settings: Any
) -> tuple["Library", "Loaded"]:
    from phasegate_operator.files import Finding, Library, scan
    from phasegate_operator.render import Settings

    gc.disable()  # nearly all that is made here lives until the command ends
    try:
        library = Library(Settings(namespace=namespace, ingress_class=ingress_class, **settings))
        loaded = library.load(scan(paths).files)
    finally:
        gc.freeze()
        gc.enable()
    if not library.bytes_read and not loaded.unreadable:  # as when a piped command has failed
        names = ", ".join(map(str, paths))
        loaded.unreadable.append(Finding(severity="error", message=f"no manifests in {names}"))
    return library, loaded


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


def show(findings: list["Finding"], *, to_stderr: bool) -> None:
    """Errors come last, where a long list leaves them in view."""
    lines = [
        f"{typer.style(severity, fg=colour, bold=True)}: {finding}"
        for severity, colour in (("warning", "yellow"), ("error", "red"))
        for finding in findings
        if finding.severity == severity
    ]
    if lines:
        typer.echo("\n".join(lines), err=to_stderr)


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
