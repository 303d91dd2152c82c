"""`phasegate render`: show the pipelines that manifests make."""

import typer

from phasegate_cli.manifests import load, show
from phasegate_cli.options.common import Format, IngressClass, Namespace, Output, Paths
from phasegate_cli.options.nginx import NginxOptions, with_nginx_options


@with_nginx_options
def render(
    paths: Paths,
    output: Output = Format.TEXT,
    ingress_class: IngressClass = None,
    namespace: Namespace = "phasegate",
    *,
    nginx: NginxOptions,
) -> None:
    """Print each location's pipeline. Secrets are redacted, and problems go to standard error."""
    from phasegate_operator.render.display import as_json, as_text

    _, loaded = load(paths, ingress_class, namespace, nginx=nginx.settings())
    show(loaded.unreadable + loaded.findings, to_stderr=True)
    if loaded.unreadable:
        raise typer.Exit(1)
    typer.echo(as_json(loaded.update) if output is Format.JSON else as_text(loaded.update))
