"""The directives that change headers."""

import re
from collections.abc import Iterator

from phasegate_core.spec.fields import FRAMING_HEADERS
from phasegate_operator.render.nginx import values, variables
from phasegate_operator.render.nginx.snippets.block import Block, Step, conditional
from phasegate_operator.render.nginx.snippets.rewriting import assignment
from phasegate_operator.render.nginx.snippets.syntax import Directive, UntranslatedError

_SUCCEEDED = "response.status in [200, 201, 204, 206, 301, 302, 303, 304, 307, 308]"
_ONLY_VARIABLES = re.compile(r"(?:\$\w++|\$\{\w+\})+")
_FOLD = re.compile(r"\r?\n\s*")
_NAMED_PERIODS = {"max": "10y", "epoch": "-1"}
# What the proxy sends anyway, and takes from a client only if that is a trusted proxy.
_FORWARDED = {
    "host": ("$http_host", "$best_http_host"),
    "x-forwarded-for": ("$proxy_add_x_forwarded_for", "$remote_addr"),
    "x-forwarded-proto": ("$scheme", "$pass_access_scheme"),
}


def add_header(block: Block, directive: Directive) -> list[Step]:
    name, value, flag, *_ = *directive.expect(2, 3), ""
    if flag not in ("", "always"):
        raise UntranslatedError("has the wrong number of arguments; is a ; missing?")
    if not value or _is_framing(block, directive, name):
        return []
    # nginx would send two of these, and a client would take the last.
    action = "set" if name.lower() == "content-type" else "add"
    present = f"{block.expression(value)} != ''" if _ONLY_VARIABLES.fullmatch(value) else None
    step = {"headers": {action: {name: block.template(_FOLD.sub(" ", value))}}}
    return [conditional(step, None if flag else _SUCCEEDED, present)]


def expires(block: Block, directive: Directive) -> list[Step]:
    (written,) = directive.expect(1)
    if written == "off":
        return []
    period = _NAMED_PERIODS.get(written, written)
    if (seconds := values.seconds(period.lstrip("+-"))) is None:
        raise UntranslatedError("can take only a time such as 30d, or max, epoch or off")
    block.snippet.differs(directive, "sets Cache-Control and removes Expires")
    value = "no-cache" if period.startswith("-") else f"max-age={int(seconds)}"
    changes = {"set": {"Cache-Control": value}, "remove": ["Expires"]}
    return [conditional({"headers": changes}, _SUCCEEDED)]


def hide_header(block: Block, directive: Directive) -> list[Step]:
    (name,) = directive.expect(1)
    return list(_replace(block, directive, name, "", "response"))


def more_headers(block: Block, directive: Directive) -> list[Step]:
    """`more_set_headers`, `more_clear_headers`, and their forms for the request."""
    side = "request" if "input" in directive.name else "response"
    words, conditions, lines = iter(directive.expect(1, 1000)), [], []
    for word in words:
        if word == "-s" and side == "response":
            conditions.append(f"response.status in {values.listed(int)(next(words, ''))}")
        elif word == "-t":
            media_type = variables.lookup(f"{side}.headers", "content-type") + ".split(';')[0]"
            listed = ", ".join(map(variables.quoted, next(words, "").split()))
            conditions.append(f"{media_type} in [{listed}]")
        elif word.startswith("-"):
            raise UntranslatedError(f"has the option {word[:10]}, which is not translated")
        else:
            lines.append(word)
    directive.refuse_swallowed()
    steps = []
    for line in lines:
        name, _, value = line.partition(":")
        value = "" if "clear" in directive.name else _FOLD.sub(" ", value.strip())
        if name.endswith("*") and side == "response":
            block.snippet.warn(directive, f"has no effect on {name[:50]}: name each header")
        else:
            changes = _replace(block, directive, name.strip(), value, side)
            steps += [conditional(step, *conditions, step.pop("when", None)) for step in changes]
    return steps


def proxy_header(block: Block, directive: Directive) -> list[Step]:
    name, value = directive.expect(2)
    if block.snippet.is_server:
        return []  # each location has its own, so nginx passes over those of the server
    return list(_replace(block, directive, name, value, "request"))


def auth_request_set(block: Block, directive: Directive) -> list[Step]:
    target, source = directive.expect(2)
    snippet = block.snippet
    if not (found := re.fullmatch(r"\$upstream_http_(\w+)", source)):
        raise UntranslatedError("can take only a header, as $upstream_http_NAME")
    name = found[1].lower().replace("_", "-")
    step = assignment(target, variables.lookup("request.headers", name))
    if not snippet.draft["auth-url"]:  # the header would be the client's own
        return []
    snippet.borrowed_headers.append(name)
    return [step]


def merged(steps: list[Step]) -> list[Step]:
    """The same changes in fewer steps."""
    result: list[Step] = []
    for step in steps:
        if result and _can_join(result[-1], step):
            joined = dict(result[-1]["headers"])
            for action, more in step["headers"].items():
                before = joined.get(action, type(more)())
                joined[action] = before + more if action == "remove" else before | more
            result[-1] = {**step, "headers": joined}
        else:
            result.append(step)
    return result


def _can_join(first: Step, second: Step) -> bool:
    def names(step: Step) -> set[str]:
        return {name.lower() for each in step["headers"].values() for name in each}

    return (
        "headers" in first
        and "headers" in second
        and first.get("when") == second.get("when")
        and names(first).isdisjoint(names(second))
    )


def _replace(
    block: Block, directive: Directive, name: str, value: str, side: str
) -> Iterator[Step]:
    """Steps that set a header or, as in nginx, remove it if the value comes out empty."""
    key = values.token(name).lower()
    if _is_framing(block, directive, name):
        return
    removal = {"headers": {"remove": [name]}}
    if not value:
        yield removal
        return
    if side == "request":
        if value.lower() == f"$http_{key.replace('-', '_')}" or value in _FORWARDED.get(key, ()):
            if key.startswith("x-forwarded-") and value.startswith("$http_"):
                block.snippet.differs(directive, f"passes {name} only from a trusted proxy")
            return
        if key != "host":
            block.snippet.headers_set[key] = directive
    yield {"headers": {"set": {name: block.template(value)}}}
    if _ONLY_VARIABLES.fullmatch(value) and key != "host":
        yield conditional(removal, f"{variables.lookup(f'{side}.headers', key)} == ''")


def _is_framing(block: Block, directive: Directive, name: str) -> bool:
    if name.lower() not in FRAMING_HEADERS:
        return False
    if name.lower() not in ("connection", "upgrade", "content-length"):
        block.snippet.differs(directive, f"leaves {name} to the proxy")
    return True
