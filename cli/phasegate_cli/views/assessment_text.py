"""A migration's assessment for people."""

from collections.abc import Iterator

from phasegate_cli.views.terminal import Line, Styled
from phasegate_operator.migration.assessment import Assessment, Judged
from phasegate_operator.render.nginx.row import field_of

_HEADINGS = {
    "works": ("works as is", "green"),
    "differs": ("differs", "yellow"),
    "attention": ("needs attention", "red"),
}


def lines(report: Assessment) -> Iterator[Line]:
    for name, class_name in report.skipped.items():
        yield [f"Ingress {name}: skipped, as its class is {class_name}"]
    # What needs attention comes last, where a long list leaves it in view.
    for verdict in _HEADINGS:
        for judged in (*report.controller, *report.ingresses):
            if judged.verdict == verdict:
                yield from _judged_lines(judged)
    counts = (f"{_HEADINGS[verdict][0]}: {count:,}" for verdict, count in report.summary.items())
    yield []
    yield [f"Ingresses: {len(report.ingresses):,}; ", "; ".join(counts)]


def _judged_lines(judged: Judged) -> Iterator[Line]:
    heading = Styled(*_HEADINGS[judged.verdict], bold=True)
    if judged.kind != "Ingress" and judged.unchecked and not judged.findings:
        heading = Styled("not checked", bold=True)
    yield [f"{judged.kind} {judged.namespace}/{judged.name}: ", heading]
    for note in judged.findings:
        field = note.field.removeprefix(field_of(""))
        mark = "!" if note.verdict == "attention" else "~"
        yield [f"  {mark} {field}{field and ': '}{note.message}"]
    for message in judged.unchecked:
        if not message.startswith("Service"):  # files seldom hold these, and they guard nothing
            yield [f"  ? {message}"]
