"""`phasegate run` and `phasegate proxy`: one proxy, fed from files or by an operator."""

import logging
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from phasegate_cli.options.nginx import NginxOptions, with_nginx_options
from phasegate_cli.options.proxy import with_proxy_options
from phasegate_cli.options.values import fail, option, parsed

if TYPE_CHECKING:
    from phasegate_operator.files import Finding
    from phasegate_proxy.settings import ProxySettings

logger = logging.getLogger(__name__)


@with_proxy_options(
    http="127.0.0.1:8080",
    https="127.0.0.1:8443",
    admin="127.0.0.1:9090",
    workers=1,
    drain_delay="2s",
)
@with_nginx_options
def run(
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
    settings: "ProxySettings",
) -> None:
    """Serve manifests from files, and reload them when they change."""
    from phasegate_operator.files import FileSource, ManifestError, parse_backends
    from phasegate_operator.render import Settings
    from phasegate_proxy.processes.supervisor import serve_alone

    render_settings = Settings(
        namespace=namespace,
        ingress_class=ingress_class,
        backends=parsed("backend", parse_backends, backend or []),
        default_certificate=default_certificate,
        nginx=nginx.settings(),
    )
    files = FileSource(paths, render_settings, report)
    try:
        serve(serve_alone(settings, files, files.problems))
    except ManifestError as error:
        fail(error)


@with_proxy_options(http=":8080", https=":8443", admin=":9090", workers=0, drain_delay="5s")
def proxy(
    operator: Annotated[str, option("operator", "The operator's feed.", "URL")],
    credentials: Annotated[
        Path | None, option("credentials", "The folder with the feed's credentials.", "DIR")
    ] = None,
    *,
    settings: "ProxySettings",
) -> None:
    """Serve the configuration that an operator sends."""
    from msgspec.structs import replace

    from phasegate_proxy.processes.feed import Feed
    from phasegate_proxy.processes.supervisor import serve_for_operator

    feed = parsed("operator", lambda url: Feed(url, credentials), operator)
    serve(serve_for_operator(replace(settings, in_cluster=True), feed))


def report(finding: "Finding") -> None:
    logger.log(logging.ERROR if finding.severity == "error" else logging.WARNING, "%s", finding)


def serve(serving: Coroutine[None, None, None]) -> None:
    """Run a proxy until it is told to stop."""
    import uvloop

    from phasegate_proxy.telemetry.log_writer import log_to_stderr

    log_to_stderr()
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    try:
        uvloop.run(serving)
    except (OSError, ValueError) as error:
        fail(error)
