"""The renderer's settings for ingress-nginx's annotations, from a command's options."""

import re

import typer
from msgspec.structs import replace

from phasegate_cli.options.nginx import NginxOptions
from phasegate_operator.render import NginxSettings, ObjectKey


def nginx_settings(options: NginxOptions) -> NginxSettings:
    compat, config_map, scope = options
    settings = NginxSettings(compat=compat, limit_scope=scope.value)
    if not config_map:
        return settings
    if not (compat and re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", config_map)):
        cause = f"{config_map!r} is not NAMESPACE/NAME" if compat else "needs --nginx-compat"
        raise typer.BadParameter(cause, param_hint="--nginx-configmap")
    return replace(settings, config_map=ObjectKey("ConfigMap", *config_map.split("/")))
