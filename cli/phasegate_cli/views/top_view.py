"""What `top` shows."""

from collections.abc import Iterator

from phasegate_cli.views.terminal import Cell, Line, Styled, heading, table, titles
from phasegate_core.explanation import Part
from phasegate_core.inspection import Activity, Failure, LimitedKey, Load, Report

_MOST_LOCATIONS = 50
_MOST_KEYS = 8
_LONGEST_NAME = 48


class Row(Part, kw_only=True):
    host: str
    path: str
    ingress: str
    requests: int
    refused: int
    client_errors: int
    server_errors: int
    p50_seconds: float | None
    p99_seconds: float | None


class Frame(Part, kw_only=True):
    seconds: float
    proxies: int
    silent_proxies: dict[str, str]
    total: Row
    locations: list[Row]
    limited_keys: list[LimitedKey]


def frame(report: Report, seconds: float) -> Frame:
    parts = [each for each in report.proxies.values() if isinstance(each, Activity)]
    whole = Activity.sum(parts, _MOST_LOCATIONS)
    return Frame(
        seconds=seconds,
        proxies=len(parts),
        silent_proxies={
            name: each.message for name, each in report.proxies.items() if isinstance(each, Failure)
        },
        total=_row(whole.total),
        locations=list(map(_row, whole.locations)),
        limited_keys=whole.limited_keys,
    )


def _row(load: Load) -> Row:
    return Row(
        host=load.host,
        path=load.path,
        ingress=load.ingress,
        requests=load.requests,
        refused=load.refused,
        client_errors=load.client_errors,
        server_errors=load.server_errors,
        p50_seconds=load.quantile(0.5),
        p99_seconds=load.quantile(0.99),
    )


def lines(source: str, frame: Frame, height: int | None = None) -> Iterator[Line]:
    proxies = "1 proxy" if frame.proxies == 1 else f"{frame.proxies} proxies"
    opening: list[Line] = [[f"The last {frame.seconds:g} s on {proxies}, from {source}"]]
    opening += ([Styled(f"{n}: {cause}", "red")] for n, cause in frame.silent_proxies.items())
    closing: list[Line] = []
    if keys := frame.limited_keys[:_MOST_KEYS]:
        refusals = ([f"{key.refusals:,}", _cut(key.key or "(no key)"), key.step] for key in keys)
        closing += heading("Most limited keys, in the last 10 to 20 s")
        closing += table([titles("REFUSED", "KEY", "STEP"), *refusals], right=[0])
    room = None if height is None else max(height - len(opening) - len(closing) - 3, 3)
    rows = [
        titles("REQ/S", "P50", "P99", "REFUSED", "4XX", "5XX", "LOCATION", "INGRESS"),
        [*_figures(frame.total, frame.seconds), Styled("all", bold=True)],
        *([*_figures(row, frame.seconds), *_names(row)] for row in frame.locations[:room]),
    ]
    yield from (*opening, [], *table(rows, right=range(6)), *closing)


def _figures(row: Row, seconds: float) -> list[Cell]:
    def share(count: int, colour: str) -> Cell:
        return Styled(f"{count / row.requests:.1%}", colour) if count else Styled("-", dim=True)

    rate = row.requests / seconds
    return [
        f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}",
        _duration(row.p50_seconds),
        _duration(row.p99_seconds),
        share(row.refused, "yellow"),
        share(row.client_errors, "yellow"),
        share(row.server_errors, "red"),
    ]


def _names(row: Row) -> list[Cell]:
    return [_cut(f"{row.host or '*'} {row.path}"), row.ingress] if row.ingress else ["unmatched"]


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "..."


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return (
        f"{seconds:.1f}s" if seconds >= 1 else f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f}ms"
    )
