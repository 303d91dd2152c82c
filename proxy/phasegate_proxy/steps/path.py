"""Rewrites the path. It matches the decoded path, but keeps the client's own escapes."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from urllib.parse import quote, unquote_to_bytes

from phasegate_core.expressions import EvaluationError
from phasegate_core.paths import BadPathError, Path, decode_with_offsets, read_path
from phasegate_core.patterns import compile_pattern
from phasegate_core.spec.rewrite import PathRewrite, split_replacement
from phasegate_core.templates import compile_template
from phasegate_proxy import fields
from phasegate_proxy.conditions import AMBIGUOUS_PATH
from phasegate_proxy.request import Reply, Request, refusal
from phasegate_proxy.steps.context import Action, StepContext
from phasegate_proxy.urls import IN_PATH

Groups = Callable[[int], bytes]
"""The text of each group of a match, as the client sent it."""
Replacement = Callable[[Request, Groups], bytes]

_NO_VALUE = refusal(400, "the request lacks a value that its new path needs")
_MAX_REMEMBERED_BYTES = 256
_IN_ARGUMENT = "/!$'()*,=:@~"
_IN_URL = IN_PATH + "%?#[]"


def build(settings: PathRewrite, context: StepContext) -> Action:
    if settings.regex is None:
        return _prefix_rewrite(settings.prefix or "", settings.to)
    return _regex_rewrite(settings.regex, settings)


def move(request: Request, raw: bytes) -> Reply | None:
    """Give the request a new path, unless that could climb out of where it is being sent."""
    if (path := _destination(raw)) is None:
        return AMBIGUOUS_PATH
    request.path = path
    return None


def _destination(raw: bytes) -> Path | None:
    try:
        path = read_path(raw)
    except BadPathError:
        return None
    return None if path.hides_dots or path.raw != raw else path


def _hides_match(path: Path, matches: Callable[[bytes], object]) -> bool:
    """`%2F` is a slash to the router, so it must not let a request skip its location's rewrite."""
    return bool(path.other_readings and matches(path.text.encode()))


@lru_cache(maxsize=1024)
def _remembered(rewritten: Callable[[Path], Path | None], path: Path) -> Path | None:
    return rewritten(path)


def _prefix_rewrite(prefix: str, to: str) -> Action:
    stem = unquote_to_bytes(prefix.rstrip("/"))
    starts = re.compile(re.escape(stem) + rb"(?![^/])").match
    whole = quote(to, IN_PATH + "%").encode()
    new_stem = whole.rstrip(b"/")
    if prefix.endswith("/"):
        whole = new_stem or b"/"

    def rewritten(path: Path) -> Path | None:
        """None if it is ambiguous."""
        decoded, offsets = decode_with_offsets(path.raw)
        if not starts(decoded):
            return None if _hides_match(path, starts) else path
        rest = path.raw[offsets[len(stem)] :]
        return _destination(new_stem + rest if rest else whole)

    def rewrite(request: Request) -> Reply | None:
        old = request.path
        is_short = len(old.raw) <= _MAX_REMEMBERED_BYTES
        if (new := _remembered(rewritten, old) if is_short else rewritten(old)) is None:
            return AMBIGUOUS_PATH
        request.path = new
        return None

    return rewrite


def _regex_rewrite(regex: str, settings: PathRewrite) -> Action:
    search = compile_pattern(regex).search
    new_path = _replacement(settings.to, IN_PATH)
    new_query = _replacement(settings.query, _IN_ARGUMENT) if settings.query else None
    status, keep_query = settings.redirect, settings.keep_query
    names_host = bool(status and re.match(r"//|https?://|\{\{", settings.to))

    def rewrite(request: Request) -> Reply | None:
        raw = request.path.raw
        decoded, offsets = decode_with_offsets(raw)
        if not (span := search(decoded, request)):
            return (
                AMBIGUOUS_PATH
                if _hides_match(request.path, lambda text: search(text, request))
                else None
            )

        def groups(number: int) -> bytes:
            start, end = span(number)
            return raw[offsets[start] : offsets[end]] if start >= 0 else b""

        query = request.query if keep_query else b""
        try:
            target = new_path(request, groups)
            if new_query:
                query = b"?" + new_query(request, groups) + (query[1:] and b"&" + query[1:])
        except EvaluationError:
            return _NO_VALUE
        if status:
            if not names_host:  # a browser would leave the site for `//x` or `/\x`
                target = b"/" + target.lstrip(b"/\\")
            return Reply(status, fields.line(b"Location", target + query))
        request.query = query
        return move(request, target if target.startswith(b"/") else b"/" + target)

    return rewrite


def _replacement(source: str, safe: str) -> Replacement:
    """`safe` is the punctuation that a value may bring in unescaped."""

    def filler(mark: str) -> Replacement:
        if mark.startswith("$"):
            number = int(mark[1])
            if safe is IN_PATH:
                return lambda _, groups: groups(number)
            return lambda _, groups: _escape(safe + "%", groups(number))
        render = compile_template(mark, escape=partial(_escape, safe))
        return lambda request, _: render(request)

    pieces = split_replacement(source)
    opening, *literals = (_escape(_IN_URL, piece.encode()) for piece in pieces[::2])
    parts = list(zip(map(filler, pieces[1::2]), literals, strict=True))

    def replacement(request: Request, groups: Groups) -> bytes:
        text = opening
        for fill, literal in parts:
            text += fill(request, groups) + literal
        return text

    return replacement


def _escape(safe: str, text: bytes) -> bytes:
    return quote(text, safe).encode()
