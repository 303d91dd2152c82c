"""`phasegate status` and `phasegate top`."""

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
    from phasegate_cli.actions.status import status

    status(output, target)


@with_target_options
def top(
    interval: Annotated[float, typer.Option(help="Seconds in a sample.", min=0.1, max=60)] = 2,
    once: Annotated[bool, typer.Option("--once", help="Print one sample, as in a pipe.")] = False,
    output: Output = Format.TEXT,
    *,
    target: Target,
) -> None:
    """Watch the busiest locations, their latency and errors, and the most limited keys."""
    from phasegate_cli.actions.top import top

    top(interval, once, output, target)
