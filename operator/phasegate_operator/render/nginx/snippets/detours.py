"""A rewrite does not route again here, so it must not carry a request round a guard."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from phasegate_operator.render.interface import Problem
from phasegate_operator.render.nginx.row import field_of
from phasegate_operator.render.nginx.snippets.block import ACKNOWLEDGEMENT
from phasegate_operator.render.placement import Part, Placed

_ADVICE = f"if it cannot, add the annotation `{ACKNOWLEDGEMENT}: rewrite`"


def without_detours(
    winners: list[tuple[Part, Placed]], report: Callable[[Part, Problem], None]
) -> Iterator[tuple[Part, Placed]]:
    """One host's locations, closed where a rewrite could reach a backend that another guards."""
    guards: dict[str, dict[str, set[str]]] = {}  # by backend, then by Ingress
    for _, placed in winners:
        at = placed.location
        if at.backend and not at.acme_challenge:
            guarded = guards.setdefault(at.backend, {})
            if placed.guarding or at.closed:
                guarded.setdefault(at.source, set()).update(placed.guarding or [at.source])
    on_server = (part for part, _ in winners if part.reroutes == field_of("server-snippet"))
    by_namespace = {part.source.namespace: part for part in on_server}
    for part, placed in winners:
        at = placed.location
        cause = part if part.reroutes else by_namespace.get(part.source.namespace)
        if cause and at.backend and not (at.acme_challenge or at.closed):
            field = cause.reroutes or ""
            evaded = (name for name, its in guards[at.backend].items() if its - placed.guarding)
            if other := next(evaded, None):
                message = f"its `rewrite` could lead round a guard of {other}; {_ADVICE}"
                report(cause, Problem("error", "Unsupported", field, message))
                closed = f"{cause.source} cannot be applied at {field}"
                placed = replace(placed, location=replace(at, closed=closed))
            elif len(guards) > 1:
                message = f"its `rewrite` could be meant for another Service of the host; {_ADVICE}"
                report(cause, Problem("warning", "Unsupported", field, message))
        yield part, placed
