"""Changes to responses, error pages, logging and tracing."""

import re
from typing import Any

from phasegate_core.spec.upstream import Proxy
from phasegate_operator.render.nginx import variables
from phasegate_operator.render.nginx.draft import Draft
from phasegate_operator.render.routes import FIRST_PORT

_HOST = re.compile(r"\$(?:host\b|\{host\})")


def translate(draft: Draft) -> None:
    _errors(draft)
    entries = draft.entries_of("custom-headers")
    if headers := {name: variables.literal(text) for name, text in entries.items()}:
        draft.step("custom-headers", "response.headers", {"headers": {"set": headers}})
    old = draft["proxy-redirect-from"]
    if old not in ("off", "default") and (new := draft["proxy-redirect-to"]) != "off":
        _replace(draft, "proxy-redirect-from", "rewriteLocation", old, new)
    for name, field in (("domain", "rewriteCookieDomain"), ("path", "rewriteCookiePath")):
        if pair := draft[f"proxy-cookie-{name}"]:
            _replace(draft, f"proxy-cookie-{name}", field, *pair)
    _observe(draft)


def _errors(draft: Draft) -> None:
    if not (name := draft.local_name("default-backend")):
        return
    service = {"name": name, "port": FIRST_PORT}
    draft.set("default-backend", "content.proxy.fallback", service)
    if statuses := draft["custom-http-errors"]:
        from_backend = not draft["disable-proxy-intercept-errors"]
        pages = {"service": dict(service), "statuses": statuses, "fromBackend": from_backend}
        draft.set("custom-http-errors", "content.proxy.errorPages", pages)


def _replace(draft: Draft, name: str, field: str, old: str, new: str) -> None:
    old, new = old.strip("\"'"), new.strip("\"'")
    spellings = dict.fromkeys(_HOST.sub(host, old) for host in draft.routes.hosts)
    if old.startswith("~") or any("$" in each for each in spellings):
        draft.fail(name, "what it replaces cannot be a pattern, or hold a variable but $host")
    elif to := draft.template(name, new):
        replacements = [{"from": each, "to": to} for each in spellings]
        if draft.accepts(name, Proxy, {field: replacements}):
            draft.set(name, f"content.proxy.{field}", replacements)


def _observe(draft: Draft) -> None:
    if not draft["enable-access-log"]:
        draft.step("enable-access-log", "log.all", {"silence": True})
    if draft["enable-rewrite-log"]:
        draft.step("enable-rewrite-log", "log.all", {"fields": {"rewrittenPath": "request.path"}})
    trace: dict[str, Any] = {}
    if (enabled := draft["enable-opentelemetry"]) is not None:
        trace["enabled"] = enabled
    if not draft["opentelemetry-trust-incoming-span"]:
        trace["trustIncoming"] = False
    if name := draft.template("opentelemetry-operation-name"):
        trace["name"] = name
    if trace:
        draft.step("enable-opentelemetry", "rewrite.trace", {"trace": trace})
