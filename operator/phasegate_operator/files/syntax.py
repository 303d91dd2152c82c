"""YAML and JSON text into the plain data that kubectl would send for it.

Values are built here, from libyaml's events, because PyYAML's own loader differs from kubectl's:
it reads `y` as text, `1:30` as a number and dates as objects, forgets duplicate keys, and
overflows the C stack on deep nesting.
"""

import base64
import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec
import yaml
from msgspec import Struct

MAX_DEPTH = 100
MAX_ALIASED = 1_000_000
"""How many values a file's aliases may stand for, beyond one for each character of the file."""

_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~ "))
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(0[0-7]+)|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_JSON_START = re.compile(r'[\s[]*\{\s*["/]')
_NOT_BLANK = re.compile(r"\S")
_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"


class ManifestError(Exception):
    """A file cannot be read as manifests. The message says where and why."""


class Duplicate(Struct, frozen=True):
    """A key that was given twice, with different values. The last is kept."""

    place: str
    key: str

    def __str__(self) -> str:
        return f"{self.place}: {self.key!r} is given twice"


class Document(Struct, frozen=True):
    line: int
    value: Any
    duplicates: list[Duplicate]


def parse(content: bytes) -> list[Document]:
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ManifestError(f"line {line}: is not UTF-8 text; save the file as UTF-8") from None
    as_json = None
    if text.lstrip().startswith(("{", "[")):
        try:
            return list(_json_documents(text))
        except json.JSONDecodeError as error:  # it may still be YAML in flow style
            if _JSON_START.match(text) and not text.startswith("---", error.pos):
                as_json = f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}"
    try:
        return list(_YamlReader(text).documents())
    except yaml.MarkedYAMLError as error:
        raise ManifestError(as_json or _explain(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise ManifestError(f"line {line}: {error.reason}") from None


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    assert error.problem_mark
    line, column = error.problem_mark.line, error.problem_mark.column
    message = f"line {line + 1}, column {column + 1}: {error.problem}"
    if error.context_mark and error.context_mark.line != line:
        message += f" {error.context} that starts at line {error.context_mark.line + 1}"
    before, here = ["", *text.splitlines(), "", ""][line : line + 2]
    if here[column : column + 1] == "\t":
        message += "; indent with spaces, not tabs"
    elif "\N{NO-BREAK SPACE}" in before + here:
        message += "; replace the no-break space on this line or the one above"
    elif text.lstrip().startswith(("//", "/*")):
        message += "; remove the comment at the top, as only YAML's # starts one"
    elif here.startswith("```"):
        message += "; remove the Markdown fence"
    elif error.context in ("while scanning an alias", "while scanning an anchor"):
        message += "; if this is text that starts with * or &, put it in quotes"
    return message


def _json_documents(text: str) -> Iterator[Document]:
    def build(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            repeated.extend(key for key, value in pairs if mapping[key] != value)
        return mapping

    decoder = json.JSONDecoder(
        object_pairs_hook=build, parse_float=_plain, parse_int=_plain, parse_constant=str
    )
    line, counted, end = 1, 0, 0
    while found := _NOT_BLANK.search(text, end):
        start = found.start()
        line, counted = line + text.count("\n", counted, start), start
        repeated: list[str] = []
        try:
            value, end = decoder.raw_decode(text, start)
            _check_depth(value, MAX_DEPTH)
            msgspec.json.encode(value)  # fails on a lone surrogate, as the snapshot would
        except RecursionError:
            raise ManifestError(f"line {line}: {_TOO_DEEP}") from None
        except UnicodeEncodeError:
            raise ManifestError(f"line {line}: a \\u escape is half a character") from None
        yield Document(line, value, [Duplicate(f"line {line} onwards", key) for key in repeated])


def _check_depth(value: Any, room: int) -> None:
    if room < 0:
        raise RecursionError
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, room - 1)


def _plain(text: str) -> Any:
    """The value of an unquoted scalar."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > 100:
        return text
    digits = text.replace("_", "")
    if found := _INTEGER.fullmatch(digits):
        return int(digits, 8 if found[2] else 0)
    if _FLOAT.fullmatch(digits):
        number = float(digits)
        return int(number) if number.is_integer() else number  # JSON has no separate 1.0
    return text


class _YamlReader:
    def __init__(self, text: str) -> None:
        self._next: Any = yaml.CSafeLoader(text).get_event
        self._plain = cache(_plain)  # manifests repeat their words
        self._anchors: dict[str, Any] = {}
        self._duplicates: list[Duplicate] = []
        self._aliased_left = len(text) + MAX_ALIASED

    def documents(self) -> Iterator[Document]:
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors, self._duplicates = {}, []
                first = self._next()
                yield Document(first.start_mark.line + 1, self._value(first, 0), self._duplicates)

    def _value(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _refusal(event, _TOO_DEEP)
        kind = type(event)
        value: Any
        if kind is yaml.ScalarEvent:
            if event.tag is not None:
                value = _tagged(event)
            else:
                value = event.value if event.style else self._plain(event.value)
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        elif kind is yaml.AliasEvent:
            return self._alias(event, depth)
        else:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            message = f"*{event.anchor} names no anchor above it; if it is text, put it in quotes"
            raise _refusal(event, message)
        self._charge(event, self._anchors[event.anchor], depth)
        return self._anchors[event.anchor]

    def _charge(self, alias: Any, value: Any, depth: int) -> None:
        """Hold what an alias stands for to the limits, as if it were written out."""
        self._aliased_left -= 1 + (len(value) // 64 if isinstance(value, str) else 0)
        if self._aliased_left < 0:
            raise _refusal(alias, f"aliases expand to more than {MAX_ALIASED:,} values")
        if depth > MAX_DEPTH:
            raise _refusal(alias, _TOO_DEEP)
        if isinstance(value, dict | list):
            for item in (*value, *value.values()) if isinstance(value, dict) else value:
                self._charge(alias, item, depth + 1)

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key, value = self._value(event, depth), self._value(self._next(), depth)
            if type(key) is not str:
                if isinstance(key, dict | list):
                    raise _refusal(event, "a key must be text; put a {{ template }} in quotes")
                key = json.dumps(key)
            if key == "<<":
                for source in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _refusal(event, "<< can merge only mappings")
                    merged |= source
                continue
            if key in own and own[key] != value:
                self._duplicates.append(Duplicate(f"line {event.start_mark.line + 1}", key))
            own[key] = value
        return merged | own if merged else own


def _tagged(event: Any) -> Any:
    if not event.tag.startswith(_TAG):
        # kubectl would drop the tag, and `!claims.banned` would lose its meaning in silence.
        raise _refusal(event, "text that starts with ! is a YAML tag; put it in quotes")
    name = event.tag.removeprefix(_TAG)
    if name == "binary":
        try:
            return base64.b64decode(event.value).decode()
        except ValueError:
            raise _refusal(event, "!!binary must hold UTF-8 text in base64") from None
    return _plain(event.value) if name in ("int", "float", "bool", "null") else event.value


def _refusal(event: Any, message: str) -> ManifestError:
    return ManifestError(f"line {event.start_mark.line + 1}: {message}")
