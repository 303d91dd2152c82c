"""The options that `run` and `proxy` share. The defaults are those of `run`."""

from typing import Annotated, NamedTuple

from phasegate_cli.options.values import option


class ProxyOptions(NamedTuple):
    http: Annotated[str, option("http", "Where to serve HTTP, or off.", "HOST:PORT")] = (
        "127.0.0.1:8080"
    )
    https: Annotated[str, option("https", "Where to serve HTTPS, or off.", "HOST:PORT")] = (
        "127.0.0.1:8443"
    )
    admin: Annotated[
        str, option("admin", "Where to serve health and metrics, or off.", "HOST:PORT")
    ] = "127.0.0.1:9090"
    workers: Annotated[int, option("workers", "Worker processes; 0 is one for each CPU.", "N")] = 1
    redis: Annotated[
        str | None, option("redis", "A Redis server or cluster node, to share limits.", "URL")
    ] = None
    trusted_proxy: Annotated[
        list[str] | None,
        option("trusted-proxy", "Believe forwarded headers from here. Repeatable.", "CIDR"),
    ] = None
    proxy_protocol: Annotated[
        bool, option("proxy-protocol", "Expect a PROXY header from trusted proxies.")
    ] = False
    dns_server: Annotated[
        list[str] | None,
        option("dns-server", "Resolve names here, not as the system does. Repeatable.", "IP:PORT"),
    ] = None
    access_log: Annotated[str, option("access-log", "A file, - or off.", "PATH")] = "-"
    access_log_format: Annotated[
        str | None,
        option("access-log-format", "json, nginx, or a line with nginx's $variables.", "FORMAT"),
    ] = None
    otlp_endpoint: Annotated[
        str | None, option("otlp-endpoint", "Send traces to this OTLP/HTTP collector.", "URL")
    ] = None
    trace_percent: Annotated[
        float, option("trace-percent", "The share of new traces to keep.", "PERCENT")
    ] = 100
    drain_delay: Annotated[
        str, option("drain-delay", "How long to go on accepting after SIGTERM.", "DURATION")
    ] = "2s"
    drain_timeout: Annotated[
        str, option("drain-timeout", "How long requests then have to finish.", "DURATION")
    ] = "20s"
    head_timeout: Annotated[
        str, option("head-timeout", "For a client's handshake, and each request head.", "DURATION")
    ] = "30s"
    idle_timeout: Annotated[
        str, option("idle-timeout", "For a client connection with no request.", "DURATION")
    ] = "75s"
    send_timeout: Annotated[
        str, option("send-timeout", "For a client that takes none of its response.", "DURATION")
    ] = "60s"
    max_connections: Annotated[
        int, option("max-connections", "Client connections for each worker.", "N")
    ] = 20_000
