"""Finds a token or key in a header, a cookie or the query."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from urllib.parse import unquote_to_bytes

from phasegate_core.spec.access import CredentialSource
from phasegate_proxy import fields
from phasegate_proxy.arguments import join_arguments, split_arguments
from phasegate_proxy.memo import Memo
from phasegate_proxy.request import Request

Finder = Callable[[bytes, bytes], bytes]
"""From a header block and a query to the credential: empty if there is none, or `SEVERAL`."""

SEVERAL = b"\r"
"""No credential can equal this. A backend might believe a copy other than the one checked."""

_cookie_headers = fields.finder(b"cookie")
_without_cookies = fields.remover([b"cookie"])


def sent_query(request: Request) -> bytes:
    return b"".join(request.target.partition(b"?")[1:])


def compile_finder(sources: Sequence[CredentialSource]) -> Finder:
    """The first source that has a credential decides."""
    finders = [_finder(source) for source in sources]
    if len(finders) == 1:
        return finders[0]
    return lambda block, query: next(filter(None, (find(block, query) for find in finders)), b"")


def compile_sent_finder(sources: Sequence[CredentialSource]) -> Callable[[Request], bytes]:
    """Looks in the request as the client sent it, whatever steps have made of it since."""
    if any(source.query for source in sources):
        find = compile_finder(sources)
        return lambda request: find(request.received_headers, sent_query(request))
    found_in = _memo(tuple(sources))
    return lambda request: found_in[request.received_headers]


@lru_cache(maxsize=256)
def _memo(sources: tuple[CredentialSource, ...]) -> Memo[bytes]:
    find = compile_finder(sources)
    return Memo(lambda block: find(block, b""))


def compile_remover(sources: Sequence[CredentialSource]) -> Callable[[Request, bytes], None]:
    """A function that takes a credential out of a request. What a policy put there stays."""
    parts = [(_finder(source), _remover(source)) for source in sources]
    is_one_header = len(sources) == 1 and sources[0].header

    def remove(request: Request, credential: bytes) -> None:
        is_where_it_was_found = is_one_header and request.headers is request.first_headers
        for find, remove_from in parts:
            if is_where_it_was_found or find(request.headers, request.query) == credential:
                remove_from(request)

    return remove


def _header_finder(name: str, scheme: str | None) -> Finder:
    # A pattern costs for each byte that it passes, so `partition` steps over a long token.
    spellings = fields.spellings(name.encode())
    word = rb"((?i:%b) +)?" % re.escape(scheme.encode()) if scheme else b"()"
    search = re.compile(rb"\n(?i:%b):[ \t]*%b" % (spellings, word)).search

    def find(block: bytes, _: bytes) -> bytes:
        if not (found := search(block)):
            return b""
        value, _, rest = block[found.end() :].partition(b"\r")
        if search(rest):
            return SEVERAL
        return value.rstrip() if found.lastindex else b""

    return find


def _finder(source: CredentialSource) -> Finder:
    if source.header:
        is_bearer = source.header.lower() == "authorization"
        return _header_finder(source.header, source.scheme or ("Bearer" if is_bearer else None))
    name = (source.cookie or source.query or "").encode()
    if source.cookie:
        return lambda block, _: _only(
            {_value(cookie).strip(b'" ') for found, cookie in _cookies(block) if found == name}
        )
    return lambda _, query: _only(
        {unquote_to_bytes(_value(sent)) for found, sent in split_arguments(query) if found == name}
    )


def _remover(source: CredentialSource) -> Callable[[Request], None]:
    name = (source.header or source.cookie or source.query or "").encode()
    without_header = fields.remover([name])

    def remove_header(request: Request) -> None:
        request.headers = without_header(request.headers)

    def remove_cookie(request: Request) -> None:
        others = b"; ".join(cookie for found, cookie in _cookies(request.headers) if found != name)
        rest = fields.line(b"Cookie", others) if others else b""
        request.headers = _without_cookies(request.headers) + rest

    def remove_argument(request: Request) -> None:
        request.query = join_arguments([a for a in split_arguments(request.query) if a[0] != name])

    return remove_header if source.header else remove_cookie if source.cookie else remove_argument


def _cookies(block: bytes) -> list[tuple[bytes, bytes]]:
    """Each cookie's name, and the whole `name=value`."""
    cookies = map(bytes.strip, b";".join(_cookie_headers(block)).split(b";"))
    return [(cookie.partition(b"=")[0].rstrip(), cookie) for cookie in cookies if cookie]


def _value(pair: bytes) -> bytes:
    return pair.partition(b"=")[2]


def _only(values: set[bytes]) -> bytes:
    return SEVERAL if len(values) > 1 else b"".join(values)
