"""Reading the values of options. A bad one is a usage error that names its option."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import typer

T = TypeVar("T")

_BACKEND = re.compile(r"((?:[^/=\s]+/)?[^/=:\s]+)=(?:\[([^]\s]+)\]|([^:/\s]+)):([0-9]{1,5})")


def option(name: str, description: str, metavar: str | None = None) -> Any:
    """An option that can also be given as the variable PHASEGATE_<NAME>."""
    envvar = f"PHASEGATE_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", help=description, metavar=metavar, envvar=envvar)


def parsed(name: str, parse: Callable[[Any], T], value: object) -> T:
    try:
        return parse(value)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=f"--{name}") from None


def address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{text!r} is not HOST:PORT")
    return host.strip("[]"), int(port)


def listener(name: str, text: str) -> tuple[str, int] | None:
    return None if text == "off" else parsed(name, address, text)


def service_addresses(options: Iterable[str]) -> dict[str, tuple[tuple[str, int], ...]]:
    """`Settings.backends` from options of the form `[NAMESPACE/]SERVICE=HOST:PORT`."""
    backends: dict[str, tuple[tuple[str, int], ...]] = {}
    for option in options:
        found = _BACKEND.fullmatch(option)
        if not found or not 0 < int(found[4]) < 65536:
            raise ValueError(
                f"{option!r} is not [NAMESPACE/]SERVICE=HOST:PORT, as in shop=127.0.0.1:3000"
            )
        endpoint = found[2] or found[3], int(found[4])
        backends[found[1]] = tuple(dict.fromkeys((*backends.get(found[1], ()), endpoint)))
    return backends
