"""The directives of nginx's rewrite module: `if`, `set`, `return`, `rewrite` and `break`."""

import re
from typing import Any

from msgspec.structs import replace

from phasegate_core.patterns import compile_pattern
from phasegate_operator.render.nginx import variables
from phasegate_operator.render.nginx.paths import URL, rewrite_settings
from phasegate_operator.render.nginx.redirects import REDIRECT_STATUSES
from phasegate_operator.render.nginx.snippets.block import Block, Step, is_acknowledged
from phasegate_operator.render.nginx.snippets.syntax import Directive, UntranslatedError
from phasegate_operator.render.nginx.variables import quoted

_FLAGS = {"": None, "last": None, "break": None, "redirect": 302, "permanent": 301}
_NORMAL_TARGET = "request.originalPath + (request.rawQuery == '' ? '' : '?' + request.rawQuery)"
# Setting one of these steers nginx or the controller's Lua.
_CONTROLS = re.compile(r"(proxy|pass|balancer|auth|limit|upstream)_(upstream|alt|host|rate|path).*")


def stored(name: str) -> str:
    """The expression for a variable that a snippet sets."""
    return variables.lookup("vars", f"nginx_{name.lower()}")


def is_settable(name: str) -> bool:
    try:
        variables.expression_of(name)
    except variables.UnknownVariableError:
        return bool(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)) and not _CONTROLS.match(name)
    return False


def assignment(target: str, expression: str) -> Step:
    name = target.removeprefix("$")
    if name == target or not is_settable(name):
        raise UntranslatedError(f"cannot change {target[:50]}")
    return {"set": {f"nginx_{name.lower()}": expression}}


def set_variable(block: Block, directive: Directive) -> None:
    target, value = directive.expect(2)
    block.run(assignment(target, block.expression(value)))


def answer(block: Block, directive: Directive) -> None:
    code, text, *_ = *directive.expect(1, 2), ""
    if URL.match(code) and not text:
        code, text = "302", code
    if not re.fullmatch("[2-5][0-9][0-9]", code):
        raise UntranslatedError("needs a status from 200 to 599, or a URL")
    status = int(code)
    if status in REDIRECT_STATUSES and text:
        block.run({"redirect": {"to": block.template(text), "status": status}})
        return
    settings: dict[str, Any] = {"status": status}
    if status == 444:
        block.snippet.differs(directive, "answers 444, where nginx would close the connection")
    if re.search(r"\$[\w{]", text):
        if status < 400:
            raise UntranslatedError("cannot put variables in a body")
        block.snippet.differs(directive, "leaves out its body, which holds variables")
    elif text and status not in (204, 304):
        settings |= {"headers": {"Content-Type": block.media_type}, "body": text}
    block.run({"respond": settings})


def rewrite(block: Block, directive: Directive) -> None:
    regex, target, flag, *_ = *directive.expect(2, 3), ""
    if flag not in _FLAGS:
        raise UntranslatedError(f"has the unknown flag {flag[:50]!r}")
    settings = rewrite_settings(
        regex, target, lambda text: block.template(text, own_groups=True), _FLAGS[flag]
    )
    snippet = block.snippet
    if "redirect" in settings:
        block.run({"path": settings})
        return
    if block.kind == "location":
        raise UntranslatedError("in a `location` can only redirect")
    # A later `break`, such as that of rewrite-target, keeps nginx from choosing again.
    stays = flag == "break" or (not flag and "rewrite-target" in snippet.draft.given)
    if snippet.is_server or not stays:
        snippet.differs(directive, "does not choose the location again, so the backend stays")
        if not is_acknowledged(snippet.draft, snippet.annotation, "rewrite"):
            snippet.reroutes = True
    if not flag:
        block.run({"path": settings})
        return
    stopped_here = _stop(block, _matches("request.path", regex))
    snippet.rewrite.append({"when": stopped_here, "path": settings})


def stop(block: Block, directive: Directive) -> None:
    directive.expect(0)
    _stop(block, None)


def _stop(block: Block, test: str | None) -> str:
    """End the rewrite directives if `test` holds. Returns the condition that they ended here."""
    snippet = block.snippet
    name, place = snippet.variable("stopped"), len(snippet.rewrite)
    block.run({"set": {name: str(place)}}, test)
    snippet.not_stopped = f"!has(vars.{name})"
    return f"vars.?{name}.orValue(-1) == {place}"


def condition(block: Block, directive: Directive, *, either_target: str = "") -> tuple[str, Block]:
    """The test of an `if`, and `block` with the groups that its pattern captures.

    `$request_uri` is undecoded, so a client can spell its way round a test of it. With
    `either_target`, that operator joins the test to the same one of the normalised target.
    """
    test, groups = _test(block, _operands(directive))
    if either_target and "request_uri" in directive.args[0] + "".join(directive.args[1:2]):
        other, _ = _test(block, _operands(directive), request_uri=f"({_NORMAL_TARGET})")
        test = f"({test} {either_target} {other})"
    return test, replace(block, groups=groups) if groups else block


def groups_of(subject: str, regex: str) -> dict[str, str]:
    """The expression for each group, by number and by name."""
    pattern = compile_pattern(regex)
    numbers = {str(number): number for number in range(1, 10)} | pattern.names
    return {
        name: f"{subject}.capture({quoted(regex)}, {number})" if number <= pattern.groups else "''"
        for name, number in numbers.items()
    }


def _operands(directive: Directive) -> list[str]:
    words = list(directive.expect(1, 5))
    if not (words[0].startswith("(") and words[-1].endswith(")")):
        raise UntranslatedError("needs a condition in parentheses")
    words[:1] = filter(None, [words[0][1:]])
    words[-1:] = filter(None, [word[:-1] for word in words[-1:]])
    if len(words) not in (1, 3) or not words[0].startswith("$"):
        raise UntranslatedError("can test only a variable, with =, !=, ~, ~*, !~ or !~*")
    return words


def _test(block: Block, words: list[str], **instead: str) -> tuple[str, dict[str, str]]:
    subject = block.expression(words[0], **instead)
    if len(words) == 1:
        return f"!({subject} in ['', '0'])", {}
    _, operator, operand = words
    if operator in ("=", "!="):
        return f"{subject} {'==' if operator == '=' else '!='} {block.expression(operand)}", {}
    if operator not in ("~", "~*", "!~", "!~*"):
        raise UntranslatedError(f"has the unknown operator {operator[:50]!r}")
    regex = "(?i)" * operator.endswith("*") + operand
    groups = groups_of(subject, regex)
    if operator.startswith("!"):
        return f"!{_matches(subject, regex)}", {}
    return _matches(subject, regex), groups


def _matches(subject: str, regex: str) -> str:
    return f"{subject}.matchesPattern({quoted(regex)})"
