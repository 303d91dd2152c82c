"""Redirects, and the other names of a host."""

from typing import Any

from msgspec.structs import replace

from phasegate_core.snapshot import ANY_HOST, Redirection
from phasegate_operator.render.nginx.draft import Draft
from phasegate_operator.render.nginx.keys import setting
from phasegate_operator.render.nginx.row import field_of
from phasegate_operator.render.nginx.variables import literal
from phasegate_operator.render.routes import HostRoutes, Looseness, Route, normal_path

_TARGET = "{{ request.target | raw }}"
_TRIMMED_TARGET = (
    "{{ request.target.endsWith('/') ? request.target.substring(0, size(request.target) - 1)"
    " : request.target | raw }}"
)
_QUERY = "{{ request.rawQuery == '' ? '' : '?' + request.rawQuery | raw }}"
REDIRECT_STATUSES = (301, 302, 303, 307, 308)


def translate(draft: Draft) -> None:
    _to_https(draft)
    _fixed(draft)
    named = [name for name, host in draft.routes.hosts.items() if host.routes and name != ANY_HOST]
    for name, host in list(draft.routes.hosts.items()):
        if any(route.written for route in host.routes):
            added = (*_app_root(draft), *_to_final_slash(draft, host))
            draft.routes.hosts[name] = replace(host, routes=host.routes + added)
    for alias in draft["server-alias"] or () if named else ():
        _stand_in(draft, "server-alias", alias.lower(), named[0], None)
    for name in named if draft["from-to-www-redirect"] else ():
        if not name.startswith("*"):
            _twin(draft, name)


def _status(draft: Draft) -> int:
    return int(setting(draft.configured, "http-redirect-code"))


def _to_https(draft: Draft) -> None:
    wanted, forced = draft["ssl-redirect"], draft["force-ssl-redirect"]
    if forced or not wanted:
        draft.set("ssl-redirect", "tls.redirect", forced)
    if not draft.given.keys().isdisjoint(("use-port-in-redirects", "preserve-trailing-slash")):
        is_said = draft.settings.nginx.compat or "preserve-trailing-slash" in draft.given
        trims = is_said and not draft["preserve-trailing-slash"]
        settings = https_settings(
            _status(draft), names_port=draft["use-port-in-redirects"], trims=trims
        )
        for field, value in settings.items():
            draft.set("ssl-redirect", f"tls.{field}", value)


def https_settings(status: int, *, names_port: bool, trims: bool) -> dict[str, Any]:
    """The `tls` fields of a redirect to HTTPS. With `trims`, it drops a final slash."""
    to = (
        "https://{{ request.host }}" + ":443" * names_port + (_TRIMMED_TARGET if trims else _TARGET)
    )
    return {"redirectTo": to, "redirectStatus": status}


def _fixed(draft: Draft) -> None:
    for name in ("temporal-redirect", "permanent-redirect"):
        if to := draft.template(name):
            if (status := draft[f"{name}-code"]) not in REDIRECT_STATUSES:
                draft.differs(f"{name}-code", f"{status} becomes 302")
                status = 302
            draft.step(name, "rewrite.redirect", {"redirect": {"to": to, "status": status}})
            draft.set(name, "tls.redirect", False)  # it comes first, and answers every request
            if name == "temporal-redirect" and draft["permanent-redirect"]:
                draft.warn("permanent-redirect", "has no effect, since temporal-redirect is set")
            return


def _app_root(draft: Draft) -> list[Route]:
    if not (path := draft.template("app-root")):
        return []
    to = "{{ request.scheme }}://{{ request.authority | raw }}" + path
    redirect = Redirection(to=to, status=302)
    return [Route(field=field_of("app-root"), match="exact", backend=None, redirect=redirect)]


def _to_final_slash(draft: Draft, host: HostRoutes) -> list[Route]:
    if not draft.settings.nginx.compat:
        return []
    origin = "" if draft["relative-redirects"] else "{{ request.scheme }}://{{ request.host }}"
    return [
        Route(
            field=route.field,
            path=path,
            match="exact",
            backend=None,
            redirect=Redirection(
                to=f"{origin}/{literal(route.written.lstrip('/'))}{_QUERY}", status=301
            ),
            yields=True,
        )
        for route in host.routes
        if route.written.endswith("/") and (path := normal_path(route.written, prefix=True)) != "/"
    ]


def _twin(draft: Draft, name: str) -> None:
    twin = name.removeprefix("www.") if name.startswith("www.") else f"www.{name}"
    to = f"{{{{ request.scheme }}}}://{name}{_TRIMMED_TARGET}"
    redirect = Redirection(to=to, status=_status(draft))
    field = field_of("from-to-www-redirect")
    route = Route(field=field, match="prefix", backend=None, redirect=redirect)
    _stand_in(draft, "from-to-www-redirect", twin, name, route)


def _stand_in(draft: Draft, annotation: str, name: str, original: str, route: Route | None) -> None:
    """Add a host that has `route`, or else is an alias of `original`."""
    hosts = draft.routes.hosts
    host = hosts.get(name) or HostRoutes(field=field_of(annotation), target_name=name)
    if host.stands_in or any(each.written for each in host.routes):
        return
    borrowed = tuple(replace(offer, looseness=Looseness.BORROWED) for offer in hosts[original].tls)
    routes, alias_of = ((route,), None) if route else ((), original)
    hosts[name] = replace(
        host, routes=routes, tls=host.tls + borrowed, stands_in=True, alias_of=alias_of
    )
