"""The options that `run` and `proxy` share."""

import re
from collections.abc import Callable
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING, Annotated, Any

import typer

from phasegate_cli.options.groups import Command, with_options
from phasegate_cli.options.values import address, listener, option, parsed

if TYPE_CHECKING:
    from phasegate_proxy.settings import ProxySettings


def proxy_settings(
    *,
    http: Annotated[str, option("http", "Where to serve HTTP, or off.", "HOST:PORT")],
    https: Annotated[str, option("https", "Where to serve HTTPS, or off.", "HOST:PORT")],
    admin: Annotated[
        str, option("admin", "Where to serve health and metrics, or off.", "HOST:PORT")
    ],
    workers: Annotated[int, option("workers", "Worker processes; 0 is one for each CPU.", "N")],
    redis: Annotated[
        str | None, option("redis", "A Redis server or cluster node, to share limits.", "URL")
    ] = None,
    trusted_proxy: Annotated[
        list[str] | None,
        option("trusted-proxy", "Believe forwarded headers from here. Repeatable.", "CIDR"),
    ] = None,
    proxy_protocol: Annotated[
        bool, option("proxy-protocol", "Expect a PROXY header from trusted proxies.")
    ] = False,
    dns_server: Annotated[
        list[str] | None,
        option("dns-server", "Resolve names here, not as the system does. Repeatable.", "IP:PORT"),
    ] = None,
    access_log: Annotated[str, option("access-log", "A file, - or off.", "PATH")] = "-",
    access_log_format: Annotated[
        str | None,
        option("access-log-format", "json, nginx, or a line with nginx's $variables.", "FORMAT"),
    ] = None,
    otlp_endpoint: Annotated[
        str | None, option("otlp-endpoint", "Send traces to this OTLP/HTTP collector.", "URL")
    ] = None,
    trace_percent: Annotated[
        float, option("trace-percent", "The share of new traces to keep.", "PERCENT")
    ] = 100,
    drain_delay: Annotated[
        str, option("drain-delay", "How long to go on accepting after SIGTERM.", "DURATION")
    ],
    drain_timeout: Annotated[
        str, option("drain-timeout", "How long requests then have to finish.", "DURATION")
    ] = "20s",
    head_timeout: Annotated[
        str, option("head-timeout", "For a client's handshake, and each request head.", "DURATION")
    ] = "30s",
    idle_timeout: Annotated[
        str, option("idle-timeout", "For a client connection with no request.", "DURATION")
    ] = "75s",
    send_timeout: Annotated[
        str, option("send-timeout", "For a client that takes none of its response.", "DURATION")
    ] = "60s",
    max_connections: Annotated[
        int, option("max-connections", "Client connections for each worker.", "N")
    ] = 20_000,
) -> "ProxySettings":
    from phasegate_core.spec.fields import seconds
    from phasegate_proxy.settings import ClientLimits, ProxySettings, allowed_cpus
    from phasegate_proxy.telemetry.log_formats import formatter

    def wait(name: str, text: str) -> float:
        return 0.0 if text in ("0", "0s") else parsed(name, seconds, text)

    networks = [each.strip() for text in trusted_proxy or () for each in text.split(",")]
    for name, is_wrong, cause in (
        ("workers", not 0 <= workers <= 256, "must be from 0 to 256"),
        ("trace-percent", not 0 <= trace_percent <= 100, "must be from 0 to 100"),
        (
            "otlp-endpoint",
            otlp_endpoint and not re.match(r"https?://[^/\s]", otlp_endpoint),
            "must be a URL such as http://collector:4318",
        ),
        ("max-connections", max_connections < 1, "must be at least 1"),
        ("http", http == https == "off", "cannot be off when --https is"),
        (
            "proxy-protocol",
            proxy_protocol and not networks,
            "name the balancer with --trusted-proxy",
        ),
    ):
        if is_wrong:
            raise typer.BadParameter(cause, param_hint=f"--{name}")
    access_log_format = access_log_format or "json"
    parsed("access-log-format", formatter, access_log_format)
    return ProxySettings(
        http=listener("http", http),
        https=listener("https", https),
        admin=listener("admin", admin),
        workers=workers or allowed_cpus(),
        redis=redis or None,
        trusted_proxies=tuple(parsed("trusted-proxy", ip_network, each) for each in networks),
        proxy_protocol=proxy_protocol,
        name_servers=tuple(parsed("dns-server", _name_server, each) for each in dns_server or ()),
        access_log=None if access_log == "off" else access_log,
        access_log_format=access_log_format,
        otlp_endpoint=otlp_endpoint or None,
        trace_percent=trace_percent,
        drain_delay=wait("drain-delay", drain_delay),
        drain_timeout=wait("drain-timeout", drain_timeout),
        limits=ClientLimits(
            parsed("head-timeout", seconds, head_timeout),
            parsed("idle-timeout", seconds, idle_timeout),
            parsed("send-timeout", seconds, send_timeout),
            max_connections,
        ),
    )


def with_proxy_options(**defaults: object) -> Callable[[Command], Command]:
    """For a command with the parameter `settings`."""

    def adjust(values: dict[str, Any]) -> None:
        for name in ("https", "admin"):
            if values[name] == defaults[name]:
                values[name] = _or_any_free_port(values[name])
        if values.get("nginx_compat"):
            values["access_log_format"] = values["access_log_format"] or "nginx"

    return with_options("settings", proxy_settings, adjust, **defaults)


def _or_any_free_port(text: str) -> str:
    """A port that the user never asked for must not stop a second proxy on one machine."""
    from phasegate_proxy.processes.sockets import bind

    try:
        bind(address(text)).close()
    except OSError:
        return f"{text.rpartition(':')[0]}:0"
    return text


def _name_server(text: str) -> str:
    ip_address(address(text)[0])
    return text
