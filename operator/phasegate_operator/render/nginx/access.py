"""CORS, limits, address filters and authentication."""

import re
from typing import Any

from phasegate_core.spec.cors import check_origin
from phasegate_core.spec.urls import OWN_HOST
from phasegate_operator.render.nginx.draft import Draft
from phasegate_operator.render.nginx.keys import setting
from phasegate_operator.render.nginx.variables import is_within

_Check = tuple[str, dict[str, Any]]
"""An annotation and its step."""

_NETWORKS_IN_AN_EXPRESSION = 75
"""So many fit, even in IPv6's longest form."""

_SCHEME = re.compile(r"^\$\{?scheme\}?")
_AUTHORITY = re.compile(r"(?<=://)\$\{?(?:best_)?http_host\b\}?")


def translate(draft: Draft) -> None:
    _cors(draft)
    if blocked := draft.configured.get("block-cidrs"):
        draft.step("denylist-source-range", "access.limits", {"ip": {"deny": blocked}})
    _limits(draft)
    _global_limit(draft)
    checks = [*_addresses(draft), *_password(draft), *_service(draft)]
    # A client that is merely not denied has passed no check, so a deny list is no alternative.
    fixed = checks[:1] if checks and checks[0][0] == "denylist-source-range" else []
    if draft["satisfy"] == "any" and len(choices := checks[len(fixed) :]) > 1:
        checks = [*fixed, ("satisfy", {"anyOf": [step for _, step in choices]})]
    for name, step in checks:
        draft.step(name, "access.auth", step)


def _cors(draft: Draft) -> None:
    if not draft["enable-cors"]:
        return
    origins = []
    for origin in draft["cors-allow-origin"]:
        try:
            check_origin(origin)
            origins.append(origin)
        except ValueError as error:
            draft.warn("cors-allow-origin", f"an entry is left out: {error}")
    cors = {
        "allowOrigins": origins,
        "allowMethods": draft["cors-allow-methods"],
        "allowHeaders": draft["cors-allow-headers"],
        "exposeHeaders": draft["cors-expose-headers"] or [],
        "allowCredentials": draft["cors-allow-credentials"],
        "maxAge": f"{draft['cors-max-age']}s",
        "anyOptions": True,
    }
    if origins:
        draft.step("enable-cors", "rewrite.cors", {"cors": cors})


def _limits(draft: Draft) -> None:
    def add(name: str, kind: str, status_key: str, **limit: Any) -> None:
        limit["scope"] = draft.settings.nginx.limit_scope
        limit["status"] = setting(draft.configured, status_key)
        _add_limit(draft, name, kind, limit, "limit-allowlist")

    for name, per in (("limit-rps", "1s"), ("limit-rpm", "1m")):
        if rate := draft[name]:
            burst = rate * (draft["limit-burst-multiplier"] or 5)
            keys = {"rate": rate, "per": per, "burst": burst, "delay": False}
            add(name, "throttle", "limit-req-status-code", **keys)
    if most := draft["limit-connections"]:
        add("limit-connections", "concurrencyLimit", "limit-conn-status-code", max=most)


def _global_limit(draft: Draft) -> None:
    if not (requests := draft["global-rate-limit"]):
        return
    if not (window := draft["global-rate-limit-window"]):
        draft.close("global-rate-limit", "needs global-rate-limit-window")
        return
    key = draft.expression("global-rate-limit-key") or "client.ip"
    limit = {
        "requests": requests,
        "per": window,
        "key": key if key == "client.ip" else f"{key} == '' ? client.ip : {key}",
        "status": setting(draft.configured, "global-rate-limit-status-code"),
        "responseHeaders": False,
    }
    _add_limit(draft, "global-rate-limit", "rateLimit", limit, "global-rate-limit-ignored-cidrs")


def _add_limit(draft: Draft, name: str, kind: str, limit: dict[str, Any], exempt: str) -> None:
    step = {"name": name, kind: limit | {"ipv6Prefix": 128}}
    networks = draft[exempt] or []
    starts = range(0, len(networks), _NETWORKS_IN_AN_EXPRESSION)
    tests = [is_within(networks[start : start + _NETWORKS_IN_AN_EXPRESSION]) for start in starts]
    if len(tests) > 1:
        results = {f"_exempt_{number}": test for number, test in enumerate(tests)}
        draft.step(exempt, "access.limits", {"set": results})
        tests = [f"(true in [{', '.join(f'vars.{each}' for each in results)}])"]
    if tests:
        step["when"] = f"!{tests[0]}"
    draft.step(name, "access.limits", step)


def _addresses(draft: Draft) -> list[_Check]:
    lists = {"allow": draft["allowlist-source-range"], "deny": draft["denylist-source-range"]}
    if not (ip := {kind: networks for kind, networks in lists.items() if networks}):
        return []
    return [(f"{next(iter(ip))}list-source-range", {"ip": ip})]


def _password(draft: Draft) -> list[_Check]:
    if not (kind := draft["auth-type"]):
        return []
    reference = {"name": draft.local_name("auth-secret")}
    if draft["auth-secret-type"] == "auth-file":
        reference["key"] = "auth"
    step = {"basicAuth": {"secretRef": reference, "realm": draft["auth-realm"] or ""}}
    if kind == "digest":
        draft.close("auth-type", "digest authentication is not supported; use basic")
    elif not draft["auth-secret"]:
        draft.close("auth-type", "needs auth-secret")
    elif reference["name"]:
        return [("auth-secret", step)]
    return []


def _service(draft: Draft) -> list[_Check]:
    is_global = draft["enable-global-auth"]  # read first, so that it counts as used either way
    if "auth-url" in draft.given:
        draft.forget_defaults("global-auth-")
    elif not (is_global and draft["auth-url"]):
        return []
    headers = {
        "X-Sent-From": "nginx-ingress-controller",
        "X-Forwarded-Proto": "",
        "X-Auth-Request-Redirect": draft.template("auth-request-redirect"),
    }
    if method := draft["auth-method"]:
        headers["X-Scheme"] = "{{ request.scheme }}"
    for name, text in draft.entries_of("auth-proxy-set-headers").items():
        headers[name] = draft.template("auth-proxy-set-headers", text)
    auth = {
        "url": (url := _service_url(draft)),
        "method": method or "GET",
        "headers": headers,
        "copyHeaders": draft["auth-response-headers"] or [],
        "alwaysSetCookie": draft["auth-always-set-cookie"],
        "timeout": "60s",
        "errorStatus": 500,
    }
    if page := draft.template("auth-signin"):
        auth["signIn"] = {"url": page, "param": draft["auth-signin-redirect-param"]}
    if key := draft.expression("auth-cache-key"):
        rules = draft["auth-cache-duration"]
        lifetimes = [{"statuses": statuses, "ttl": ttl} for statuses, ttl in rules]
        auth["cache"] = {"key": key, "scope": "location", "lifetimes": lifetimes}
    return [("auth-url", {"externalAuth": auth})] if url else []


def _service_url(draft: Draft) -> str:
    """A client may not choose the scheme or the port of its own judge."""
    url = draft["auth-url"]
    if (fixed := _AUTHORITY.sub("${host}", _SCHEME.sub("https", url))) != url:
        draft.differs("auth-url", f"the service is called at {fixed}")
    template = draft.template("auth-url", fixed)
    if OWN_HOST.match(template) and any(name.startswith("*") for name in draft.routes.hosts):
        draft.warn("auth-url", "with $host, rules that have a wildcard or no host answer 500")
    return template
