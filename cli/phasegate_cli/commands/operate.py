"""`phasegate operator`."""

import logging
import re
from pathlib import Path
from typing import Annotated

import typer

from phasegate_cli.options.nginx import NginxOptions, with_nginx_options
from phasegate_cli.options.values import address, fail, listener, option, parsed

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_NAME = rf"{_LABEL}(\.{_LABEL})*"


@with_nginx_options
def operate(
    namespace: Annotated[str, option("namespace", "The controller's own namespace.", "NS")] = (
        "phasegate"
    ),
    name: Annotated[
        str, option("name", "The prefix of its Secrets, Lease, state and Services.", "NAME")
    ] = "phasegate",
    ingress_class: Annotated[
        str, option("ingress-class", "The class to serve.", "NAME")
    ] = "phasegate",
    watch_namespace: Annotated[
        list[str] | None,
        option("watch-namespace", "Watch only these namespaces and its own. Repeatable.", "NS"),
    ] = None,
    default_certificate: Annotated[
        str | None,
        option("default-certificate", "The TLS Secret for hosts that have none.", "NS/NAME"),
    ] = None,
    publish_address: Annotated[
        list[str] | None,
        option("publish-address", "An address for Ingress statuses. Repeatable.", "ADDRESS"),
    ] = None,
    shadow: Annotated[
        bool, option("shadow", "Serve, but write nothing to Ingresses and refuse no apply.")
    ] = False,
    *,
    nginx: NginxOptions,
    feed: Annotated[str, option("feed", "Where proxies connect.", "HOST:PORT")] = "127.0.0.1:9443",
    webhook: Annotated[
        str, option("webhook", "Where the admission webhook listens, or off.", "HOST:PORT")
    ] = "off",
    admin: Annotated[
        str, option("admin", "Where health and metrics are served, or off.", "HOST:PORT")
    ] = "127.0.0.1:9091",
    credentials: Annotated[
        Path | None,
        option("credentials", "Where to write the credentials for proxies outside pods.", "DIR"),
    ] = None,
) -> None:
    """Watch a cluster and feed its configuration to proxies. Honours KUBECONFIG."""
    import uvloop

    from phasegate_operator.main import operate
    from phasegate_operator.options import Options, StartupError

    options = Options(
        name=_matching(_LABEL, "name", name),
        namespace=_matching(_LABEL, "namespace", namespace),
        ingress_class=_matching(_NAME, "ingress-class", ingress_class),
        watch_namespaces=tuple(
            _matching(_LABEL, "watch-namespace", each) for each in watch_namespace or ()
        ),
        default_certificate=default_certificate
        and _matching(f"({_LABEL}/)?{_NAME}", "default-certificate", default_certificate),
        publish_addresses=tuple(
            _matching(f"{_NAME}|[0-9a-f:.]+", "publish-address", each)
            for each in publish_address or ()
        ),
        shadow=shadow,
        nginx=nginx.settings(),
        feed=parsed("feed", address, feed),
        webhook=listener("webhook", webhook),
        admin=listener("admin", admin),
        credentials=credentials,
    )
    for flag, holder in (
        ("--default-certificate", (default_certificate or "").rpartition("/")[0]),
        ("--nginx-configmap", options.nginx.config_map.namespace if options.nginx.compat else ""),
    ):
        if holder and not options.watches(holder):
            raise typer.BadParameter(f"the namespace {holder} is not watched", param_hint=flag)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        uvloop.run(operate(options))
    except StartupError as error:
        fail(error)


def _matching(pattern: str, name: str, text: str) -> str:
    if not re.fullmatch(pattern, text):
        raise typer.BadParameter(
            f"{text!r} is not a name that Kubernetes allows", param_hint=f"--{name}"
        )
    return text
