"""`phasegate dict`."""

from pathlib import Path
from typing import Annotated

import typer

from phasegate_cli.options.values import option

app = typer.Typer(help="Set switches for the whole fleet.", no_args_is_help=True)

Dictionary = Annotated[str, typer.Argument(metavar="DICTIONARY", help="As scripts name it.")]
Key = Annotated[str, typer.Argument(metavar="KEY", help="Letters, digits, - _ and .")]
Folder = Annotated[
    Path | None,
    typer.Option(
        "-f",
        "--folder",
        help="Use a folder that `phasegate run` serves, not the cluster.",
        exists=True,
        file_okay=False,
    ),
]
Namespace = Annotated[str, option("namespace", "The controller's own namespace.", "NS")]


@app.command("get")
def get_switch(
    dictionary: Dictionary,
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help="By default, all.")] = None,
    folder: Folder = None,
    namespace: Namespace = "phasegate",
) -> None:
    """Print a switch's value, or exit 1 if it is not set. What scripts store is not shown."""
    from phasegate_cli.actions.dictionary import get_switch

    get_switch(dictionary, key, folder, namespace)


@app.command("set")
def set_switch(
    dictionary: Dictionary,
    key: Key,
    value: Annotated[
        str, typer.Argument(metavar="VALUE", help="true, false, a number, or else text.")
    ],
    ttl: Annotated[
        str | None, typer.Option(help="Unset it after this long, as in 1h.", metavar="DURATION")
    ] = None,
    folder: Folder = None,
    namespace: Namespace = "phasegate",
) -> None:
    """Set a switch in every proxy, and in those that start later."""
    from phasegate_cli.actions.dictionary import set_switch

    set_switch(dictionary, key, value, ttl, folder, namespace)


@app.command("delete")
def delete_switch(
    dictionary: Dictionary, key: Key, folder: Folder = None, namespace: Namespace = "phasegate"
) -> None:
    """Unset a switch."""
    from phasegate_cli.actions.dictionary import delete_switch

    delete_switch(dictionary, key, folder, namespace)
