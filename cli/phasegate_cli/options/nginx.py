"""The options of every command that reads ingress-nginx's annotations."""

from enum import StrEnum
from typing import Annotated, NamedTuple

from phasegate_cli.options.groups import with_options
from phasegate_cli.options.values import option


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


with_nginx_options = with_options("nginx", NginxOptions)
