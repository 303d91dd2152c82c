"""`phasegate explain`."""

from pathlib import Path
from typing import Annotated

import typer

from phasegate_cli.options.common import Format, IngressClass, Output
from phasegate_cli.options.nginx import NginxOptions, with_nginx_options
from phasegate_cli.options.target import Target, with_target_options


@with_nginx_options
@with_target_options
def explain(
    url: Annotated[str, typer.Argument(help="As for curl: https://example.com/path?query")],
    method: Annotated[
        str | None,
        typer.Option("-X", "--request", help="GET, or POST with --data.", metavar="METHOD"),
    ] = None,
    header: Annotated[
        list[str] | None,
        typer.Option("-H", "--header", help="Repeatable.", metavar="'NAME: VALUE'"),
    ] = None,
    data: Annotated[str, typer.Option("-d", "--data", help="The request's body.")] = "",
    client: Annotated[str, typer.Option(help="The client's address.", metavar="IP")] = "127.0.0.1",
    file: Annotated[
        list[Path] | None,
        typer.Option(
            "-f",
            "--file",
            help="Use these manifests, and no running gateway. Repeatable.",
            readable=False,
        ),
    ] = None,
    output: Output = Format.TEXT,
    expect_status: Annotated[
        int | None, typer.Option(help="Exit 1 unless the client would get this.", min=100, max=599)
    ] = None,
    backend_status: Annotated[
        int, typer.Option(help="What the backend is taken to answer.", min=200, max=599)
    ] = 200,
    assume: Annotated[
        str | None,
        typer.Option(
            help="Take it that steps which cannot be evaluated pass, and set these claims.",
            metavar="JSON",
        ),
    ] = None,
    backend: Annotated[
        list[str] | None,
        typer.Option(help="With -f: an address for a Service.", metavar="[NS/]SERVICE=HOST:PORT"),
    ] = None,
    ingress_class: IngressClass = None,
    *,
    nginx: NginxOptions,
    target: Target,
) -> None:
    """Show which rule takes a request and what each step does. Spends and calls nothing."""
    from phasegate_cli.actions.explain import read_question, show

    question = read_question(url, method, header or [], data, client, backend_status, assume)
    if file:
        if target.admin or target.context or target.release or target.pod:
            raise typer.BadParameter("cannot go with a running gateway's options", param_hint="-f")
        from phasegate_cli.actions.explain_files import explain_files

        namespace = target.namespace or "phasegate"
        explanation = explain_files(question, file, backend or [], ingress_class, namespace, nginx)
    elif backend or ingress_class:
        raise typer.BadParameter("is needed by --backend and --ingress-class", param_hint="-f")
    else:
        from phasegate_cli.actions.explain_live import explain_live

        explanation = explain_live(question, target)
    show(explanation, output, expect_status, assumes=assume is not None)
