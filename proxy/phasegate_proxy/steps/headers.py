"""Changes the request's headers or, in the response phase, the response's."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

from phasegate_core.expressions import EvaluationError
from phasegate_core.spec.fields import sees_response
from phasegate_core.spec.steps import HeaderChanges
from phasegate_core.templates import compile_template
from phasegate_proxy import fields
from phasegate_proxy.fields import identity
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, StepContext

_hosts = fields.finder(b"host")
_UNDERSCORED = re.compile(rb"\r\n([^:_]*+_[^:]*):[^\r]*")
_NO_HOST = refusal(500, "a policy sets Host to an expression that has no value")


def compile_headers(
    templates: Mapping[str, str], *, after_response: bool = False
) -> Callable[[Request], bytes]:
    """A function from a request to a block. A template with no value leaves its header out."""
    lines = [
        (
            fields.line(name.encode(), b""),
            compile_template(value.strip(), sees_response=after_response, escape=fields.escape),
        )
        for name, value in templates.items()
    ]

    def render(request: Request) -> bytes:
        block = b""
        for opening, value in lines:
            try:
                block += opening + value(request)
            except EvaluationError:
                continue
        return block

    return render


def build(settings: HeaderChanges, context: StepContext) -> Action:
    if context.phase == "response":
        changed = _changer(settings, context)

        def change_response(request: Request) -> None:
            request.response_headers = changed(request, request.response_headers)

        return change_response

    context.owned_headers.update(name.encode() for name in settings.set if name.lower() != "host")
    names = frozenset(map(identity, (*settings.set, *settings.add, *settings.remove)))
    sets_host = b"host" in names

    @lru_cache(maxsize=16)
    def changer_sparing(spared: frozenset[str | bytes]) -> Callable[[Request, bytes], bytes]:
        allowed = HeaderChanges(
            set={n: value for n, value in settings.set.items() if identity(n) not in spared},
            add={n: value for n, value in settings.add.items() if identity(n) not in spared},
            remove=[name for name in settings.remove if identity(name) not in spared],
            remove_underscored=settings.remove_underscored,
        )
        return _changer(allowed, context, spared)

    def change_request(request: Request) -> Reply | None:
        if context.platform:
            request.platform_names |= names
        spared = frozenset() if context.platform else request.platform_names
        request.headers = changer_sparing(spared)(request, request.headers)
        return _NO_HOST if sets_host and not _hosts(request.headers) else None

    return change_request


def _changer(
    settings: HeaderChanges, context: StepContext, spared: frozenset[str | bytes] = frozenset()
) -> Callable[[Request, bytes], bytes]:
    after_response = sees_response(context.phase)
    remove = fields.remover(name.encode() for name in (*settings.set, *settings.remove))
    if settings.remove_underscored:
        remove = partial(_without_underscored, remove, spared)
    replacements = compile_headers(settings.set, after_response=after_response)
    additions = compile_headers(settings.add, after_response=after_response)
    return lambda request, block: remove(block) + replacements(request) + additions(request)


def _without_underscored(
    remove: Callable[[bytes], bytes], spared: frozenset[str | bytes], block: bytes
) -> bytes:
    if b"_" not in block:
        return remove(block)
    return _UNDERSCORED.sub(
        lambda line: line[0] if identity(line[1].decode()) in spared else b"", remove(block)
    )
