"""Checks a message's header block, and takes out what belongs to one connection only.

llhttp judges the syntax. Searches then find the few fields that a proxy must know.
"""

import re
import time
from email.utils import formatdate
from functools import lru_cache

import httptools
from msgspec import Struct

from phasegate_proxy import fields, forwarded
from phasegate_proxy.memo import Memo

MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 256
SERVER = b"\r\nServer: phasegate"

_HOP_BY_HOP = (
    rb"connection|keep-alive|proxy-connection|transfer-encoding|te|upgrade|http2-settings|expect"
)
_HOP_BY_HOP_NAMES = frozenset(_HOP_BY_HOP.split(b"|"))
# The look-ahead passes over most lines at their first letter.
_notable_in_request = re.compile(
    rb"(?i)\n(?=[cefhkptux])(host|user-agent|content-length|%b|%b):[ \t]*([^\r]*)"
    % (_HOP_BY_HOP, forwarded.NAMES)
).findall
_split_at_hop_by_hop = re.compile(rb"(\r\n(?=[cCeEhHkKpPtTuU])(?i:%b):[^\r]*)" % _HOP_BY_HOP).split
_strip_from_trailers = fields.remover(
    [b"content-length", b"host", b"authorization", b"cookie", *_HOP_BY_HOP_NAMES]
)
_NOT_REMOVABLE = {b"close", b"keep-alive", b"upgrade", b"te", b"host", b"content-length"}
# A tunnel that carries HTTP would take requests past every guard.
_CARRIES_HTTP = (b"h2", b"http", b"tls")


class MalformedError(Exception):
    """The message cannot be relayed, and nothing after it on its connection can be trusted."""

    def __init__(self, cause: str, status: int = 400) -> None:
        super().__init__(cause)
        self.status = status


class Options(Struct, frozen=True, gc=False):
    """What the hop-by-hop fields said."""

    close: bool = False
    keep_alive: bool = False
    chunked: bool = False
    upgrade: bytes = b""
    asks_to_upgrade: bool = False
    expects_continue: bool = False
    expects_more: bool = False
    """Whether it expects something that we do not know."""
    accepts_trailers: bool = False


_NO_OPTIONS = Options()


class RequestFields(Struct, frozen=True, gc=False):
    received: bytes
    """All but the hop-by-hop fields."""
    headers: bytes
    """`received`, less `forwarded`."""
    forwarded: bytes
    """The fields that only proxies may set."""
    host: bytes | None
    user_agent: bytes
    length: int | None
    options: Options


def read_request_fields(block: bytes) -> RequestFields:
    if len(block) > 4 * MAX_HEADERS and block.count(b"\n") > MAX_HEADERS:
        raise MalformedError(f"there are more than {MAX_HEADERS} headers", 431)
    _check(block)
    host = length = None
    agent = b""
    is_forwarded = has_options = False
    for name, value in _notable_in_request(block):
        name = name.lower()
        if name == b"host":
            if host is not None:
                raise MalformedError("there are several Host headers")
            host = value.rstrip()
        elif name == b"user-agent":
            agent = value
        elif name == b"content-length":
            length = _number(value)
        elif name in _HOP_BY_HOP_NAMES:
            has_options = True
        else:
            is_forwarded = True
    options = _NO_OPTIONS
    if has_options:
        block, options = _take_options(_split_at_hop_by_hop(block))
        if options.expects_more:
            raise MalformedError("the only expectation is 100-continue", 417)
        if options.accepts_trailers:
            block += b"\r\nTE: trailers"
    headers, said = forwarded.separate(block) if is_forwarded else (block, b"")
    return RequestFields(block, headers, said, host, agent, length, options)


def read_response_fields(block: bytes) -> tuple[bytes, int | None, Options, bool]:
    """The block to pass on, the Content-Length, the options, and whether there is a Date."""
    _check(block)
    lowered = block.lower()
    digits = lowered.partition(b"\ncontent-length:")[2]
    length = _number(digits.partition(b"\r")[0]) if digits else None
    options = _NO_OPTIONS
    if len(pieces := _split_at_hop_by_hop(block)) > 1:
        block, options = _take_options(pieces)
    if lowered.find(b"\nserver:") < 0:
        block += SERVER
    return block, length, options, lowered.find(b"\ndate:") >= 0


def read_trailers(block: bytes) -> bytes:
    _check(block)
    return _strip_from_trailers(block)


def date_line() -> bytes:
    return _date_line(time.time() // 1)


@lru_cache(maxsize=1)
def _date_line(second: float) -> bytes:
    return fields.line(b"Date", formatdate(second, usegmt=True).encode())


def _number(digits: bytes) -> int:
    if len(digits) > 32:
        raise MalformedError("Content-Length is too long")
    return int(digits)


def _new_checker() -> httptools.HttpResponseParser:
    parser = httptools.HttpResponseParser(None)
    parser.set_dangerous_leniencies(lenient_keep_alive=True)  # it outlives `Connection: close`
    return parser


_checker = _new_checker()


def _check(block: bytes) -> None:
    """A 304 has no body whatever its fields say, so one parser can judge every block."""
    global _checker
    try:
        _checker.feed_data(b"HTTP/1.1 304 %b\r\n\r\n" % block)
    except httptools.HttpParserError as error:
        _checker = _new_checker()
        raise MalformedError(f"bad header: {error}") from None


def _take_options(pieces: list[bytes]) -> tuple[bytes, Options]:
    """From a block that is split at its hop-by-hop fields."""
    block = b"".join(pieces[::2])
    options, listed = _options[b"".join(pieces[1::2])]
    if listed:
        lines = block.split(b"\r\n")
        block = b"\r\n".join(
            line for line in lines if line.partition(b":")[0].lower() not in listed
        )
    return block, options


@Memo
def _options(block: bytes) -> tuple[Options, frozenset[bytes]]:
    """With the other fields that `Connection` says are for this hop only.

    That set can be twenty times the size of its text, so remembered heads must not hold it.
    """
    said: dict[bytes, list[bytes]] = {}
    for name, value in fields.pairs(block):
        said.setdefault(name, []).append(value)
    connection = fields.tokens(said.get(b"connection", ()))
    codings = fields.tokens(said.get(b"transfer-encoding", ()))
    if b"transfer-encoding" in said and codings != [b"chunked"]:
        is_framed = codings[-1:] == [b"chunked"] and codings.count(b"chunked") == 1
        raise MalformedError("the only transfer coding is chunked", 501 if is_framed else 400)
    expectations = fields.tokens(said.get(b"expect", ()))
    upgrade = b",".join(said.get(b"upgrade", ()))
    carries_http = any(name.startswith(_CARRIES_HTTP) for name in fields.tokens([upgrade]))
    options = Options(
        close=b"close" in connection,
        keep_alive=b"keep-alive" in connection,
        chunked=bool(codings),
        upgrade=b"" if carries_http else upgrade,
        asks_to_upgrade=b"upgrade" in connection,
        expects_continue=bool(expectations),
        expects_more=expectations not in ([], [b"100-continue"]),
        accepts_trailers=b"trailers" in fields.tokens(said.get(b"te", ())),
    )
    return options, frozenset(connection) - _NOT_REMOVABLE
