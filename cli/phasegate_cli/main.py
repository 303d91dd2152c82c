"""The `phasegate` command."""

import os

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

app = typer.Typer(
    name="phasegate",
    help="A Kubernetes ingress controller with phases and cluster-wide limits.",
    no_args_is_help=True,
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
def _respect_no_color(context: typer.Context) -> None:
    if os.environ.get("NO_COLOR"):
        context.color = False
