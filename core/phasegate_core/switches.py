"""Switches: entries of a shared dictionary that an administrator sets for the whole fleet.

Each dictionary's are in one ConfigMap of the controller's namespace, which has `LABEL`.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from phasegate_core.snapshot import Switch

LABEL = "phasegate.dev/dict"
NAME_PREFIX = "phasegate-dict-"
"""With the dictionary's name, the name of its ConfigMap."""
LONGEST_LIFE = 3650 * 86400
DICTIONARY_NAME = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,46}[a-z0-9])?")
KEY = re.compile(r"(?!\.\.|\.$)[-._a-zA-Z0-9]{1,253}")

Value = bool | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | float | str


class _Written(Struct, forbid_unknown_fields=True, omit_defaults=True):
    value: Value
    expires: Annotated[datetime, Meta(tz=True)] | None = None


class Switches(Struct, frozen=True):
    dictionaries: Mapping[str, Mapping[str, Switch]] = {}
    wall_clock: Callable[[], float] = lambda: 0.0
    """Needed only beside `dictionaries`."""

    def get(self, dictionary: str, key: str) -> bool | int | float | str | None:
        entries = self.dictionaries.get(dictionary)
        if not entries or (switch := entries.get(key)) is None:
            return None
        return switch.value if is_set(switch, self.wall_clock()) else None


def is_set(switch: Switch, now: float) -> bool:
    return switch.expires is None or now < switch.expires


def read_value(text: str) -> bool | int | float | str:
    """`true`, `false`, a number or a quoted string as in JSON. Anything else is itself."""
    with suppress(msgspec.DecodeError):
        value: bool | int | float | str = msgspec.json.decode(text, type=Value)
        return value
    return text


def read_switch(text: str) -> Switch:
    """From a ConfigMap's value: a bare one, or an object with an expiry. Raises `ValueError`."""
    text = text.strip()
    if not text.startswith("{"):
        return Switch(value=read_value(text))
    try:
        written = msgspec.json.decode(text, type=_Written)
    except msgspec.DecodeError as error:
        example = '{"value": true, "expires": "2030-01-31T12:00:00Z"}'
        raise ValueError(f"is not like {example}: {error}") from None
    expires = written.expires.timestamp() if written.expires else None
    return Switch(value=written.value, expires=expires)


def write_switch(switch: Switch) -> str:
    expires = None if switch.expires is None else datetime.fromtimestamp(switch.expires, UTC)
    return msgspec.json.encode(_Written(switch.value, expires)).decode()
