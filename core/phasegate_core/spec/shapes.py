"""The spec's types as validation, the CRD and the reference page all see them."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec.inspect as info
from msgspec import NODEFAULT, Struct

from phasegate_core.spec.fields import Phase


class Shape(Struct, frozen=True):
    """A type with its annotations unwrapped. None is left out, as a null means an absent field."""

    types: tuple[info.Type, ...]
    description: str = ""
    checks: tuple[Callable[[str, Phase], object], ...] = ()


class Field(Struct, frozen=True):
    attribute: str
    shape: Shape
    required: bool
    default: Any


def shape_of(kind: info.Type) -> Shape:
    if isinstance(kind, info.Metadata):
        inner = shape_of(kind.type)
        description = (kind.extra_json_schema or {}).get("description", inner.description)
        checks = (kind.extra["check"],) if kind.extra else ()
        return Shape(inner.types, description, inner.checks + checks)
    if isinstance(kind, info.UnionType):
        shapes = [shape_of(each) for each in kind.types if not isinstance(each, info.NoneType)]
        return Shape(
            tuple(each for shape in shapes for each in shape.types),
            shapes[0].description,
            tuple(check for shape in shapes for check in shape.checks),
        )
    return Shape((kind,), describe(kind.cls) if isinstance(kind, info.StructType) else "")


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
