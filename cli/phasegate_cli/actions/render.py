"""`phasegate render`: show the pipelines that manifests make."""

from pathlib import Path

import typer

from phasegate_cli.actions.manifests import load, show
from phasegate_cli.options.common import Format
from phasegate_cli.options.nginx import NginxOptions
from phasegate_operator.render.display import as_json, as_text


def render(
    paths: list[Path],
    output: Format,
    ingress_class: str | None,
    namespace: str,
    nginx: NginxOptions,
) -> None:
    _, loaded = load(paths, ingress_class, namespace, nginx)
    show(loaded.unreadable + loaded.findings, to_stderr=True)
    if loaded.unreadable:
        raise typer.Exit(1)
    typer.echo(as_json(loaded.update) if output is Format.JSON else as_text(loaded.update))
