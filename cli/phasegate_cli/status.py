"""`phasegate status` and `phasegate top`."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from phasegate_cli.live_options import (
    Admin,
    Context,
    Namespace,
    Output,
    Pod,
    Release,
    reporting_errors,
)
from phasegate_cli.render import Format


def status(
    output: Output = Format.TEXT,
    admin: Admin = None,
    namespace: Namespace = None,
    context: Context = None,
    release: Release = None,
    pod: Pod = None,
) -> None:
    """Show the proxies, Redis shards, objects with problems and certificates near their end."""
    from msgspec import json

    from phasegate_cli import status_text, terminal
    from phasegate_cli.live import Target
    from phasegate_core.inspection import Survey

    with reporting_errors():
        link = Target(admin, namespace, context, release, pod).link()
        report = link.ask(Survey())
    if output is Format.JSON:
        terminal.print_json(json.encode(report))
    else:
        terminal.print_lines(status_text.lines(link.name, report))


def top(
    interval: Annotated[float, typer.Option(help="Seconds in a sample.", min=0.1, max=60)] = 2,
    once: Annotated[bool, typer.Option("--once", help="Print one sample, as in a pipe.")] = False,
    output: Output = Format.TEXT,
    admin: Admin = None,
    namespace: Namespace = None,
    context: Context = None,
    release: Release = None,
    pod: Pod = None,
) -> None:
    """Watch the busiest locations, their latency and errors, and the most limited keys."""
    from msgspec import json

    from phasegate_cli import terminal, top_view
    from phasegate_cli.live import Target
    from phasegate_core.inspection import Watch

    target = Target(admin, namespace, context, release, pod)
    with reporting_errors():
        link = target.link()
        if output is Format.TEXT and not once and sys.stdout.isatty():
            with suppress(KeyboardInterrupt):
                top_view.follow(target, link, interval)
            return
        frame = top_view.frame(link.ask(Watch(seconds=interval)), interval)
    if output is Format.JSON:
        terminal.print_json(json.encode(frame))
    else:
        terminal.print_lines(top_view.lines(link.name, frame))
