"""Printing for people. Colour needs a terminal and no NO_COLOR, and users' text stays text."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, NoReturn

import typer
from msgspec import json

from phasegate_core.text import printable


class Styled(NamedTuple):
    text: str
    colour: str | None = None
    bold: bool = False
    dim: bool = False


Cell = str | Styled
Line = Sequence[Cell]
"""Pieces that are printed with nothing between them."""


def heading(title: str) -> list[Line]:
    return [[], [Styled(title, bold=True)]]


def titles(*names: str) -> list[Cell]:
    return [Styled(name, dim=True) for name in names]


def table(rows: Iterable[Sequence[Cell]], right: Sequence[int] = ()) -> Iterator[Line]:
    """Indented columns. A row's last cell does not widen its column, unless it is in `right`."""
    styled = [[_styled(cell) for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in styled:
        for index, cell in enumerate(row):
            if index < len(row) - 1 or index in right:
                widths[index] = max(widths.get(index, 0), len(cell.text))
    for row in styled:
        line: list[Cell] = []
        for index, cell in enumerate(row):
            gap = " " * (widths.get(index, 0) - len(cell.text))
            line += ("  ", gap, cell) if index in right else ("  ", cell, gap)
        yield line


def as_text(line: Line, width: int | None = None) -> str:
    """With escape codes, which `typer.echo` drops for a pipe, or with NO_COLOR."""
    pieces = []
    for cell in map(_styled, line):
        text = cell.text[:width]
        width = None if width is None else width - len(text)
        if text and any(cell[1:]):
            text = typer.style(text, cell.colour, bold=cell.bold or None, dim=cell.dim or None)
        pieces.append(text)
    return "".join(pieces).rstrip()


def print_lines(lines: Iterable[Line]) -> None:
    typer.echo("\n".join(map(as_text, lines)))


def print_json(value: object) -> None:
    typer.echo(json.format(json.encode(value), indent=2))


def fail(cause: object) -> NoReturn:
    lines = map(printable, str(cause).split("\n"))
    typer.echo("error: " + "\n".join(lines), err=True)
    raise typer.Exit(1)


def _styled(cell: Cell) -> Styled:
    if isinstance(cell, str):
        return Styled(printable(cell))
    return cell._replace(text=printable(cell.text))
