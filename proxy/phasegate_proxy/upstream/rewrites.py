"""Puts the names that clients use in place of the backend's own, in redirects and cookies."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from phasegate_core.expressions import EvaluationError
from phasegate_core.spec.upstream import Replacement
from phasegate_core.templates import compile_template
from phasegate_proxy import fields
from phasegate_proxy.request import Request

Rewrite = Callable[[bytes, Request], bytes]
"""From a response's block to the changed one."""

_COOKIE = rb"\n(?i:set-cookie):[^\r]*?;[ \t]*"


def of_locations(replacements: Sequence[Replacement]) -> Rewrite:
    opening = rb"\n(?i:location:[ \t]*|refresh:[^\r]*?url=)"
    return _rewrite(opening, b"%b", replacements, fields.escape)


def of_cookie_domains(replacements: Sequence[Replacement]) -> Rewrite:
    bare = [Replacement(old=each.old.lstrip("."), to=each.to) for each in replacements]
    return _rewrite(_COOKIE + rb"(?i:domain)=", rb"\.?(?i:%b)(?![^\r; \t])", bare, _in_cookie)


def of_cookie_paths(replacements: Sequence[Replacement]) -> Rewrite:
    return _rewrite(_COOKIE + rb"(?i:path)=", b"%b", replacements, _in_cookie)


def _in_cookie(value: bytes) -> bytes:
    return fields.escape(value).replace(b";", b"%3B")


def _rewrite(
    opening: bytes,
    form: bytes,
    replacements: Sequence[Replacement],
    escape: Callable[[bytes], bytes],
) -> Rewrite:
    """Group 1 is what leads up to a value, and each further group one replacement's old text."""
    olds = b"|".join(b"(%b)" % (form % re.escape(each.old.encode())) for each in replacements)
    substitute = re.compile(b"(%b)(?:%b)" % (opening, olds or b"(?!)")).sub
    news = [compile_template(each.to.strip(), escape=escape) for each in replacements]

    def rewrite(block: bytes, request: Request) -> bytes:
        def replace(found: re.Match[bytes]) -> bytes:
            with suppress(EvaluationError):
                return found[1] + news[(found.lastindex or 0) - 2](request)
            return found[0]

        return substitute(replace, block)

    return rewrite
