"""`phasegate operator`: watch a cluster, and feed its proxies."""

import logging
import re

import typer
import uvloop

from phasegate_cli.actions.nginx_settings import nginx_settings
from phasegate_cli.options.nginx import NginxOptions
from phasegate_cli.options.operator import OperatorOptions
from phasegate_cli.options.values import address, listener, parsed
from phasegate_cli.views.terminal import fail
from phasegate_operator import main
from phasegate_operator.options import Options, StartupError

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_NAME = rf"{_LABEL}(\.{_LABEL})*"


def operate(given: OperatorOptions, nginx: NginxOptions) -> None:
    options = _checked(given, nginx)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        uvloop.run(main.operate(options))
    except StartupError as error:
        fail(error)


def _checked(given: OperatorOptions, nginx: NginxOptions) -> Options:
    options = Options(
        name=_matching(_LABEL, "name", given.name),
        namespace=_matching(_LABEL, "namespace", given.namespace),
        ingress_class=_matching(_NAME, "ingress-class", given.ingress_class),
        watch_namespaces=tuple(
            _matching(_LABEL, "watch-namespace", each) for each in given.watch_namespace or ()
        ),
        default_certificate=given.default_certificate
        and _matching(f"({_LABEL}/)?{_NAME}", "default-certificate", given.default_certificate),
        publish_addresses=tuple(
            _matching(f"{_NAME}|[0-9a-f:.]+", "publish-address", each)
            for each in given.publish_address or ()
        ),
        shadow=given.shadow,
        nginx=nginx_settings(nginx),
        feed=parsed("feed", address, given.feed),
        webhook=listener("webhook", given.webhook),
        admin=listener("admin", given.admin),
        credentials=given.credentials,
    )
    for flag, holder in (
        ("--default-certificate", (given.default_certificate or "").rpartition("/")[0]),
        ("--nginx-configmap", options.nginx.config_map.namespace if options.nginx.compat else ""),
    ):
        if holder and not options.watches(holder):
            raise typer.BadParameter(f"the namespace {holder} is not watched", param_hint=flag)
    return options


def _matching(pattern: str, name: str, text: str) -> str:
    if not re.fullmatch(pattern, text):
        raise typer.BadParameter(
            f"{text!r} is not a name that Kubernetes allows", param_hint=f"--{name}"
        )
    return text
