"""The Lua scripts, and how their arguments are written."""

import hashlib
import struct
from importlib.resources import files
from typing import Self

from msgspec import Struct


class Script(Struct, frozen=True):
    source: bytes
    sha: bytes

    @classmethod
    def load(cls, name: str) -> Self:
        folder = files("phasegate_proxy") / "limiter" / "scripts"
        source = (folder / "prelude.lua").read_bytes() + (folder / f"{name}.lua").read_bytes()
        return cls(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


def numbers(*values: float) -> bytes:
    """One argument that a script reads with `struct.unpack`."""
    return struct.pack(f"<{len(values)}d", *values)
