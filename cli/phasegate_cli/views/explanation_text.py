"""An explanation for people: the verdict first, then the way there."""

from collections.abc import Iterable, Iterator
from http import HTTPStatus

from phasegate_cli.views.terminal import Cell, Line, Styled, heading, table
from phasegate_core.explanation import Change, Explanation, Problem, Rule, StepReport

_MOST_ENDPOINTS = 8
_MOST_CHANGES = 12
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_VERDICTS = {
    "passed": Styled("passed", "green"),
    "changed": Styled("changed", "cyan"),
    "refused": Styled("refused", "red", bold=True),
    "failed": Styled("failed", "red", bold=True),
    "answered": Styled("answered", "cyan", bold=True),
    "skipped": Styled("skipped", dim=True),
    "notReached": Styled("not reached", dim=True),
    "notEvaluated": Styled("not evaluated", "yellow", bold=True),
}


def lines(explanation: Explanation) -> Iterator[Line]:
    status = explanation.status
    colour = "red" if status >= 400 else "green"
    title = f"{status} {_PHRASES.get(status, '')}".strip()
    doubt = "" if explanation.certain else ", if the steps that were not evaluated pass"
    yield [explanation.request]
    yield [Styled(title, colour, bold=True), f": {_cause(explanation)}{doubt}"]

    yield from heading("Rules")
    location = explanation.location
    rules: list[Line] = [
        [Styled("won", "green"), *_rule(location)] if location else ["No rule matches."],
        *([Styled("lost", dim=True), *_rule(rule), rule.reason] for rule in explanation.lost),
    ]
    if explanation.unlisted_rules:
        rules.append(["", f"and {explanation.unlisted_rules:,} more"])
    yield from table(rules)
    if explanation.steps:
        yield from heading("Steps")
        rows = table(map(_step, explanation.steps))
        for row, step in zip(rows, explanation.steps, strict=True):
            yield row
            yield from ([" " * 6, _change(change)] for change in step.changes[:_MOST_CHANGES])
            if len(step.changes) > _MOST_CHANGES:
                yield [f"      and {len(step.changes) - _MOST_CHANGES} more"]
    if upstream := explanation.upstream:
        endpoints = upstream.endpoints[:_MOST_ENDPOINTS]
        if more := len(upstream.endpoints) - len(endpoints):
            endpoints.append(f"{more:,} more")
        yield from heading(f"Request to {upstream.service}")
        yield [f"  {upstream.method} {upstream.target}"]
        yield from ([f"  {name}: {value}"] for name, value in upstream.headers)
        if endpoints:
            yield from heading("Endpoints")
            yield [f"  {', '.join(endpoints)}"]
    plain = ("Date", "Server", "Content-Length", "Content-Type")
    if headers := [pair for pair in explanation.response_headers if pair[0] not in plain]:
        yield from heading("Response headers")
        yield from ([f"  {name}: {value}"] for name, value in headers)
    yield from problem_lines(explanation.problems)
    if explanation.assumptions:
        yield from heading("Notes")
        yield from ([f"  {note}"] for note in explanation.assumptions)


def problem_lines(problems: Iterable[Problem]) -> Iterator[Line]:
    rows: list[list[Cell]] = [
        [
            Styled(problem.severity, "red" if problem.severity == "error" else "yellow"),
            f"{problem.object}: {problem.message}",
        ]
        for problem in problems
    ]
    if rows:
        yield from heading("Problems")
        yield from table(rows)


def _cause(explanation: Explanation) -> str:
    if explanation.answered_by == "backend":
        upstream = explanation.upstream
        return f"goes to Service {upstream.service}" if upstream else "TLS passthrough"
    for step in reversed(explanation.steps):
        if step.verdict in ("refused", "answered", "failed"):
            verb = "a fault in" if step.verdict == "failed" else f"{step.verdict} by"
            return f"{verb} {step.name or step.kind}, in {step.source}"
    if explanation.status == 503 and explanation.location and explanation.location.reason:
        return f"the location is closed: {explanation.location.reason}"
    if target := dict(explanation.response_headers).get("Location"):
        return f"redirected to {target}"
    return explanation.response_body.partition(": ")[2].strip() or "the gateway's own answer"


def _rule(rule: Rule) -> list[Cell]:
    where = f"{rule.host or '*'} {rule.path}"
    return [where, rule.match, f"Ingress {rule.ingress}" if rule.ingress else ""]


def _step(step: StepReport) -> list[Cell]:
    title = f"{step.kind} {step.name}" if step.name else step.kind
    return [step.phase, title, step.source, _VERDICTS[step.verdict], step.reason]


def _change(change: Change) -> str:
    if change.before is None:
        return f"+ {change.subject}: {change.after}"
    if change.after is None:
        return f"- {change.subject}"
    return f"~ {change.subject}: {change.before} -> {change.after}"
