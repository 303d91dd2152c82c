"""Templates that make URLs. A request's text never changes the part of the URL that it is in."""

import re
from collections.abc import Callable
from urllib.parse import quote

from phasegate_core.templates import compile_template
from phasegate_proxy.request import Request

IN_PATH = "/!$&'()*+,;=:@~"
"""The punctuation that a path may hold unescaped."""

_HOLE = r"\{\{(?:(?!\}\}).)*\}\}"
_BEFORE_QUERY = re.compile(rf"(?:{_HOLE}|[^?#])*", re.DOTALL)
_TARGET = re.compile(r"\{\{\s*request\.target\s*\}\}")
_PATH_HOLE = r"\{\{\s*request\.(?:path|originalPath|target)\b"
# Holes after a whole host begin the path, or `.evil.example` would make it another host.
_ORIGIN = re.compile(
    rf"(?:(?:\w+|{_HOLE}):)?//(?:"
    rf"(?:\{{\{{\s*request\.host\s*\}}\}}|[^/?#{{]*[\w\]])(?=(?:{_HOLE})+(?:[/?#]|$))"
    rf"|(?:(?!{_PATH_HOLE}){_HOLE}|[^/?#{{])*)",
    re.DOTALL,
)
_ANY_URL = "/:@,~!$&'()*+;=%?#[]"


def compile_url(source: str) -> Callable[[Request], bytes]:
    """Before the `?`, a value is escaped as a path, except `request.target`. After it, in full."""
    source = source.strip()
    if "{{" not in source:
        fixed = quote(source, _ANY_URL).encode()
        return lambda _: fixed
    host_end = found.end() if (found := _ORIGIN.match(source)) else 0
    path_end = found.end() if (found := _BEFORE_QUERY.match(source)) else 0
    origin = compile_template(source[:host_end], escape=lambda value: quote(value, ":[]").encode())
    around_target = [
        compile_template(piece, escape=lambda value: quote(value, "/:@,~").encode())
        for piece in _TARGET.split(source[host_end:path_end])
    ]
    query = compile_template(source[path_end:], escape=lambda value: quote(value, "").encode())

    def render(request: Request) -> bytes:
        url = request.target.join([piece(request) for piece in around_target])
        if host_end:
            url = origin(request) + (url if url[:1] in b"/?" else b"/" + url)
        elif url.startswith(b"//"):  # a browser would leave the site
            url = b"/" + url.lstrip(b"/")
        rest = query(request)
        if b"?" in url and rest.startswith(b"?"):
            rest = b"&" + rest[1:]
        return quote(url + rest, _ANY_URL).encode()

    return render


def with_query(url: bytes, arguments: bytes) -> bytes:
    if not arguments:
        return url
    url, mark, fragment = url.partition(b"#")
    return url + (b"&" if b"?" in url else b"?") + arguments + mark + fragment
