"""Reads plain data into spec types, and finds every mistake in it.

Reading goes on past a mistake and keeps what it can, because the renderer has to know what a
broken object was meant to cover in order to close it.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cache, partial
from typing import Any, Generic, TypeVar, cast

import msgspec.inspect as info

from phasegate_core.spec.fields import DataRef, Phase, Secrets, Spec
from phasegate_core.spec.policy import STEP_TYPES
from phasegate_core.spec.shapes import Check, Shape, fields_of, shape_of

T = TypeVar("T")
P = TypeVar("P", bound=Spec)

_PHASE_OF: dict[type, Phase] = {cls: phase for phase, cls in STEP_TYPES.items()}
_INT64 = 2**63
_MAX_SUGGESTIONS = 20  # each costs far more than reading a field


class Reading(Generic[T]):
    """`data` read as `cls`. `path` is where `data` stands in its manifest."""

    def __init__(self, cls: type[T], data: object, path: str = "") -> None:
        self.mistakes: list[tuple[str, str]] = []
        """As (field path, message)."""
        self.parts: list[tuple[str, Spec]] = []
        """Every part that was read, with its path. A part follows the parts inside it."""
        self.phase: Phase = "rewrite"
        self.value: T | None = _struct_reader(cast(type, cls))(data, path, self)
        """After a mistake, what is left once the faulty fields are dropped."""

    def refuse(self, path: str, message: str) -> None:
        self.mistakes.append((path, message))

    def find(self, cls: type[P]) -> list[tuple[str, P]]:
        return [(path, part) for path, part in self.parts if isinstance(part, cls)]

    def secret_mistakes(self, secrets: Secrets) -> Iterator[tuple[str, str]]:
        """Why `secrets`, which holds what every `DataRef` picked, cannot be used."""
        if self.find(DataRef):
            for path, part in self.parts:
                yield from _mistakes(path, partial(part.secret_problems, secrets))


def join(path: str, field: str) -> str:
    return f"{path}.{field}" if path and field else path or field


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is probably a misspelling of."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    found = get_close_matches(word[:64].lower(), by_lower_case, n=1, cutoff=0.65)
    return by_lower_case[found[0]] if found else None


Reader = Callable[[Any, str, Reading[Any]], Any]
"""Returns the value, or None after recording why there is none."""


def _reader(shape: Shape) -> Reader:
    readers: dict[type, Reader] = {}
    for kind, checks in zip(shape.types, shape.checks, strict=True):
        accepted, reader = _type_reader(kind)
        readers |= dict.fromkeys(accepted, _checked(reader, checks) if checks else reader)
    expected = " or ".join(_NAMES[t] for t in readers if t is not int or float not in readers)

    def read(data: Any, path: str, reading: Reading[Any]) -> Any:
        reader = readers.get(type(data))
        if reader is None:
            hint = "; put it in quotes" if str in readers and type(data) in _SCALARS else ""
            return reading.refuse(path, f"must be {expected}, not {_show(data)}{hint}")
        return reader(data, path, reading)

    return read


def _checked(reader: Reader, checks: tuple[Check, ...]) -> Reader:
    def read(data: Any, path: str, reading: Reading[Any]) -> Any:
        value = reader(data, path, reading)
        try:
            for check in checks if value is not None else ():
                check(value, reading.phase)
        except Exception as error:
            return reading.refuse(path, _explain(error))
        return value

    return read


def _mistakes(path: str, find: Callable[[], Iterable[tuple[str, str]]]) -> list[tuple[str, str]]:
    try:
        return [(join(path, field), message) for field, message in find()]
    except Exception as error:
        return [(path, _explain(error))]


def _explain(error: Exception) -> str:
    """A check that fails in a way nobody foresaw must still stop only its own object."""
    if isinstance(error, ValueError):
        return str(error)
    return f"could not be checked ({type(error).__name__})"


_SCALARS = (bool, int, float)
_NAMES: dict[type, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
}


def _show(data: object) -> str:
    if data is None or isinstance(data, bool):
        return {None: "null", True: "true", False: "false"}[data]
    # The value may be a secret, so it is not repeated.
    return (_NAMES | {int: "a number", float: "a fraction"}).get(type(data), "this value")


def _type_reader(kind: info.Type) -> tuple[Iterable[type], Reader]:
    """The Python types that can be read as `kind`, and their reader."""
    match kind:
        case info.StructType():
            # Looked up late, since a type may contain itself.
            return [dict], lambda data, path, reading: _struct_reader(kind.cls)(data, path, reading)
        case info.StrType():
            return [str], _text_reader(kind)
        case info.IntType():
            return [int], _number_reader(kind)
        case info.FloatType():
            return [int, float], _number_reader(kind)
        case info.BoolType():
            return [bool], lambda data, path, reading: data
        case info.LiteralType():
            return dict.fromkeys(map(type, kind.values)), _choice_reader(kind)
        case info.ListType():
            return [list], _list_reader(kind)
        case info.DictType():
            return [dict], _dict_reader(kind)
        case info.AnyType():
            return _NAMES, _read_any
    raise TypeError(f"a spec cannot hold {kind}")


@cache
def _struct_reader(cls: type) -> Reader:
    fields = fields_of(cls)
    readers = {name: (field.attribute, _reader(field.shape)) for name, field in fields.items()}
    required = [(name, field.attribute) for name, field in fields.items() if field.required]
    strict = cls.__struct_config__.forbid_unknown_fields  # type: ignore[attr-defined]
    phase = _PHASE_OF.get(cls)

    def read(data: Any, path: str, reading: Reading[Any]) -> Any:
        if not isinstance(data, Mapping):
            return reading.refuse(path, f"must be a mapping, not {_show(data)}")
        mistakes, outer_phase = len(reading.mistakes), reading.phase
        reading.phase = phase or outer_phase
        prefix = f"{path}." if path else ""
        values: dict[str, Any] = {}
        for written, item in data.items():
            name = written
            if name not in readers:
                if not strict:
                    continue
                name = _refuse_field(cls, written, prefix, reading)
                if name is None or name in data:
                    continue
            if item is not None:
                attribute, reader = readers[name]
                values[attribute] = reader(item, prefix + written, reading)
        reading.phase = outer_phase
        for name, attribute in required:
            if attribute not in values:
                reading.refuse(prefix + name, "is required")
        whole = len(reading.mistakes) == mistakes
        if not whole:
            values = {attribute: value for attribute, value in values.items() if value is not None}
            if any(attribute not in values for _, attribute in required):
                return None
        part = cls(**values)
        if isinstance(part, Spec):
            reading.parts.append((path, part))
            if whole:  # a part's own checks may assume that each of its fields is valid
                reading.mistakes += _mistakes(path, part.problems)
        return part

    return read


def _refuse_field(cls: type, written: object, prefix: str, reading: Reading[Any]) -> str | None:
    """Record an unknown field, and return the field that was probably meant."""
    name, known = str(written), fields_of(cls)
    meant, advice = None, f"the fields here are {', '.join(known)}"
    if cls in _PHASE_OF and (homes := [p for p, c in STEP_TYPES.items() if name in fields_of(c)]):
        advice = f"a {name} step belongs under {' or '.join(homes)}"
    elif len(reading.mistakes) < _MAX_SUGGESTIONS and (meant := closest(name, known)):
        advice = f"did you mean {meant}?"
    reading.refuse(prefix + name[:100], f"unknown field; {advice}")
    return meant


def _text_reader(kind: info.StrType) -> Reader:
    shortest, longest = kind.min_length or 0, kind.max_length or math.inf
    # Python's `$` also matches before a final line break; the API server's does not.
    pattern = kind.pattern and re.compile(re.sub(r"\$$", r"\\Z", kind.pattern))

    def read(text: str, path: str, reading: Reading[Any]) -> str | None:
        if len(text) < shortest:
            reading.refuse(path, f"needs {shortest} or more characters" if text else "is empty")
        elif len(text) > longest:
            reading.refuse(path, f"may have at most {longest} characters")
        elif pattern and not pattern.search(text):
            reading.refuse(path, f"must match {kind.pattern}")
        else:
            return text
        return None

    return read


def _number_reader(kind: info.IntType | info.FloatType) -> Reader:
    lowest = -_INT64 if kind.ge is None else kind.ge
    highest = _INT64 - 1 if kind.le is None else kind.le

    def read(number: float, path: str, reading: Reading[Any]) -> float | None:
        if not number >= lowest:
            reading.refuse(path, f"must be at least {lowest}")
        elif number > highest:
            reading.refuse(path, f"must be at most {highest}")
        elif kind.gt is not None and number <= kind.gt:
            reading.refuse(path, f"must be more than {kind.gt}")
        elif kind.lt is not None and number >= kind.lt:
            reading.refuse(path, f"must be less than {kind.lt}")
        else:
            return number
        return None

    return read


def _choice_reader(kind: info.LiteralType) -> Reader:
    def read(data: Any, path: str, reading: Reading[Any]) -> Any:
        if data in kind.values:
            return data
        choices = ", ".join(map(str, kind.values))
        return reading.refuse(path, f"must be one of {choices}, not {str(data)[:100]!r}")

    return read


def _check_length(
    kind: info.ListType | info.DictType, length: int, path: str, reading: Reading[Any]
) -> None:
    if length < (kind.min_length or 0):
        reading.refuse(path, f"needs {kind.min_length} or more entries")
    elif kind.max_length is not None and length > kind.max_length:
        reading.refuse(path, f"may have at most {kind.max_length} entries")


def _list_reader(kind: info.ListType) -> Reader:
    read_item = _reader(shape_of(kind.item_type))

    def read(data: list[Any], path: str, reading: Reading[Any]) -> list[Any]:
        _check_length(kind, len(data), path, reading)
        items = [
            read_item(item, f"{path}[{index}]", reading)
            for index, item in enumerate(data[: kind.max_length])
        ]
        return [item for item in items if item is not None]

    return read


def _dict_reader(kind: info.DictType) -> Reader:
    read_key, read_value = _reader(shape_of(kind.key_type)), _reader(shape_of(kind.value_type))

    def read(data: dict[Any, Any], path: str, reading: Reading[Any]) -> dict[Any, Any]:
        _check_length(kind, len(data), path, reading)
        entries = {}
        # The API server sorts keys, so no meaning may hang on the order in a file.
        for key in sorted(data, key=str):
            if data[key] is not None:
                place = f"{path}.{str(key)[:100]}"
                name, value = read_key(key, place, reading), read_value(data[key], place, reading)
                if name is not None and value is not None:
                    entries[name] = value
        return entries

    return read


def _read_any(data: Any, path: str, reading: Reading[Any]) -> Any:
    """Free-form data, which must still fit in a snapshot."""
    if isinstance(data, dict):
        return {key: _read_any(data[key], f"{path}.{key}", reading) for key in sorted(data)}
    if isinstance(data, list):
        return [_read_any(item, f"{path}[{index}]", reading) for index, item in enumerate(data)]
    if isinstance(data, int) and not -_INT64 <= data < _INT64:
        return reading.refuse(path, "is too large a number; put it in quotes")
    return data
