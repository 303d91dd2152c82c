"""`phasegate operator`."""

import logging
import re
from pathlib import Path
from typing import Annotated, Any

import typer

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_NAME = rf"{_LABEL}(\.{_LABEL})*"


def _option(name: str, description: str, metavar: str) -> Any:
    envvar = f"PHASEGATE_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", help=description, metavar=metavar, envvar=envvar)


def operate(
    namespace: Annotated[str, _option("namespace", "The controller's own namespace.", "NS")] = (
        "phasegate"
    ),
    name: Annotated[
        str, _option("name", "The prefix of its Secrets, Lease, state and Services.", "NAME")
    ] = "phasegate",
    ingress_class: Annotated[
        str, _option("ingress-class", "The class to serve.", "NAME")
    ] = "phasegate",
    watch_namespace: Annotated[
        list[str] | None,
        _option("watch-namespace", "Watch only these namespaces and its own. Repeatable.", "NS"),
    ] = None,
    default_certificate: Annotated[
        str | None,
        _option("default-certificate", "The TLS Secret for hosts that have none.", "NS/NAME"),
    ] = None,
    publish_address: Annotated[
        list[str] | None,
        _option("publish-address", "An address for Ingress statuses. Repeatable.", "ADDRESS"),
    ] = None,
    feed: Annotated[str, _option("feed", "Where proxies connect.", "HOST:PORT")] = "127.0.0.1:9443",
    webhook: Annotated[
        str, _option("webhook", "Where the admission webhook listens, or off.", "HOST:PORT")
    ] = "off",
    admin: Annotated[
        str, _option("admin", "Where health and metrics are served, or off.", "HOST:PORT")
    ] = "127.0.0.1:9091",
    credentials: Annotated[
        Path | None,
        _option("credentials", "Where to write the credentials for proxies outside pods.", "DIR"),
    ] = None,
) -> None:
    """Watch a cluster and feed its configuration to proxies. Honours KUBECONFIG."""
    import uvloop

    from phasegate_operator.main import operate
    from phasegate_operator.options import Options, StartupError

    options = Options(
        name=_matching(_LABEL, "--name", name),
        namespace=_matching(_LABEL, "--namespace", namespace),
        ingress_class=_matching(_NAME, "--ingress-class", ingress_class),
        watch_namespaces=tuple(
            _matching(_LABEL, "--watch-namespace", each) for each in watch_namespace or ()
        ),
        default_certificate=default_certificate
        and _matching(f"({_LABEL}/)?{_NAME}", "--default-certificate", default_certificate),
        publish_addresses=tuple(
            _matching(f"{_NAME}|[0-9a-f:.]+", "--publish-address", each)
            for each in publish_address or ()
        ),
        feed=_address("--feed", feed),
        webhook=None if webhook == "off" else _address("--webhook", webhook),
        admin=None if admin == "off" else _address("--admin", admin),
        credentials=credentials,
    )
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        uvloop.run(operate(options))
    except StartupError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


def _matching(pattern: str, option: str, text: str) -> str:
    if not re.fullmatch(pattern, text):
        raise typer.BadParameter(
            f"{text!r} is not a name that Kubernetes allows", param_hint=option
        )
    return text


def _address(option: str, text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise typer.BadParameter(f"{text!r} is not HOST:PORT", param_hint=option)
    return host.strip("[]"), int(port)
