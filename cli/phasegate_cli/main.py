"""The `phasegate` command."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from phasegate_cli.commands import (
    check,
    demo,
    dictionary,
    explain,
    migrate,
    operate,
    render,
    serve,
    status,
)

_ONE_PASS = ("check", "render", "explain", "migrate")

app = typer.Typer(
    name="phasegate",
    help="A Kubernetes ingress controller with phases and cluster-wide limits.",
    no_args_is_help=True,
    rich_markup_mode=None,  # loading rich would take most of the time of --help
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(serve.run)
app.command()(check.check)
app.command()(render.render)
app.command()(explain.explain)
app.command()(migrate.migrate)
app.add_typer(dictionary.app, name="dict")
app.command()(status.status)
app.command()(status.top)
app.command("operator")(operate.operate)
app.command()(serve.proxy)


@app.callback()
def _prepare(context: typer.Context) -> None:
    if os.environ.get("NO_COLOR"):
        context.color = False
    if context.invoked_subcommand in _ONE_PASS:
        context.with_resource(_without_garbage_collection())


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Nearly all that these commands import and make lives until they end."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # or the interpreter would go through it all as it exits
        gc.enable()
