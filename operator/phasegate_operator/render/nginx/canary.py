"""A canary Ingress becomes a `split` for each of its rules. Its host finds the main location."""

from typing import Any

from msgspec.structs import replace

from phasegate_operator.render.nginx.draft import Draft, Scope
from phasegate_operator.render.nginx.table import ROWS
from phasegate_operator.render.nginx.variables import lookup, quoted


def translate(draft: Draft) -> None:
    draft.routes = replace(draft.routes, canary=True)
    entries = _entries(draft)
    for name, host in draft.routes.hosts.items():
        for route in host.routes if entries else ():
            if route.written and route.backend:
                service = {"name": route.backend.service, "port": route.backend.port}
                split = [{"service": service} | entry for entry in entries]
                draft.set("canary", "content.proxy.split", split, Scope(route.written, name))
    for name in draft.given.keys() - draft.used:
        if not name.startswith("canary") and ROWS[name].support != "unneeded":
            draft.differs(name, "on a canary, the main Ingress's annotations apply instead")


def _entries(draft: Draft) -> list[dict[str, Any]]:
    """The header decides first, then the cookie, then the weight."""
    entries: list[dict[str, Any]] = []
    undecided: list[str] = []

    def choose(condition: str) -> None:
        entries.append({"when": " && ".join([*undecided, condition])})

    def always_or_never(value: str) -> None:
        choose(f"{value} == 'always'")
        undecided.append(f"{value} != 'never'")

    if header := draft["canary-by-header"]:
        sent = lookup("request.headers", header.lower().replace("_", "-"))
        if value := draft["canary-by-header-value"]:
            choose(f"{sent} == {quoted(value)}")
        elif pattern := draft["canary-by-header-pattern"]:
            choose(f"{sent} != '' && {sent}.matchesPattern({quoted(pattern)})")
        else:
            always_or_never(sent)
    if cookie := draft["canary-by-cookie"]:
        always_or_never(lookup("request.cookies", cookie))
    total = max(draft["canary-weight-total"], 100)
    weighted: dict[str, Any] = {"weight": min(draft["canary-weight"] * 100 / total, 100)}
    if undecided:
        weighted["when"] = " && ".join(undecided)
    if draft["affinity-canary-behavior"] == "legacy":
        weighted["sticky"] = False
    return [*entries, weighted]
