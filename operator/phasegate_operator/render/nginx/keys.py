"""The keys of ingress-nginx's controller ConfigMap."""

import re
from collections.abc import Mapping
from typing import Any

from phasegate_operator.render.nginx import values as v
from phasegate_operator.render.nginx.row import Row
from phasegate_operator.render.nginx.snippets.syntax import parse
from phasegate_operator.render.nginx.table import ROWS


def _untranslated(value: str) -> None:
    raise ValueError("is not supported, and could guard access; use a platform policy instead")


def _must_be_off(value: str) -> None:
    if v.boolean(value):
        _untranslated(value)


_INHERITED_GUARD = re.compile(r"deny|auth_basic|auth_request|limit_req|limit_conn|access_by_lua\w*")


def _must_not_guard(snippet: str) -> None:
    """Every server inherits what stands at the top level of the `http` block."""
    for directive in parse(snippet):
        if _INHERITED_GUARD.fullmatch(directive.name):
            raise ValueError(f"`{directive.name}` guards access; use a platform policy instead")


# fmt: off
OWN_KEYS = [
    Row("hsts", v.boolean, "Sends `Strict-Transport-Security` over HTTPS.", "true"),
    Row("hsts-max-age", v.number, "Its `max-age`.", "31536000"),
    Row("hsts-include-subdomains", v.boolean, "Its `includeSubDomains`.", "true"),
    Row("hsts-preload", v.boolean, "Its `preload`.", "false"),
    Row("add-headers", v.reference, "A ConfigMap of response headers."),
    Row("proxy-set-headers", v.reference, "A ConfigMap of request headers."),
    Row("hide-headers", v.tokens, "Response headers to drop."),
    Row("server-tokens", v.boolean, "If false, `Server` is dropped.", "false"),
    Row("enable-underscores-in-headers", v.boolean,
        "If false, request headers with `_` in their name are dropped.", "false"),
    Row("use-gzip", v.boolean, "Compresses responses with gzip.", "false"),
    Row("enable-brotli", v.boolean, "Compresses responses with Brotli.", "false"),
    Row("gzip-types", v.listed(v.text), "The media types to compress, beside HTML."),
    Row("gzip-min-length", v.number, "Shorter bodies are not compressed.", "256"),
    Row("http-redirect-code", v.one_of("301", "302", "307", "308"),
        "The status of the HTTPS and `www` redirects.", "308"),
    Row("limit-req-status-code", v.between(400, 599), "The status of `limit-rps`.", "503"),
    Row("limit-conn-status-code", v.between(400, 599), "That of `limit-connections`.", "503"),
    Row("global-rate-limit-status-code", v.between(400, 599), "That of `global-rate-limit`.",
        "429"),
    Row("block-cidrs", v.networks, "These clients get 403 from every Ingress.", guard=True),
    Row("disable-access-log", v.boolean, "No request is logged.", "false"),
    Row("ssl-protocols", v.listed(v.text), "The versions allowed, of TLSv1.2 and TLSv1.3."),
    Row("use-forwarded-headers", v.boolean,
        "Where an annotation or one of these keys checks the client's address, a request with "
        "`X-Forwarded-For` from a peer that is not in `--trusted-proxy` gets 403.", "false"),
    Row("enable-real-ip", v.boolean, "The same.", "false"),
    Row("proxy-real-ip-cidr", v.networks, "Narrows that to these peers. It trusts nobody."),
    Row("use-proxy-protocol", v.boolean,
        "Turns that off, since addresses come another way. It needs `--proxy-protocol`.", "false"),
    Row("http-snippet", _must_not_guard,
        "None, with a warning. If it cannot be read, or has a guard such as `deny` at its top "
        "level, every Ingress answers 503.", guard=True),
]
UNSUPPORTED_GUARDS = [
    *(Row(key, _untranslated, "", guard=True) for key in (
        "server-snippet", "location-snippet", "global-auth-snippet", "block-user-agents",
        "block-referers",
    )),
    Row("enable-modsecurity", _must_be_off, "", guard=True),
]
# fmt: on
KEYS = {row.key: row for row in ROWS.values() if row.key} | {
    row.name: row for row in (*OWN_KEYS, *UNSUPPORTED_GUARDS)
}

BROKEN = "/broken"
"""No ConfigMap can have this key."""

OPTIONS = {
    "use-forwarded-headers": "--trusted-proxy (chart: proxy.trustedProxies)",
    "enable-real-ip": "--trusted-proxy (chart: proxy.trustedProxies)",
    "proxy-real-ip-cidr": "--trusted-proxy (chart: proxy.trustedProxies)",
    "compute-full-forwarded-for": "--trusted-proxy (chart: proxy.trustedProxies)",
    "use-proxy-protocol": "--proxy-protocol (chart: proxy.proxyProtocol)",
    "log-format-upstream": "--access-log-format (chart: proxy.accessLogFormat)",
    "worker-processes": "--workers (chart: proxy.workers)",
    "enable-opentelemetry": "--otlp-endpoint",
    "otlp-collector-host": "--otlp-endpoint",
}
"""Keys whose place is taken by an option of the proxy."""

_UNNEEDED = re.compile(
    r"allow-snippet-annotations|annotations-risk-level|global-allowed-response-headers"
    r"|strict-validate-path-type|.*buffer.*|.*-hash-.*size|max-worker-.*"
)


_DEFAULTS = {key: row.parse(row.default) for key, row in KEYS.items() if row.default}


def setting(values: Mapping[str, Any], key: str) -> Any:
    return values.get(key, _DEFAULTS.get(key))


def why_ignored(key: str, text: str) -> str | None:
    """What to say about a key, if anything is lost."""
    if key in OPTIONS:
        advice = f"does not configure the proxy; make sure that it has {OPTIONS[key]}"
        if OPTIONS[key].startswith(("--trusted-proxy", "--proxy-protocol")):
            advice += ", or requests that come through the load balancer can be refused"
        return None if text == "false" else advice
    is_applied = key in KEYS and key != "http-snippet"
    return None if is_applied or _UNNEEDED.fullmatch(key) else "has no effect here"
