"""Single options and arguments that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


Output = Annotated[Format, typer.Option("--output", "-o", help="How to print.")]
Paths = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH...",
        readable=False,
        help="YAML or JSON files, folders of them, or - for standard input.",
    ),
]
IngressClass = Annotated[
    str | None, typer.Option(help="Read only the Ingresses of this class. By default, all.")
]
Namespace = Annotated[
    str, typer.Option(help="The controller's own namespace, where platform policies live.")
]
