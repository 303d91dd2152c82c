"""Changes query arguments. Those that it does not name pass byte for byte."""

from contextlib import suppress
from urllib.parse import quote, unquote_to_bytes

from phasegate_core.expressions import EvaluationError
from phasegate_core.spec.steps import QueryRewrite
from phasegate_core.templates import compile_template
from phasegate_proxy.request import Request
from phasegate_proxy.steps.context import Action, StepContext

Argument = tuple[bytes, bytes]
"""The decoded name, and the whole `name=value` as sent."""


def build(settings: QueryRewrite, context: StepContext) -> Action:
    aliases = [(old.encode(), new.encode(), escaped(new)) for old, new in settings.alias.items()]
    values = [
        (name.encode(), escaped(name) + b"=", compile_template(value))
        for name, value in settings.set.items()
    ]
    unwanted = {name.encode() for name in settings.remove}

    def rewrite(request: Request) -> None:
        received = split_arguments(request.query)
        arguments = received.copy()
        for old, new, new_escaped in aliases:
            if all(name != new for name, _ in arguments):
                arguments += [
                    (new, new_escaped + b"".join(sent.partition(b"=")[1:]))
                    for name, sent in arguments
                    if name == old
                ]
        for wanted, opening, render in values:
            arguments = [argument for argument in arguments if argument[0] != wanted]
            with suppress(EvaluationError):
                arguments.append((wanted, opening + escaped(render(request))))
        arguments = [argument for argument in arguments if argument[0] not in unwanted]
        if arguments != received:
            request.query = join_arguments(arguments)

    return rewrite


def join_arguments(arguments: list[Argument]) -> bytes:
    return b"?" + b"&".join(sent for _, sent in arguments) if arguments else b""


def split_arguments(query: bytes) -> list[Argument]:
    return [
        (unquote_to_bytes(sent.partition(b"=")[0].replace(b"+", b" ")), sent)
        for sent in (query[1:].split(b"&") if len(query) > 1 else ())
    ]


def escaped(text: str | bytes) -> bytes:
    return quote(text, safe="").encode()
