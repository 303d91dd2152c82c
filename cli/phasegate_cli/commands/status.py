"""`phasegate status` and `phasegate top`."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from phasegate_cli.options.common import Format, Output
from phasegate_cli.options.target import Target, with_target_options


@with_target_options
def status(
    output: Output = Format.TEXT,
    *,
    target: Target,
) -> None:
    """Show the proxies, Redis shards, objects with problems and certificates near their end."""
    from msgspec import json

    from phasegate_cli.live.link import find_gateway, reporting_errors
    from phasegate_cli.views import status_text, terminal
    from phasegate_core.inspection import Survey

    with reporting_errors():
        link = find_gateway(target)
        report = link.ask(Survey())
    if output is Format.JSON:
        terminal.print_json(json.encode(report))
    else:
        terminal.print_lines(status_text.lines(link.name, report))


@with_target_options
def top(
    interval: Annotated[float, typer.Option(help="Seconds in a sample.", min=0.1, max=60)] = 2,
    once: Annotated[bool, typer.Option("--once", help="Print one sample, as in a pipe.")] = False,
    output: Output = Format.TEXT,
    *,
    target: Target,
) -> None:
    """Watch the busiest locations, their latency and errors, and the most limited keys."""
    from msgspec import json

    from phasegate_cli.live.link import find_gateway, reporting_errors
    from phasegate_cli.views import terminal, top_view
    from phasegate_core.inspection import Watch

    with reporting_errors():
        link = find_gateway(target)
        if output is Format.TEXT and not once and sys.stdout.isatty():
            with suppress(KeyboardInterrupt):
                top_view.follow(target, link, interval)
            return
        frame = top_view.frame(link.ask(Watch(seconds=interval)), interval)
    if output is Format.JSON:
        terminal.print_json(json.encode(frame))
    else:
        terminal.print_lines(top_view.lines(link.name, frame))
