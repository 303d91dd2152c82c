"""A mistake in manifests, with where to find it."""

from typing import Literal

from msgspec import Struct

from phasegate_core.text import printable


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    severity: Literal["error", "warning"]
    file: str = ""
    object: str = ""
    field: str = ""
    message: str

    def __str__(self) -> str:
        parts = (self.file, self.object, self.field, self.message)
        return printable(": ".join(filter(None, parts)))
