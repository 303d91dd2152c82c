"""A status report for people."""

import time
from collections import Counter
from collections.abc import Iterator

from phasegate_cli.views.explanation_text import problem_lines
from phasegate_cli.views.terminal import Cell, Line, Styled, heading, table, titles
from phasegate_core.inspection import Answer, Failure, ProxyStatus, Report, worst_failures

_MOST_PROBLEMS = 50
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def lines(source: str, report: Report) -> Iterator[Line]:
    statuses = [each for each in report.proxies.values() if isinstance(each, ProxyStatus)]
    yield [f"Configuration {report.version}, from {source}"]
    yield from heading("Proxies")
    if report.proxies:
        head = titles("NAME", "RELEASE", "AGE", "WORKERS", "HOSTS", "CONFIGURATION", "STATE")
        rows = (_proxy(name, answer, report.version) for name, answer in report.proxies.items())
        yield from table([head, *rows])
    else:
        yield [Styled("  None is connected to the operator.", "red")]
    if statuses:
        yield from heading("Redis")
        yield from table(list(_shards(statuses)) or [["None: each proxy counts on its own."]])
    ends = {name: end for each in statuses for name, end in each.expiring_certificates.items()}
    if ends:
        yield from heading("Certificates near their end")
        yield from table(
            _certificate(name, ends[name]) for name in sorted(ends, key=ends.__getitem__)
        )
    if not report.operator and (failures := worst_failures(statuses)):  # else they are problems
        yield from heading("Scripts that do not load")
        yield from table([name, Styled(each.cause, "red")] for name, each in failures.items())
    yield from problem_lines(report.problems[:_MOST_PROBLEMS])
    if more := len(report.problems[_MOST_PROBLEMS:]):
        yield [f"  and {more:,} more, which -o json lists"]
    if closed := max((each.closed_locations for each in statuses), default=0):
        yield from (
            [],
            [Styled(f"Locations closed by errors, which answer 503: {closed:,}", "red")],
        )
    elif statuses and report.operator and not (report.problems or ends):
        yield from ([], ["No object has a problem, and no certificate ends within 14 days."])


def _proxy(name: str, answer: Answer, newest: int) -> list[Cell]:
    if not isinstance(answer, ProxyStatus):
        cause = answer.message if isinstance(answer, Failure) else "unknown"
        return [name, *"-----", Styled(cause, "red")]
    behind = Styled(f"{answer.version} (behind)", "yellow")
    return [
        name,
        answer.release,
        _span(answer.uptime_seconds),
        str(answer.workers),
        f"{answer.hosts:,}",
        behind if answer.version < newest else str(answer.version),
        Styled("ready", "green") if answer.ready else Styled("not ready", "red"),
    ]


def _shards(statuses: list[ProxyStatus]) -> Iterator[list[Cell]]:
    for node in sorted({node for each in statuses for node in each.shards}):
        if troubles := Counter(filter(None, (each.shards.get(node) for each in statuses))):
            state = f"down for {troubles.total()} of {len(statuses)} proxies"
            yield [node, Styled(f"{state}: {troubles.most_common(1)[0][0]}", "red")]
        else:
            yield [node, Styled("up", "green")]


def _certificate(secret: str, end: int) -> list[Cell]:
    left = end - time.time()
    state = (
        (f"ends in {_span(left)}", "yellow") if left > 0 else (f"ended {_span(-left)} ago", "red")
    )
    return [
        f"Secret {secret}",
        time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(end)),
        Styled(*state),
    ]


def _span(seconds: float) -> str:
    unit, size = next(((u, size) for u, size in _UNITS if seconds >= 2 * size), _UNITS[-1])
    return f"{int(seconds // size)}{unit}"
