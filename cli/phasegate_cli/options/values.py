"""Reading the values of options. A bad one is a usage error that names its option."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import typer

T = TypeVar("T")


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


def fail(cause: object) -> NoReturn:
    typer.echo(f"error: {cause}", err=True)
    raise typer.Exit(1)
