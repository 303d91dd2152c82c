"""`phasegate run` and `phasegate proxy`."""

from pathlib import Path
from typing import Annotated

import typer

from phasegate_cli.options.groups import with_options
from phasegate_cli.options.nginx import NginxOptions, with_nginx_options
from phasegate_cli.options.proxy import ProxyOptions
from phasegate_cli.options.values import option


@with_options("options", ProxyOptions)
@with_nginx_options
def run(
    context: typer.Context,
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="YAML or JSON files, or folders of them."),
    ],
    backend: Annotated[
        list[str] | None,
        option("backend", "An address for a Service. Repeatable.", "[NS/]SERVICE=HOST:PORT"),
    ] = None,
    ingress_class: Annotated[
        str | None, option("ingress-class", "Serve only this class. By default, all.", "NAME")
    ] = None,
    namespace: Annotated[
        str, option("namespace", "The namespace of platform policies.", "NS")
    ] = "phasegate",
    default_certificate: Annotated[
        str | None,
        option("default-certificate", "The TLS Secret for hosts that have none.", "NS/NAME"),
    ] = None,
    *,
    nginx: NginxOptions,
    options: ProxyOptions,
) -> None:
    """Serve manifests from files, and reload them when they change."""
    from phasegate_cli.actions.run import run

    run(
        context,
        paths,
        backends=backend or [],
        ingress_class=ingress_class,
        namespace=namespace,
        default_certificate=default_certificate,
        nginx=nginx,
        options=options,
    )


@with_options(
    "options", ProxyOptions, http=":8080", https=":8443", admin=":9090", workers=0, drain_delay="5s"
)
def proxy(
    context: typer.Context,
    operator: Annotated[str, option("operator", "The operator's feed.", "URL")],
    credentials: Annotated[
        Path | None, option("credentials", "The folder with the feed's credentials.", "DIR")
    ] = None,
    *,
    options: ProxyOptions,
) -> None:
    """Serve the configuration that an operator sends."""
    from phasegate_cli.actions.proxy import proxy

    proxy(context, operator, credentials, options)
