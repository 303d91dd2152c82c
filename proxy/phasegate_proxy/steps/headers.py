"""Changes the request's headers or, in the response phase, the response's."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache

from phasegate_core.expressions import EvaluationError
from phasegate_core.spec.steps import HeaderChanges
from phasegate_core.templates import Renderer, compile_template
from phasegate_proxy import fields
from phasegate_proxy.fields import identity
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, StepContext
from phasegate_proxy.steps.owned_headers import owned_remover

Block = Callable[[Request], bytes]
Names = frozenset[str | bytes]

_hosts = fields.finder(b"host")
_UNDERSCORED = re.compile(rb"\r\n([^:_]*+_[^:]*):[^\r]*")
_NO_HOST = refusal(500, "a policy sets Host to an expression that has no value")
_NO_NAMES: Names = frozenset()


def compile_headers(*templates: Mapping[str, str], after_response: bool = False) -> Block:
    """A function from a request to a block. A template with no value leaves its header out."""
    varying: list[tuple[bytes, bytes, Renderer]] = []
    fixed = b""  # the lines since the last that varies
    for name, text in (each for group in templates for each in group.items()):
        if "{{" in text:
            value = compile_template(
                text.strip(), sees_response=after_response, escape=fields.escape
            )
            varying.append((fixed, fixed + fields.line(name.encode(), b""), value))
            fixed = b""
        else:
            fixed += fields.line(name.encode(), text.strip().encode())

    def render(request: Request) -> bytes:
        block = b""
        for earlier_lines, opening, value in varying:
            try:
                block += opening + value(request)
            except EvaluationError:
                block += earlier_lines
        return block + fixed

    return render


def build(settings: HeaderChanges, context: StepContext) -> Action:
    if context.phase == "response":
        return _response_changer(settings)

    context.owned_headers.update(name.encode() for name in settings.set if name.lower() != "host")
    names = frozenset(map(identity, (*settings.set, *settings.add, *settings.remove)))
    sets_host, is_platform = b"host" in names, context.platform
    changes_sparing = lru_cache(maxsize=16)(lambda spared: _request_changes(settings, spared))

    def change_request(request: Request) -> Reply | None:
        if is_platform:
            request.platform_names |= names
        kept, new = changes_sparing(_NO_NAMES if is_platform else request.platform_names)
        request.headers = kept(request) + new(request)
        return _NO_HOST if sets_host and not _hosts(request.headers) else None

    return change_request


def _response_changer(settings: HeaderChanges) -> Action:
    remove = fields.remover(name.encode() for name in (*settings.set, *settings.remove))
    new = compile_headers(settings.set, settings.add, after_response=True)

    def change_response(request: Request) -> None:
        block = remove(request.response_headers)
        if settings.remove_underscored:
            block = _without_underscored(block, _NO_NAMES)
        request.response_headers = block + new(request)

    return change_response


def _request_changes(settings: HeaderChanges, spared: Names) -> tuple[Block, Block]:
    """The headers that a request keeps, and those that it gains, with `spared` left alone."""
    replaced, added = (
        {name: text for name, text in group.items() if identity(name) not in spared}
        for group in (settings.set, settings.add)
    )
    unwanted = [name.encode() for name in settings.remove if identity(name) not in spared]
    without_replaced = owned_remover([name.encode() for name in replaced])
    remove = fields.remover(unwanted)

    def kept(request: Request) -> bytes:
        block = remove(without_replaced(request)) if unwanted else without_replaced(request)
        return _without_underscored(block, spared) if settings.remove_underscored else block

    return kept, compile_headers(replaced, added)


def _without_underscored(block: bytes, spared: Names) -> bytes:
    if b"_" not in block:
        return block
    return _UNDERSCORED.sub(
        lambda line: line[0] if identity(line[1].decode()) in spared else b"", block
    )
