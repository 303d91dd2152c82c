"""`phasegate render`: show the pipelines that manifests make."""

from enum import StrEnum
from typing import Annotated

import typer

from phasegate_cli.check import IngressClass, Namespace, Paths, load, show
from phasegate_cli.nginx_options import (
    NginxCompat,
    NginxConfigMap,
    NginxLimitScope,
    Scope,
    nginx_settings,
)


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def render(
    paths: Paths,
    output: Annotated[Format, typer.Option("--output", "-o", help="How to print.")] = Format.TEXT,
    ingress_class: IngressClass = None,
    namespace: Namespace = "phasegate",
    nginx_compat: NginxCompat = False,
    nginx_configmap: NginxConfigMap = None,
    nginx_limit_scope: NginxLimitScope = Scope.POD,
) -> None:
    """Print each location's pipeline. Secrets are redacted, and problems go to standard error."""
    from phasegate_operator.render.display import as_json, as_text

    nginx = nginx_settings(nginx_compat, nginx_configmap, nginx_limit_scope)
    _, loaded = load(paths, ingress_class, namespace, nginx=nginx)
    show(loaded.unreadable + loaded.findings, to_stderr=True)
    if loaded.unreadable:
        raise typer.Exit(1)
    typer.echo(as_json(loaded.update) if output is Format.JSON else as_text(loaded.update))
