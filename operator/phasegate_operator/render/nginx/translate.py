"""From one Ingress with annotations to plain routes, GatewayPolicy specs and findings."""

import re
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from phasegate_operator.render.interface import Problem, Settings
from phasegate_operator.render.nginx import (
    access,
    canary,
    paths,
    redirects,
    responses,
    snippets,
    tls,
    upstream,
)
from phasegate_operator.render.nginx.draft import Draft
from phasegate_operator.render.nginx.keys import BROKEN
from phasegate_operator.render.nginx.row import PREFIX, Finding, field_of
from phasegate_operator.render.nginx.table import RETIRED, ROWS
from phasegate_operator.render.objects import Data
from phasegate_operator.render.routes import RouteSet

_TRANSLATORS: tuple[Callable[[Draft], None], ...] = (
    snippets.translate,
    paths.translate,
    tls.translate,
    upstream.translate,
    redirects.translate,
    access.translate,
    responses.translate,
    snippets.finish,
)
"""Within one slot, steps keep this order."""

_HOST_GUARDS = ("auth-tls-secret", "auth-tls-match-cn", "server-snippet")
_OFF: tuple[object, ...] = (False, "false", "off", "0", [])


class Translation(Struct, frozen=True):
    routes: RouteSet
    """With the specs in `derived`, and with the findings that need attention in `problems`."""
    findings: tuple[Finding, ...] = ()
    """One or more for each annotation."""


def translate(
    routes: RouteSet, settings: Settings, configured: Mapping[str, Any], data: Data
) -> Translation:
    """`configured` is the controller ConfigMap, as read. `data` holds Secrets and ConfigMaps."""
    written = {
        name.removeprefix(PREFIX): value.strip()
        for name, value in routes.annotations.items()
        if name.startswith(PREFIX)
    }
    if not written and not settings.nginx.compat:
        return Translation(routes)
    draft = Draft(routes, settings, configured, data)
    _parse(draft, written)
    for translator in (canary.translate,) if draft["canary"] else _TRANSLATORS:
        translator(draft)
    findings = tuple(_findings(draft, written))
    problems = tuple(
        _problem(each, each.name in draft.missing)
        for each in findings
        if each.verdict == "attention"
    )
    return Translation(_finished(draft, findings, problems), findings)


def _parse(draft: Draft, written: Mapping[str, str]) -> None:
    for name, value in written.items():
        row = ROWS.get(name)
        if name in RETIRED:
            draft.differs(name, "has no effect, here or in current versions of ingress-nginx")
        elif row is None:
            meant = _probably_meant(name)
            # Misspelt snippets are copied about, and are seldom meant to refuse anyone.
            guards = meant and ROWS[meant].guard and not meant.endswith("-snippet")
            report = draft.close if guards else draft.warn
            report(name, "unknown annotation" + (f"; did you mean {meant}?" if meant else ""))
        elif row.alias_of and written.get(row.alias_of):
            draft.warn(name, f"has no effect, since {row.alias_of} is set too")
        elif value:  # charts write empty values for what is not set
            try:
                draft.given[row.alias_of or name] = row.parse(value)
            except ValueError as error:
                draft.fail(name, str(error))


@lru_cache(maxsize=1024)
def _probably_meant(name: str) -> str | None:
    return next(iter(get_close_matches(name[:64].lower(), ROWS, n=1, cutoff=0.85)), None)


def _findings(draft: Draft, written: Mapping[str, str]) -> Iterator[Finding]:
    failed = [name for name, found in draft.findings.items() if any(f.closes for f in found)]
    for name, value in written.items():
        if name in draft.findings:
            continue
        main = ROWS[name].alias_of or name
        row = ROWS[main]
        if row.support == "unneeded":
            yield Finding(name, "works", f"It is not needed. {row.effect}")
        elif main in draft.used and main in draft.given:
            differs = row.differs if row.differs and re.search(row.differs_if, value) else ""
            yield Finding(name, "differs" if differs else "works", differs)
        elif draft.given.get(main, False) in _OFF or any(f"`{n}`" in row.needs for n in failed):
            yield Finding(name, "works")
        else:
            why = f"needs {row.needs or 'a rule with a host'}"
            if row.support == "unsupported":
                why = f"is not supported. {row.effect}"
            yield Finding(name, "attention", f"has no effect: it {why}".rstrip("."), row.guard)
    for found in draft.findings.values():
        yield from dict.fromkeys(found)


def _problem(finding: Finding, is_missing: bool) -> Problem:
    field = field_of(finding.name)
    if is_missing:
        return Problem("warning", "RefNotFound", field, finding.message)
    return Problem("error" if finding.closes else "warning", "Unsupported", field, finding.message)


def _finished(
    draft: Draft, findings: tuple[Finding, ...], problems: tuple[Problem, ...]
) -> RouteSet:
    routes = draft.routes
    fatal = (field_of(finding.name) for finding in findings if finding.closes)
    if broken := draft.configured.get(BROKEN):
        config_map = draft.settings.nginx.config_map
        routes = replace(routes, closed=f"{config_map} cannot be applied at data.{broken}")
    closed = next((f"{routes.key} cannot be applied at {field}" for field in fatal), None)
    return replace(
        routes,
        derived=draft.policies(),
        needs=tuple(draft.needs),
        guards=frozenset(
            name for name, value in draft.given.items() if ROWS[name].guard and value not in _OFF
        ),
        guards_host=any(routes.annotations.get(PREFIX + name, "").strip() for name in _HOST_GUARDS),
        problems=routes.problems + problems,
        closed=routes.closed or closed,
    )
