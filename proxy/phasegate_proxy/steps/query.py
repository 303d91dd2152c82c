"""Changes query arguments. Those that it does not name pass byte for byte."""

from contextlib import suppress

from phasegate_core.expressions import EvaluationError
from phasegate_core.spec.steps import QueryRewrite
from phasegate_core.templates import compile_template
from phasegate_proxy.arguments import escaped, join_arguments, split_arguments
from phasegate_proxy.request import Request
from phasegate_proxy.steps.context import Action, StepContext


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
