"""The options that say which running gateway to ask."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from phasegate_cli.options import fail
from phasegate_cli.render import Format


def _option(*names: str, about: str, metavar: str) -> Any:
    return typer.Option(*names, help=about, metavar=metavar, rich_help_panel="Which gateway")


Output = Annotated[Format, typer.Option("--output", "-o", help="How to print.")]
Admin = Annotated[
    str | None, _option(about="The admin port of a `phasegate run`.", metavar="HOST:PORT")
]
Namespace = Annotated[
    str | None,
    _option("--namespace", "-n", about="Phasegate's own namespace, not the app's.", metavar="NS"),
]
Context = Annotated[str | None, _option(about="The kubeconfig context.", metavar="NAME")]
Release = Annotated[
    str | None, _option("--name", about="The release, if there are several.", metavar="NAME")
]
Pod = Annotated[
    str | None, _option(about="Ask this proxy pod, and not the operator.", metavar="NAME")
]


@contextmanager
def reporting_errors() -> Iterator[None]:
    from phasegate_cli.live import LiveError

    try:
        yield
    except LiveError as error:
        fail(error)
