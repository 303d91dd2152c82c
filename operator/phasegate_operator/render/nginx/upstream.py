"""How requests are relayed: limits, timeouts, retries, balancing, affinity and mirroring."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from phasegate_core.spec.upstream import Mirror
from phasegate_operator.render.nginx.draft import WHOLE, Draft, Scope
from phasegate_operator.render.nginx.paths import change_routes, has_patterns, rule_paths
from phasegate_operator.render.nginx.variables import lookup, quoted
from phasegate_operator.render.routes import Route

_MAX_ATTEMPTS = 10
_TIMEOUTS = {
    "connect": "proxy-connect-timeout",
    "read": "proxy-read-timeout",
    "idle": "proxy-read-timeout",
    "send": "proxy-send-timeout",
}
_RETRIES = ("proxy-next-upstream", "proxy-next-upstream-tries", "proxy-next-upstream-timeout")
_MISREADS_SAME_SITE_NONE = (
    r"Chrom(?:e|ium)/(?:5[1-9]|6[0-6])\.|(?:iPhone|CPU) OS 12_"
    r"|UCBrowser/(?:\d|1[01]|12\.(?:\d|1[0-2]))\."
    r"|Mac OS X 10_14[^)]*\) AppleWebKit/[\d.]+ \(KHTML, like Gecko\)(?: Version/|$)"
)


def translate(draft: Draft) -> None:
    def relay(name: str, field: str, value: Any) -> None:
        draft.set(name, f"content.proxy.{field}", value)

    if "proxy-body-size" in draft.given:
        relay("proxy-body-size", "maxBodySize", draft["proxy-body-size"] or "unlimited")
    for field, name in _TIMEOUTS.items():
        if name in draft.given:
            relay(name, f"timeouts.{field}", f"{draft[name]}s")
    if not draft.given.keys().isdisjoint(_RETRIES):
        relay("proxy-next-upstream", "retries", _retries(*(draft[name] for name in _RETRIES)))
    relay("upstream-hash-by", "balancing", _balancing(draft))
    relay("mirror-target", "mirror", _mirror(draft))
    if draft["proxy-http-version"] == "1.0" and "GRPC" not in (draft["backend-protocol"] or ""):
        relay("proxy-http-version", "protocol", "http1.0")
    if (connection := draft["connection-proxy-header"]) != "upgrade":
        relay("connection-proxy-header", "connection", connection)
    if rate := draft["limit-rate"]:
        after = draft["limit-rate-after"]
        relay("limit-rate", "bandwidth", {"rate": f"{rate}Ki", "after": f"{after}Ki"})
    if host := draft.template("upstream-vhost"):
        draft.step("upstream-vhost", "access.headers", {"headers": {"set": {"Host": host}}})
    if draft["service-upstream"]:
        change_routes(draft, _to_cluster_ip)
    if draft["affinity"]:
        _affinity(draft)


def defaults(value: Callable[[str], Any]) -> dict[str, Any]:
    """`content.proxy` for all of compatibility mode. These keys are named as their annotations."""
    return {
        "maxBodySize": value("proxy-body-size") or "unlimited",
        "timeouts": {field: f"{value(name)}s" for field, name in _TIMEOUTS.items()},
        "retries": _retries(*map(value, _RETRIES)),
    }


def _to_cluster_ip(route: Route) -> Route:
    return replace(route, backend=route.backend and route.backend._replace(cluster_ip=True))


def _retries(triggers: list[str], tries: int, within: int) -> dict[str, Any]:
    retries = {
        "attempts": 1 if "off" in triggers else min(tries or _MAX_ATTEMPTS, _MAX_ATTEMPTS),
        "statuses": [int(word[5:]) for word in triggers if word.startswith("http_")],
        "onTimeout": "timeout" in triggers,
    }
    return retries | ({"within": f"{within}s"} if within else {})


def _balancing(draft: Draft) -> dict[str, Any] | None:
    if key := draft.expression("upstream-hash-by"):
        size = draft["upstream-hash-by-subset-size"] if draft["upstream-hash-by-subset"] else 1
        return {"method": "consistentHash", "key": key, "subsetSize": size}
    return {"method": "ewma"} if draft["load-balance"] == "ewma" else None


def _mirror(draft: Draft) -> dict[str, Any] | None:
    if not (url := draft.template("mirror-target")):
        return None
    mirror = {"url": url, "body": draft["mirror-request-body"]}
    if host := draft.template("mirror-host"):
        mirror["host"] = host
    return mirror if draft.accepts("mirror-target", Mirror, mirror) else None


def _affinity(draft: Draft) -> None:
    life, expiry = draft["session-cookie-max-age"], draft["session-cookie-expires"]
    cookie = {
        "cookie": draft["session-cookie-name"],
        "ttl": life and f"{life}s",
        "expires": expiry and f"{expiry}s",
        "domain": draft["session-cookie-domain"],
        "sameSite": draft["session-cookie-samesite"] or "Unset",
        "secure": draft["session-cookie-secure"],
        "rebalance": draft["affinity-mode"] == "balanced",
        "failover": draft["session-cookie-change-on-failure"],
    }
    cookie = {field: value for field, value in cookie.items() if value is not None}
    is_spared = cookie["sameSite"] == "None" and draft["session-cookie-conditional-samesite-none"]
    agent = lookup("request.headers", "user-agent")
    is_old_browser = f"{agent}.matches({quoted(_MISREADS_SAME_SITE_NONE)})"
    for scope, path in _cookie_paths(draft).items():
        draft.set("affinity", "content.proxy.affinity", cookie | {"path": path}, scope)
        if is_spared:
            spared = cookie | {"path": path, "sameSite": "Unset"}
            scope = scope._replace(when=is_old_browser)
            draft.set("affinity", "content.proxy.affinity", spared, scope)


def _cookie_paths(draft: Draft) -> dict[Scope, str]:
    if path := draft["session-cookie-path"]:
        return {WHOLE: path}
    if has_patterns(draft.routes):
        return {WHOLE: "/"}
    plain = (
        path for path in rule_paths(draft) if path != "/" and path.isascii() and ";" not in path
    )
    return {WHOLE: "/"} | {Scope(path): path for path in plain}
