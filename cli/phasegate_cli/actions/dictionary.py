"""`phasegate dict`: switches for the whole fleet, which scripts and expressions read locally."""

import asyncio
import json
import time
from datetime import timedelta
from pathlib import Path

import typer

from phasegate_cli.options.values import parsed
from phasegate_cli.views.terminal import fail, print_lines, table
from phasegate_core.snapshot import Switch
from phasegate_core.spec.fields import seconds
from phasegate_core.switches import DICTIONARY_NAME, KEY, LONGEST_LIFE, read_value
from phasegate_operator.files import ManifestError
from phasegate_operator.kube.api import ApiError
from phasegate_operator.options import StartupError
from phasegate_operator.switches import Edit


def get_switch(dictionary: str, key: str | None, folder: Path | None, namespace: str) -> None:
    switches = _use(dictionary, folder, namespace, {})
    if key is None:
        rows = [(name, json.dumps(s.value), _life(s)) for name, s in sorted(switches.items())]
        print_lines(table(rows) if rows else [[f"No switch of {dictionary} is set."]])
    elif key in switches:
        value = switches[key].value
        print_lines([[value if isinstance(value, str) else json.dumps(value)]])
    else:
        fail(f"{key} is not set in {dictionary}")


def set_switch(
    dictionary: str, key: str, value: str, ttl: str | None, folder: Path | None, namespace: str
) -> None:
    if not KEY.fullmatch(key):
        raise typer.BadParameter("may hold only letters, digits, - _ and .", param_hint="KEY")
    life = None if ttl is None else parsed("ttl", seconds, ttl)
    if life and life > LONGEST_LIFE:
        raise typer.BadParameter("may be at most 3650d; leave it out for ever", param_hint="--ttl")
    switch = Switch(value=read_value(value), expires=life and time.time() + life)
    _use(dictionary, folder, namespace, {key: switch})
    print_lines([[f"{key} is {json.dumps(switch.value)} {_life(switch)}"]])


def delete_switch(dictionary: str, key: str, folder: Path | None, namespace: str) -> None:
    before = _use(dictionary, folder, namespace, {key: None})
    print_lines([[f"{key} is unset" if key in before else f"{key} was not set"]])


def _use(
    dictionary: str, folder: Path | None, namespace: str, changes: dict[str, Switch | None]
) -> dict[str, Switch]:
    """The switches that were set before `changes`."""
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


def _life(switch: Switch) -> str:
    if switch.expires is None:
        return "until it is deleted"
    return f"for {timedelta(seconds=round(switch.expires - time.time()))}"
