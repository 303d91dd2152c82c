"""Options that travel together. Typer reads them from a command's signature, so it is rewritten."""

import inspect
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def with_options(
    name: str, group: Callable[..., object], **defaults: object
) -> Callable[[Command], Command]:
    """Offer `group`'s parameters in place of the command's `name`, which gets what `group` makes.

    `defaults` replace those of the group, for this command.
    """
    members = inspect.signature(group).parameters
    offered = [p.replace(default=defaults.get(p.name, p.default)) for p in members.values()]

    def decorate(command: Command) -> Command:
        def run(**values: Any) -> None:
            made = group(**{member: values.pop(member) for member in members})
            command(**values, **{name: made})

        parameters = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for own in inspect.signature(command).parameters.values()
            for parameter in (offered if own.name == name else [own])
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        return run

    return decorate
