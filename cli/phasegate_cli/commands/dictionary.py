"""`phasegate dict`: switches for the whole fleet, which scripts and expressions read locally."""

import json
import time
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from phasegate_cli.options.values import fail, option, parsed
from phasegate_cli.views.terminal import print_lines, table

if TYPE_CHECKING:
    from phasegate_core.snapshot import Switch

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
    switches = _use(dictionary, folder, namespace, {})
    if key is None:
        rows = [(name, json.dumps(s.value), _life(s)) for name, s in sorted(switches.items())]
        print_lines(table(rows) if rows else [[f"No switch of {dictionary} is set."]])
    elif key in switches:
        value = switches[key].value
        print_lines([[value if isinstance(value, str) else json.dumps(value)]])
    else:
        fail(f"{key} is not set in {dictionary}")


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
    from phasegate_core import switches
    from phasegate_core.snapshot import Switch
    from phasegate_core.spec.fields import seconds

    if not switches.KEY.fullmatch(key):
        raise typer.BadParameter("may hold only letters, digits, - _ and .", param_hint="KEY")
    life = None if ttl is None else parsed("ttl", seconds, ttl)
    if life and life > switches.LONGEST_LIFE:
        raise typer.BadParameter("may be at most 3650d; leave it out for ever", param_hint="--ttl")
    switch = Switch(value=switches.read_value(value), expires=life and time.time() + life)
    _use(dictionary, folder, namespace, {key: switch})
    print_lines([[f"{key} is {json.dumps(switch.value)} {_life(switch)}"]])


@app.command("delete")
def delete_switch(
    dictionary: Dictionary, key: Key, folder: Folder = None, namespace: Namespace = "phasegate"
) -> None:
    """Unset a switch."""
    before = _use(dictionary, folder, namespace, {key: None})
    print_lines([[f"{key} is unset" if key in before else f"{key} was not set"]])


def _use(
    dictionary: str, folder: Path | None, namespace: str, changes: "dict[str, Switch | None]"
) -> "dict[str, Switch]":
    """The switches that were set before `changes`."""
    import asyncio

    from phasegate_core.switches import DICTIONARY_NAME
    from phasegate_operator.files import ManifestError
    from phasegate_operator.kube.api import ApiError
    from phasegate_operator.options import StartupError
    from phasegate_operator.switches import Edit

    if not DICTIONARY_NAME.fullmatch(dictionary):
        rule = "may hold up to 48 lower-case letters, digits and -"
        raise typer.BadParameter(rule, param_hint="DICTIONARY")
    edit = Edit(namespace, dictionary, changes)
    try:
        return edit.in_folder(folder) if folder else asyncio.run(edit.in_cluster())
    except StartupError as error:
        fail(f"{error}; for `phasegate run`, give -f FOLDER")
    except (ApiError, ManifestError, OSError) as error:
        fail(error)


def _life(switch: "Switch") -> str:
    if switch.expires is None:
        return "until it is deleted"
    return f"for {timedelta(seconds=round(switch.expires - time.time()))}"
