"""The Lua scripts, and how their arguments are written."""

import hashlib
import struct
from importlib.resources import files
from typing import Self

from msgspec import Struct

_FOLDER = files("phasegate_proxy") / "limiter" / "scripts"


class Script(Struct, frozen=True):
    source: bytes
    sha: bytes

    @classmethod
    def of(cls, body: bytes) -> Self:
        source = (_FOLDER / "prelude.lua").read_bytes() + body
        return cls(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())

    @classmethod
    def load(cls, name: str) -> Self:
        return cls.of((_FOLDER / f"{name}.lua").read_bytes())


def numbers(*values: float) -> bytes:
    """One argument that a script reads with `struct.unpack`."""
    return struct.pack(f"<{len(values)}d", *values)
