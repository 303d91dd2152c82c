"""A proxy's settings, from the options of `run` or `proxy`."""

import re
from ipaddress import ip_address, ip_network

import typer

from phasegate_cli.options.proxy import ProxyOptions
from phasegate_cli.options.values import address, listener, parsed
from phasegate_core.spec.fields import seconds
from phasegate_proxy.processes.sockets import bind
from phasegate_proxy.settings import ClientLimits, ProxySettings, allowed_cpus
from phasegate_proxy.telemetry.log_formats import formatter


def proxy_settings(
    options: ProxyOptions, context: typer.Context, usual_log_format: str = "json"
) -> ProxySettings:
    _check(options)
    log_format = options.access_log_format or usual_log_format
    parsed("access-log-format", formatter, log_format)
    networks = (each.strip() for text in options.trusted_proxy or () for each in text.split(","))
    return ProxySettings(
        http=listener("http", options.http),
        https=_side_listener("https", options.https, context),
        admin=_side_listener("admin", options.admin, context),
        workers=options.workers or allowed_cpus(),
        redis=options.redis or None,
        trusted_proxies=tuple(parsed("trusted-proxy", ip_network, each) for each in networks),
        proxy_protocol=options.proxy_protocol,
        name_servers=tuple(
            parsed("dns-server", _name_server, each) for each in options.dns_server or ()
        ),
        access_log=None if options.access_log == "off" else options.access_log,
        access_log_format=log_format,
        otlp_endpoint=options.otlp_endpoint or None,
        trace_percent=options.trace_percent,
        drain_delay=parsed("drain-delay", _seconds_or_zero, options.drain_delay),
        drain_timeout=parsed("drain-timeout", _seconds_or_zero, options.drain_timeout),
        limits=ClientLimits(
            parsed("head-timeout", seconds, options.head_timeout),
            parsed("idle-timeout", seconds, options.idle_timeout),
            parsed("send-timeout", seconds, options.send_timeout),
            options.max_connections,
        ),
    )


def _check(options: ProxyOptions) -> None:
    for name, is_wrong, cause in (
        ("workers", not 0 <= options.workers <= 256, "must be from 0 to 256"),
        ("trace-percent", not 0 <= options.trace_percent <= 100, "must be from 0 to 100"),
        (
            "otlp-endpoint",
            options.otlp_endpoint and not re.match(r"https?://[^/\s]", options.otlp_endpoint),
            "must be a URL such as http://collector:4318",
        ),
        ("max-connections", options.max_connections < 1, "must be at least 1"),
        ("http", options.http == options.https == "off", "cannot be off when --https is"),
        (
            "proxy-protocol",
            options.proxy_protocol and not options.trusted_proxy,
            "name the balancer with --trusted-proxy",
        ),
    ):
        if is_wrong:
            raise typer.BadParameter(cause, param_hint=f"--{name}")


def _side_listener(name: str, text: str, context: typer.Context) -> tuple[str, int] | None:
    """A port that the user never asked for must not stop a second proxy on one machine."""
    where, source = listener(name, text), context.get_parameter_source(name)
    if where and source and source.name == "DEFAULT":
        try:
            bind(where).close()
        except OSError:
            return where[0], 0
    return where


def _seconds_or_zero(text: str) -> float:
    return 0.0 if text in ("0", "0s") else seconds(text)


def _name_server(text: str) -> str:
    ip_address(address(text)[0])
    return text
