"""Header fields, kept as the block of bytes that arrived.

A block is a run of `\\r\\nName: value` lines whose syntax has been checked. Order, letter case,
repeats and odd bytes reach the other side untouched, and a header that nobody asks about costs
no Python at all.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial

_VALUE = rb"[ \t]*+([^\r]*[^\r \t]|)"
split = re.compile(rb"\n([^:]+):%b" % _VALUE).findall
"""A function from a block to its (name, value) pairs."""
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


def line(name: bytes, value: bytes) -> bytes:
    return b"\r\n%b: %b" % (name, value)


def pairs(block: bytes) -> list[tuple[bytes, bytes]]:
    """Each field as (lower-case name, value)."""
    return [(name.lower(), value) for name, value in split(block)]


def as_map(block: bytes) -> dict[str, str]:
    """Fields by lower-case name, with repeats joined as one list."""
    values: dict[bytes, list[bytes]] = {}
    for name, value in pairs(block):
        values.setdefault(name, []).append(value)
    return {name.decode(): joined(name, parts) for name, parts in values.items()}


def joined(name: bytes, values: list[bytes]) -> str:
    return (b"; " if name == b"cookie" else b", ").join(values).decode(errors="backslashreplace")


@lru_cache(maxsize=1024)
def finder(name: bytes) -> Callable[[bytes], list[bytes]]:
    """A function from a block to the values of `name`."""
    return re.compile(rb"\n(?i:%b):%b" % (re.escape(name), _VALUE)).findall


def spellings(name: bytes) -> bytes:
    """A pattern for `X-User` that takes in `X_User`, since CGI-style backends confuse them."""
    return rb"[-_.]".join(map(re.escape, re.split(rb"[-_.]", name)))


def identity(name: str) -> bytes:
    """What all the `spellings` of a name have in common."""
    return name.lower().replace("_", "-").replace(".", "-").encode()


def remover(names: Iterable[bytes]) -> Callable[[bytes], bytes]:
    """A function that drops `names` from a block, in all their `spellings`."""
    return partial(re.compile(rb"\r\n(?i:%b):[^\r]*" % b"|".join(map(spellings, names))).sub, b"")


def tokens(values: Iterable[bytes]) -> list[bytes]:
    """The lower-case members of a comma-separated list."""
    members = (member.strip() for value in values for member in value.lower().split(b","))
    return [member for member in members if member]


def escape(value: bytes) -> bytes:
    """Make text safe as a field value by percent-encoding its control characters."""
    if not _CONTROL.search(value):
        return value
    return _CONTROL.sub(lambda found: b"%%%02X" % found[0][0], value)
