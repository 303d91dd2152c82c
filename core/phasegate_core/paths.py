"""How a request path is read.

Guards judge the decoded, normalised path. Backends do not all agree on what that is: some
decode `%2F`, some take a backslash for a slash, some drop `;parameters`, some take `//x/y` for
host `x`. A path therefore has one main reading and sometimes others, and a guard must hold
under all of them.
"""

import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from msgspec import Struct

_SPECIAL = bytes([*range(0x21), *b"#%;\\", *range(0x7F, 0x100)])
_BLOT_SPECIAL = bytes.maketrans(_SPECIAL, b"x" * len(_SPECIAL))
_ENCODED_SLASH = re.compile(rb"%2[fF]")
_PARAMETERS = re.compile(rb";[^/]*")
_SLASHES = re.compile(rb"//+")
_AUTHORITY = re.compile(rb"^[/\\]{2,}[^/\\]*")
_UNITS = re.compile(rb"/+|%2[fF]|%([0-9a-fA-F]{2})|.", re.DOTALL)
_DOTS = {b".": 1, b"%2e": 1, b"..": 2, b".%2e": 2, b"%2e.": 2, b"%2e%2e": 2}


class BadPathError(ValueError):
    """The path has no safe reading."""


class Path(Struct, frozen=True, gc=False):
    raw: bytes
    """What the backend receives: the bytes sent, with dot segments resolved."""
    text: str
    """The main reading: decoded, with slashes merged."""
    other_readings: tuple[str, ...] = ()
    hides_dots: bool = False
    """Some reading finds a `..` segment that `raw` still holds, as in `/a/..%2Fb`."""


def read_path(raw: bytes) -> Path:
    """Read a path that starts with a slash."""
    if not _needs_reading(raw):
        return Path(raw, raw.decode())
    if b"#" in raw or b"%00" in raw:
        raise BadPathError("the path holds a fragment or a null byte")
    raw = resolve_dots(raw)
    spellings = list(dict.fromkeys(_decodings(raw)))
    main, *others = dict.fromkeys(map(_normalise, spellings))
    hides_dots = any(b"/../" in spelling + b"/" for spelling in spellings)
    return Path(raw, main, tuple(others), hides_dots)


def resolve_dots(path: bytes) -> bytes:
    """Remove `.` and `..` segments, however they are escaped (RFC 3986, section 5.2.4)."""
    kept: list[bytes] = []
    dots = None
    for segment in path.split(b"/")[1:]:
        dots = _DOTS.get(segment.lower())
        if dots is None:
            kept.append(segment)
        elif dots == 2 and kept:
            kept.pop()
    if dots:
        kept.append(b"")
    return b"/" + b"/".join(kept)


def is_under(path: str, prefix: str) -> bool:
    """Whether `path` starts with the whole segments of `prefix`, in any letter case."""
    return f"{path}/".casefold().startswith(prefix.rstrip("/").casefold() + "/")


def decode_with_offsets(raw: bytes) -> tuple[bytes, range | list[int]]:
    """The path as rewrites match it, and for each of its positions the position in `raw`.

    Cutting `raw` at those offsets keeps the client's own escapes. `%2F` stays escaped, so that
    it remains inside its segment.
    """
    if not _needs_reading(raw):
        return raw, range(len(raw) + 1)
    decoded = bytearray()
    offsets: list[int] = []
    for unit in _UNITS.finditer(raw):
        if unit[1]:
            piece = bytes([int(unit[1], 16)])
        else:
            piece = b"/" if unit[0].startswith(b"/") else unit[0]
        decoded += piece
        offsets += range(unit.start(), unit.start() + len(piece))
    return bytes(decoded), [*offsets, len(raw)]


def _needs_reading(raw: bytes) -> bool:
    """Whether the judged path could differ from the bytes sent. A pattern is far slower."""
    return raw.translate(_BLOT_SPECIAL) != raw or raw.find(b"//") >= 0 or raw.find(b"/.") >= 0


def _decodings(raw: bytes) -> Iterator[bytes]:
    """Each way in which a backend may decode `raw`, the main one first."""
    starts = (raw, _PARAMETERS.sub(b"", raw), _AUTHORITY.sub(b"", raw) or b"/")
    for start in dict.fromkeys(starts):
        for escaped in dict.fromkeys((start, _ENCODED_SLASH.sub(b"%252F", start))):
            decoded = unquote_to_bytes(escaped)
            for slashed in dict.fromkeys((decoded, decoded.replace(b"\\", b"/"))):
                yield slashed
                yield _PARAMETERS.sub(b"", slashed)
                if b"//" in slashed:  # `..` removes an empty segment unless slashes merge first
                    yield _resolve_decoded(slashed)


def _resolve_decoded(decoded: bytes) -> bytes:
    return resolve_dots(decoded.replace(b"%", b"%25")).replace(b"%25", b"%")


def _normalise(decoded: bytes) -> str:
    merged = _SLASHES.sub(b"/", b"/" + decoded)
    return _resolve_decoded(merged).decode(errors="backslashreplace")
