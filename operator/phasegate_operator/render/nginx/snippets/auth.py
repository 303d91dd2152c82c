"""`auth-snippet`: headers for the call to `auth-url`, and requests that need no call."""

from phasegate_operator.render.nginx.snippets import rewriting
from phasegate_operator.render.nginx.snippets.block import Block, Step, all_of
from phasegate_operator.render.nginx.snippets.syntax import Directive, UntranslatedError

_SET_BY_THE_CLIENT_LIBRARY = ("content-length", "connection")


def amend(block: Block, directives: list[Directive], step: Step, *, is_alternative: bool) -> None:
    """Change `step`, which is the Ingress's `externalAuth`."""
    for directive in directives:
        with block.snippet.attempt(directive):
            if directive.name == "proxy_set_header":
                name, value = directive.expect(2)
                if name.lower() not in _SET_BY_THE_CLIENT_LIBRARY:
                    settings = step["externalAuth"]
                    others = settings.get("headers", {}).items()
                    kept = {key: old for key, old in others if key.lower() != name.lower()}
                    settings["headers"] = kept | {name: block.template(value)}
            elif directive.name == "if" and _only_admits(directive) and not is_alternative:
                test, _ = rewriting.condition(block, directive, either_target="&&")
                step["when"] = all_of(step.get("when"), f"!({test})")
            else:
                raise UntranslatedError("is not translated")


def _only_admits(directive: Directive) -> bool:
    body = [(each.name, *each.args[:1]) for each in directive.block or ()]
    # In the call, `$uri` and `$args` are the call's own.
    is_of_call = any(word.lstrip("(").startswith(("$uri", "$arg")) for word in directive.args)
    return (
        body in ([("return", "200")], [("return", "202")], [("return", "204")]) and not is_of_call
    )
