"""What all manifests have in common, and the kinds that are little more than data."""

import binascii
from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec import Struct

from phasegate_core.spec.shapes import fields_of
from phasegate_core.spec.validation import Reading, closest
from phasegate_operator.render.interface import Manifest, ObjectKey, Problem

T = TypeVar("T")
Data = Mapping[ObjectKey, Mapping[str, bytes]]
"""The values of Secrets and ConfigMaps."""

_ROOT_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")
_OTHER_METADATA = frozenset(
    ("name", "namespace", "generateName", "resourceVersion", "managedFields", "ownerReferences")
)


class Partial(Struct, frozen=True, kw_only=True, rename="camel"):
    """Those fields of a Kubernetes type that matter here. The others are ignored."""


class Metadata(Partial, frozen=True, kw_only=True):
    uid: str = ""
    generation: int = 0
    creation_timestamp: str = "~"
    """RFC 3339 in UTC, so text order is time order. An object with none counts as the newest."""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


def invalid(mistakes: Iterable[tuple[str, str]]) -> list[Problem]:
    return [Problem("error", "Invalid", field, message) for field, message in mistakes]


def read(cls: type[T], data: object, path: str, problems: list[Problem]) -> T:
    """Whatever is readable of `data`. `cls` has no required field."""
    reading = Reading(cls, {} if data is None else data, path)
    problems += invalid(reading.mistakes)
    return reading.value or cls()


def read_envelope(manifest: Manifest, problems: list[Problem]) -> Metadata:
    """Read the metadata of a kind whose misplaced or misspelt fields could drop a guard."""
    for name in manifest:
        if name not in _ROOT_FIELDS:
            meant = closest(name, _ROOT_FIELDS)
            advice = f"did you mean {meant}?" if meant else "is it indented too little?"
            problems += invalid([(name, f"unknown field; {advice}")])
    data = manifest.get("metadata")
    # Newer API servers may add fields, so only near misses are refused.
    for name in data if isinstance(data, Mapping) else ():
        known = name in _OTHER_METADATA or name in fields_of(Metadata)
        if not known and (meant := closest(name, ("namespace", "labels", "annotations"))):
            problems += invalid([(f"metadata.{name}", f"unknown field; did you mean {meant}?")])
    return read(Metadata, data, "metadata", problems)


class _Data(Partial, frozen=True, kw_only=True):
    data: dict[str, str] = {}
    string_data: dict[str, str] = {}
    binary_data: dict[str, str] = {}


def read_data(kind: str, manifest: Manifest, problems: list[Problem]) -> dict[str, bytes]:
    """The values of a Secret or ConfigMap."""
    fields = read(_Data, manifest, "", problems)
    if kind == "Secret":
        field, encoded, plain, other = "data", fields.data, fields.string_data, "stringData"
    else:
        field, encoded, plain, other = "binaryData", fields.binary_data, fields.data, "data"
    values = {}
    for key, text in encoded.items():
        try:
            unfolded = text.encode().translate(None, b"\r\n")
            values[key] = binascii.a2b_base64(unfolded, strict_mode=True)
        except binascii.Error:
            problems += invalid([(f"{field}.{key}", f"is not base64; plain text goes in {other}")])
    return values | {key: text.encode() for key, text in plain.items()}


def texts(values: Mapping[str, bytes]) -> dict[str, str]:
    return {key: value.decode(errors="replace").strip() for key, value in values.items()}


class _ClassSpec(Partial, frozen=True, kw_only=True):
    controller: str = ""


class IngressClass(Struct, frozen=True):
    controller: str
    default: bool


def read_class(manifest: Manifest, problems: list[Problem]) -> IngressClass:
    annotations = read(Metadata, manifest.get("metadata"), "metadata", problems).annotations
    return IngressClass(
        read(_ClassSpec, manifest.get("spec"), "spec", problems).controller,
        annotations.get("ingressclass.kubernetes.io/is-default-class") == "true",
    )
