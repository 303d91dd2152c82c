"""The options of every command that reads ingress-nginx's annotations."""

import re
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from phasegate_cli.options.groups import with_options
from phasegate_cli.options.values import option

if TYPE_CHECKING:
    from phasegate_operator.render import NginxSettings


class Scope(StrEnum):
    POD = "pod"
    CLUSTER = "cluster"


NginxCompat = Annotated[
    bool, option("nginx-compat", "Serve class nginx too, with ingress-nginx's defaults and quirks.")
]
NginxConfigMap = Annotated[
    str | None,
    option(
        "nginx-configmap",
        "Its ConfigMap. By default ingress-nginx/ingress-nginx-controller.",
        "NS/NAME",
    ),
]
NginxLimitScope = Annotated[
    Scope, option("nginx-limit-scope", "Who counts together for limit-rps and its kin.")
]


class NginxOptions(NamedTuple):
    nginx_compat: NginxCompat = False
    nginx_configmap: NginxConfigMap = None
    nginx_limit_scope: NginxLimitScope = Scope.POD

    def settings(self) -> "NginxSettings":
        from msgspec.structs import replace

        from phasegate_operator.render import NginxSettings, ObjectKey

        compat, config_map, scope = self
        settings = NginxSettings(compat=compat, limit_scope=scope.value)
        if not config_map:
            return settings
        if not (compat and re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", config_map)):
            cause = f"{config_map!r} is not NAMESPACE/NAME" if compat else "needs --nginx-compat"
            raise typer.BadParameter(cause, param_hint="--nginx-configmap")
        return replace(settings, config_map=ObjectKey("ConfigMap", *config_map.split("/")))


with_nginx_options = with_options("nginx", NginxOptions)
