"""For each Ingress: it works as it is, it differs, or it needs attention."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from phasegate_operator.migration.estate import NGINX_CLASS, Estate
from phasegate_operator.migration.shares import needed_shares, share_policy
from phasegate_operator.render import ObjectKey, Problem, Settings
from phasegate_operator.render.interface import DEFAULT_CLASS
from phasegate_operator.render.nginx.row import Verdict, field_of
from phasegate_operator.render.objects import texts
from phasegate_operator.render.routes import RouteSet

VERDICTS: tuple[Verdict, ...] = ("works", "differs", "attention")

_STREAM_TARGET = re.compile(r"[\w.-]+/[\w.-]+:[\w-]+(:\w*){0,2}", re.ASCII)
_NEEDS_GRANT = (
    "another namespace holds this host, so this is not served until the `sharedHosts` grant "
    "that --emit prints is applied"
)


class Note(Struct, frozen=True, order=True):
    verdict: Verdict
    field: str
    message: str


class Judged(Struct, frozen=True, kw_only=True):
    kind: str
    namespace: str
    name: str
    ingress_class: str | None = field(default=None, name="class")
    verdict: Verdict
    findings: list[Note]
    unchecked: list[str] = []
    """References to objects that were not among those read."""


class Assessment(Struct, frozen=True):
    summary: dict[Verdict, int]
    ingresses: list[Judged]
    controller: list[Judged]
    """ingress-nginx's own ConfigMaps."""
    skipped: dict[str, str]
    """Ingresses of other controllers, with their class."""


def assess(estate: Estate, *, is_complete: bool) -> Assessment:
    """With `is_complete`, an object that is not in the estate does not exist."""
    ingresses = []
    for name, route_sets in estate.classes.items():
        now = estate.render(route_sets)
        grants = share_policy(estate, needed_shares(estate, route_sets.values(), now))
        then = estate.render(route_sets, grants) if grants else now
        for key, routes in route_sets.items():
            problems = then.problems.get(key, ())
            notes = [
                Note("attention", problem.field, _NEEDS_GRANT)
                for problem in now.problems.get(key, ())
                if problem.reason == "HostTaken" and problem not in problems
            ]
            notes += _translation_notes(estate, routes, name)
            ingresses.append(_judge(key, notes, problems, is_complete, name))
    ingresses.sort(key=lambda each: (each.namespace, each.name))
    summary = {verdict: sum(each.verdict == verdict for each in ingresses) for verdict in VERDICTS}
    skipped = {key.id: name for key, name in estate.skipped.items()}
    return Assessment(summary, ingresses, list(_controller(estate, is_complete)), skipped)


def _translation_notes(estate: Estate, routes: RouteSet, class_name: str) -> Iterator[Note]:
    for finding in estate.translate(routes).findings:
        if finding.verdict == "differs":  # the rest are among the renderer's problems
            yield Note("differs", field_of(finding.name), finding.message)
    if class_name != DEFAULT_CLASS and not (
        class_name == NGINX_CLASS and estate.settings.nginx.compat
    ):
        message = f"is served only by a release whose ingress class is {class_name}"
        yield Note("differs", "spec.ingressClassName", message)
    elif routes.class_name is None and not estate.default_class:
        message = "is not set, and no IngressClass is the default; mark one so, or name a class"
        yield Note("differs", "spec.ingressClassName", message)


def _judge(
    key: ObjectKey,
    notes: list[Note],
    problems: Iterable[Problem],
    is_complete: bool,
    class_name: str | None = None,
) -> Judged:
    problems = list(problems)
    absent = [each for each in problems if each.reason == "RefNotFound" and not is_complete]
    rest = [each for each in problems if each not in absent]
    if absent and not any(each.severity == "error" for each in rest):
        rest = [each for each in rest if each.reason != "Closed"]
    notes = [*notes, *(Note("attention", each.field, each.message) for each in rest)]
    return Judged(
        kind=key.kind,
        namespace=key.namespace,
        name=key.name,
        ingress_class=class_name,
        verdict=max((note.verdict for note in notes), key=VERDICTS.index, default="works"),
        findings=sorted(dict.fromkeys(notes), key=_reading_order),
        unchecked=list(dict.fromkeys(each.message for each in absent)),
    )


def _reading_order(note: Note) -> tuple[str, bool, str, int]:
    line = re.match(r"line (\d+)", note.message)
    return note.verdict, not note.field, note.field, int(line[1]) if line else 0


def _controller(estate: Estate, is_complete: bool) -> Iterator[Judged]:
    key = estate.settings.nginx.config_map
    problems = estate.controller.problems
    if key not in estate.objects:
        message = f"{key} was not found, so defaults are assumed; name it with --nginx-configmap"
        problems = [Problem("warning", "RefNotFound", "", message)]
    notes = []
    if not estate.settings.nginx.compat:
        notes.append(Note("differs", "", "is read only in compatibility mode"))
    elif key != Settings().nginx.config_map:
        notes.append(Note("differs", "", f"is read only with --nginx-configmap {key.id}"))
    yield _judge(key, notes, problems, is_complete)
    for key in sorted(key for key in estate.objects if key.kind == "ConfigMap"):
        if notes := list(_stream_notes(estate, key)):
            yield _judge(key, notes, (), is_complete)


def _stream_notes(estate: Estate, config_map: ObjectKey) -> Iterator[Note]:
    """One for each TCP or UDP service that the ConfigMap lists."""
    if not (protocol := re.search("tcp|udp", config_map.name)):
        return
    for port, target in texts(estate.data[config_map]).items():
        if port.isdecimal() and _STREAM_TARGET.fullmatch(target):
            message = (
                f"{protocol[0].upper()} services are unsupported, so {target} is not reachable "
                f"on port {port}; give it a Service of type LoadBalancer"
            )
            yield Note("attention", f"data.{port}", message)
