"""One workload's results as a Markdown table."""

from collections.abc import Sequence
from statistics import median

from bench.measure import Result
from bench.workloads import Workload


def _spread(values: Sequence[float], digits: int) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"


def _row(workload: Workload, result: Result, ours: Result | None) -> dict[str, str]:
    peer, rounds = result.peer, result.rounds
    note = f", {peer.gateway_note}" if workload.gateway and peer.gateway_note else ""
    row = {"Proxy": peer.name + note, "CPU µs/request": _spread([r.cpu for r in rounds], 1)}
    if workload.gateway:
        row["of which Redis"] = f"{median(r.redis_cpu for r in rounds):.1f}"
    if ours:
        # Taken round by round, because the machine's speed drifts.
        ratios = [a.cpu / b.cpu for a, b in zip(ours.rounds, rounds, strict=True)]
        row["Phasegate's CPU ÷ this"] = "" if result is ours else _spread(ratios, 2)
    row["Requests/s"] = f"{median(r.requests_per_second for r in rounds):,.0f}"
    if result.latency:
        row["Latency µs, p50 / p99"] = "{:,.0f} / {:,.0f}".format(*result.latency)
    return row


def report(workload: Workload, results: Sequence[Result]) -> str:
    good = [result for result in results if not result.failure]
    ours = next((result for result in good if result.peer.name == "phasegate"), None)
    lines = [f"### {workload.name}: {workload.summary}", ""]
    if rows := [_row(workload, result, ours) for result in good]:
        widths = {title: max(len(title), *(len(row[title]) for row in rows)) for title in rows[0]}
        titles = {title: title for title in widths}
        rule = {title: "-" * width for title, width in widths.items()}
        lines += [
            "| " + " | ".join(row[title].ljust(width) for title, width in widths.items()) + " |"
            for row in (titles, rule, *rows)
        ]
    lines += [
        f"{result.peer.name} FAILED: {result.failure}" for result in results if result.failure
    ]
    return "\n".join(lines) + "\n"
