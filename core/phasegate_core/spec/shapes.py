"""The spec's types as validation, the CRD and the reference page all see them."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec.inspect as info
from msgspec import NODEFAULT, Struct

from phasegate_core.spec.fields import Phase

Check = Callable[[str, Phase], object]


class Shape(Struct, frozen=True):
    """A type with its annotations unwrapped. None is left out, as a null means an absent field."""

    types: tuple[info.Type, ...]
    checks: tuple[tuple[Check, ...], ...]
    """Those of each of `types`."""
    description: str


class Field(Struct, frozen=True):
    attribute: str
    shape: Shape
    required: bool
    default: Any


def shape_of(kind: info.Type) -> Shape:
    if isinstance(kind, info.Metadata):
        inner = shape_of(kind.type)
        description = (kind.extra_json_schema or {}).get("description", inner.description)
        added = (kind.extra["check"],) if kind.extra else ()
        return Shape(inner.types, tuple(checks + added for checks in inner.checks), description)
    if isinstance(kind, info.UnionType):
        shapes = [shape_of(each) for each in kind.types if not isinstance(each, info.NoneType)]
        return Shape(
            tuple(each for shape in shapes for each in shape.types),
            tuple(checks for shape in shapes for checks in shape.checks),
            shapes[0].description,
        )
    return Shape((kind,), ((),), describe(kind.cls) if isinstance(kind, info.StructType) else "")


def describe(cls: type) -> str:
    return " ".join(inspect.cleandoc(cls.__doc__ or "").split())


@cache
def fields_of(cls: type) -> dict[str, Field]:
    """The fields of a Struct, by the names that manifests use."""
    struct = info.type_info(cls)
    assert isinstance(struct, info.StructType)
    return {
        field.encode_name: Field(
            field.name,
            shape_of(field.type),
            field.required,
            None if field.default is NODEFAULT else field.default,
        )
        for field in struct.fields
    }
