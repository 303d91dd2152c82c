"""How rules match, and how paths are rewritten."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from phasegate_core.patterns import compile_pattern
from phasegate_operator.render.nginx.draft import Draft, Scope
from phasegate_operator.render.routes import Route, RouteSet, normal_path

_GROUP = re.compile(r"\$([0-9])")
URL = re.compile(r"https?://|\$\{?scheme\b")


def translate(draft: Draft) -> None:
    target = draft["rewrite-target"]
    rewritten = [path for path in rule_paths(draft) if target and path != target]
    if draft["use-regex"] or rewritten:
        change_routes(draft, _as_pattern)
    elif draft.settings.nginx.compat:
        change_routes(draft, _as_start)
    for path in rewritten:
        _rewrite(draft, path, target)


def rule_paths(draft: Draft) -> list[str]:
    """The distinct paths of the rules, as written."""
    routes = (route for host in draft.routes.hosts.values() for route in host.routes)
    return list(dict.fromkeys(route.written for route in routes if route.written))


def has_patterns(routes: RouteSet) -> bool:
    return any(route.match == "regex" for host in routes.hosts.values() for route in host.routes)


def change_routes(draft: Draft, change: Callable[[Route], Route]) -> None:
    routes = draft.routes
    hosts = {
        name: replace(host, routes=tuple(map(change, host.routes)))
        for name, host in routes.hosts.items()
    }
    last_resort = routes.last_resort and change(routes.last_resort)
    draft.routes = replace(routes, hosts=hosts, last_resort=last_resort)


def _as_pattern(route: Route) -> Route:
    if not route.written:
        return route
    return replace(route, path=normal_path(route.written, prefix=False), match="regex")


def _as_start(route: Route) -> Route:
    """`/` covers the same either way, and a prefix is found faster."""
    if not route.open_ended or route.path == "/":
        return route
    return replace(route, path=normal_path(route.written, prefix=False), match="start")


def rewrite_settings(
    regex: str, target: str, template: Callable[[str], str], redirect: int | None = None
) -> dict[str, Any]:
    """nginx's `rewrite REGEX TARGET` as a `path` step. Raises `ValueError` for a bad pattern."""
    pattern = compile_pattern(regex)
    for name, number in pattern.names.items():
        target = re.sub(rf"\$(?:{name}\b|\{{{name}\}})", f"${number}", target)
    # As in nginx, a group that the pattern lacks is empty.
    target = _GROUP.sub(lambda group: group[0] if int(group[1]) <= pattern.groups else "", target)
    to, _, query = target.removesuffix("?").partition("?")
    settings: dict[str, Any] = {"regex": regex, "to": template(to or "/")}
    if redirect or URL.match(to):
        settings["redirect"] = redirect or 302
    elif settings["to"] and not settings["to"].startswith(("/", "$", "{{")):
        settings["to"] = f"/{settings['to']}"
    if query:
        settings["query"] = template(query)
    if target.endswith("?"):
        settings["keepQuery"] = False
    return settings


def _rewrite(draft: Draft, path: str, target: str) -> None:
    template = partial(draft.template, "rewrite-target", groups=True)
    try:
        step = rewrite_settings(f"(?i){path}", target, template)
    except ValueError:
        return  # its host closes that location
    if not step["to"]:
        return
    draft.step("rewrite-target", "rewrite.path", {"path": step}, Scope(path))
    if prefix := draft.template("x-forwarded-prefix"):
        headers = {"headers": {"set": {"X-Forwarded-Prefix": prefix}}}
        draft.step("x-forwarded-prefix", "access.headers", headers, Scope(path))
