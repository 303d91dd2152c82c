"""`phasegate run`: a proxy that is fed from files."""

import logging
from pathlib import Path

import typer

from phasegate_cli.actions.nginx_settings import nginx_settings
from phasegate_cli.actions.proxy_settings import proxy_settings
from phasegate_cli.actions.serving import serve
from phasegate_cli.options.nginx import NginxOptions
from phasegate_cli.options.proxy import ProxyOptions
from phasegate_cli.options.values import parsed, service_addresses
from phasegate_cli.views.terminal import fail
from phasegate_operator.files import Finding, ManifestError
from phasegate_operator.files.source import FileSource
from phasegate_operator.render import Settings
from phasegate_proxy.processes.supervisor import serve_alone

logger = logging.getLogger(__name__)
logging.getLogger("watchfiles").setLevel(logging.WARNING)  # or it announces every change


def run(
    context: typer.Context,
    paths: list[Path],
    *,
    backends: list[str],
    ingress_class: str | None,
    namespace: str,
    default_certificate: str | None,
    nginx: NginxOptions,
    options: ProxyOptions,
) -> None:
    settings = proxy_settings(options, context, "nginx" if nginx.nginx_compat else "json")
    render_settings = Settings(
        namespace=namespace,
        ingress_class=ingress_class,
        backends=parsed("backend", service_addresses, backends),
        default_certificate=default_certificate,
        nginx=nginx_settings(nginx),
    )
    files = FileSource(paths, render_settings, report)
    try:
        serve(serve_alone(settings, files, files.problems))
    except ManifestError as error:
        fail(error)


def report(finding: Finding) -> None:
    logger.log(logging.ERROR if finding.severity == "error" else logging.WARNING, "%s", finding)
