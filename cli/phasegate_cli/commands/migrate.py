"""`phasegate migrate`."""

from pathlib import Path
from typing import Annotated

import typer

from phasegate_cli.options.common import Format, Namespace, Output
from phasegate_cli.options.nginx import NginxConfigMap, NginxLimitScope, NginxOptions, Scope


def migrate(
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="PATH",
            readable=False,
            help="Manifests: a file, a folder or -. May be repeated. By default, the cluster.",
        ),
    ] = None,
    output: Output = Format.TEXT,
    emit: Annotated[
        bool, typer.Option("--emit", help="Print equivalent GatewayPolicies instead.")
    ] = False,
    ingress_class: Annotated[
        str | None, typer.Option(help="Only this class. By default, all of ingress-nginx's.")
    ] = None,
    nginx_compat: Annotated[
        bool, typer.Option(help="Whether Phasegate will run in compatibility mode.")
    ] = True,
    nginx_configmap: NginxConfigMap = None,
    nginx_limit_scope: NginxLimitScope = Scope.POD,
    namespace: Namespace = "phasegate",
) -> None:
    """Say how each ingress-nginx Ingress would fare. It changes nothing."""
    from phasegate_cli.actions.migrate import migrate

    nginx = NginxOptions(nginx_compat, nginx_configmap, nginx_limit_scope)
    migrate(files or [], output, ingress_class, namespace, nginx, emit=emit)
