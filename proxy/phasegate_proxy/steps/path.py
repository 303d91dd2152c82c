"""Rewrites the path. It matches the decoded path, but keeps the client's own escapes."""

import re
from collections.abc import Callable
from urllib.parse import quote, unquote_to_bytes

from phasegate_core.paths import BadPathError, decode_with_offsets, read_path
from phasegate_core.patterns import compile_pattern
from phasegate_core.spec.steps import GROUP_REFERENCE, PathRewrite
from phasegate_proxy.conditions import AMBIGUOUS_PATH
from phasegate_proxy.request import Reply, Request
from phasegate_proxy.steps.context import Action, StepContext

Rewriter = Callable[[bytes], bytes | None]


def build(settings: PathRewrite, context: StepContext) -> Action:
    if settings.regex is not None:
        rewritten = _regex_rewriter(settings.regex, settings.to)
    else:
        rewritten = _prefix_rewriter(settings.prefix or "", settings.to)

    def rewrite(request: Request) -> Reply | None:
        raw = rewritten(request.path.raw)
        return None if raw is None else move(request, raw)

    return rewrite


def move(request: Request, raw: bytes) -> Reply | None:
    """Give the request a new path, unless that could climb out of where it is being sent."""
    try:
        path = read_path(raw)
    except BadPathError:
        return AMBIGUOUS_PATH
    if path.hides_dots or path.raw != raw:
        return AMBIGUOUS_PATH
    request.path = path
    return None


def _escaped(text: str) -> bytes:
    return quote(text, safe="/%!$&'()*+,;=:@~").encode()


def _prefix_rewriter(prefix: str, to: str) -> Rewriter:
    stem = unquote_to_bytes(prefix.rstrip("/"))
    starts = re.compile(re.escape(stem) + rb"(?![^/])").match
    new_stem = _escaped(to.rstrip("/"))
    whole = _escaped(to) if not prefix.endswith("/") else new_stem or b"/"

    def rewritten(raw: bytes) -> bytes | None:
        decoded, offsets = decode_with_offsets(raw)
        if not starts(decoded):
            return None
        rest = raw[offsets[len(stem)] :]
        return new_stem + rest if rest else whole

    return rewritten


def _regex_rewriter(regex: str, to: str) -> Rewriter:
    search = compile_pattern(regex).search
    pieces = GROUP_REFERENCE.split(to)
    opening, *literals = map(_escaped, pieces[::2])
    groups = list(zip(map(int, pieces[1::2]), literals, strict=True))

    def rewritten(raw: bytes) -> bytes | None:
        decoded, offsets = decode_with_offsets(raw)
        if not (found := search(decoded)):
            return None
        result = opening
        for group, literal in groups:
            start, end = found.span(group)
            result += (raw[offsets[start] : offsets[end]] if start >= 0 else b"") + literal
        return result if result.startswith(b"/") else b"/" + result

    return rewritten
