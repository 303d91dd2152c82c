"""The policy reference page, made from the spec."""

from collections.abc import Iterator

import msgspec.inspect as info

from phasegate_core.spec.crd import GROUP, VERSION, default_text
from phasegate_core.spec.policy import PolicySpec
from phasegate_core.spec.shapes import Shape, describe, fields_of, shape_of

_OPENING = f"""\
# GatewayPolicy reference

Every field of `{GROUP}/{VERSION}` GatewayPolicy, starting from its `spec`.
`kubectl explain gatewaypolicy.spec` shows the same text. [Routing](routing.md) explains how
policies find their locations and combine.

- A step has exactly one kind, such as `jwt` or `headers`, beside `name`, `when` and `onDeny`.
- A duration is written `500ms`, `10s`, `5m`, `1h`, `7d` or `1h30m`.
- An unknown field is an error. A null is the same as leaving the field out.
"""


def reference_page() -> str:
    sections = []
    waiting: list[type] = [PolicySpec]
    seen = set(waiting)
    while waiting:
        cls = waiting.pop(0)
        sections.append(_section(cls))
        found = [used for field in fields_of(cls).values() for used in _structs(field.shape)]
        waiting += [used for used in dict.fromkeys(found) if used not in seen]
        seen.update(found)
    return "\n".join([_OPENING, *sections])


def _section(cls: type) -> str:
    lines = [f"## {cls.__name__}", "", describe(cls), ""]
    lines += ["| Field | Type | Default | Description |", "|---|---|---|---|"]
    for name, field in fields_of(cls).items():
        default = default_text(field)
        cells = (
            f"`{name}`",
            _shape_text(field.shape),
            "required" if field.required else f"`{default}`" if default else "",
            field.shape.description,
        )
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines) + "\n"


def _structs(shape: Shape) -> Iterator[type]:
    for kind in shape.types:
        match kind:
            case info.StructType():
                yield kind.cls
            case info.ListType():
                yield from _structs(shape_of(kind.item_type))
            case info.DictType():
                yield from _structs(shape_of(kind.value_type))


def _shape_text(shape: Shape) -> str:
    return " or ".join(map(_type_text, shape.types))


def _type_text(kind: info.Type) -> str:
    match kind:
        case info.StructType():
            return f"[{kind.cls.__name__}](#{kind.cls.__name__.lower()})"
        case info.ListType():
            most = f"up to {kind.max_length} " if kind.max_length else ""
            return f"list of {most}{_shape_text(shape_of(kind.item_type))}"
        case info.DictType():
            return f"map of {_shape_text(shape_of(kind.value_type))}"
        case info.LiteralType():
            return ", ".join(f"`{value}`" for value in kind.values)
        case info.IntType() | info.FloatType():
            name = "integer" if isinstance(kind, info.IntType) else "number"
            lowest = "" if kind.ge is None else f" from {kind.ge:,}"
            return name + lowest + ("" if kind.le is None else f" to {kind.le:,}")
        case info.BoolType():
            return "boolean"
        case info.StrType():
            return "string"
    return "any value"
