"""The GatewayPolicy CustomResourceDefinition, made from the spec.

The schema keeps unknown fields, so that a misspelt guard reaches the renderer and closes its
locations. It has no defaults: the API server would store them, and a stored default could not be
told from a setting that overrides a wider policy.
"""

from typing import Any

import msgspec.inspect as info

from phasegate_core.spec.policy import PolicySpec
from phasegate_core.spec.shapes import Field, Shape, fields_of, shape_of

GROUP = "phasegate.dev"
VERSION = "v1alpha1"
PLURAL = "gatewaypolicies"

Schema = dict[str, Any]

_KEEP_UNKNOWN = {"x-kubernetes-preserve-unknown-fields": True}
_CONDITIONS = {
    "Accepted": "the policy is valid and its targets exist",
    "ResolvedRefs": "everything that it refers to exists and is usable",
    "Programmed": "the proxies are running it",
}


def custom_resource_definition() -> Schema:
    root = {
        "description": "Steps to run on the requests of an Ingress, or of a whole IngressClass.",
        "type": "object",
        "required": ["spec"],
        **_KEEP_UNKNOWN,
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": _schema(shape_of(info.type_info(PolicySpec)), ()),
            "status": _status_schema(),
        },
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": "GatewayPolicy",
                "listKind": "GatewayPolicyList",
                "plural": PLURAL,
                "singular": "gatewaypolicy",
                "shortNames": ["gwp"],
                "categories": ["phasegate"],
            },
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": _printer_columns(),
                    "schema": {"openAPIV3Schema": root},
                }
            ],
        },
    }


def default_text(field: Field) -> str | None:
    """The default as a manifest would spell it, if it is worth saying."""
    if isinstance(field.default, bool):
        return str(field.default).lower()
    if isinstance(field.default, str | int | float) and field.default != "":
        return str(field.default)
    return None


def _schema(shape: Shape, within: tuple[type, ...]) -> Schema:
    schema: Schema = {"description": shape.description} if shape.description else {}
    if len(shape.types) == 1:
        return schema | _type_schema(shape.types[0], within)
    if {type(kind) for kind in shape.types} == {info.IntType, info.StrType}:
        return schema | {"x-kubernetes-int-or-string": True}
    return schema | _KEEP_UNKNOWN  # a structural schema has no other unions


def _type_schema(kind: info.Type, within: tuple[type, ...]) -> Schema:
    match kind:
        case info.StructType() if kind.cls in within:
            return {"type": "object", **_KEEP_UNKNOWN}  # a schema cannot refer to itself
        case info.StructType():
            return _struct_schema(kind.cls, (*within, kind.cls))
        case info.StrType():
            limits = _given(minLength=kind.min_length, maxLength=kind.max_length)
            return {"type": "string"} | limits | _given(pattern=kind.pattern)
        case info.IntType():
            return {"type": "integer", "format": "int64"} | _given(minimum=kind.ge, maximum=kind.le)
        case info.FloatType():
            return {"type": "number"} | _given(minimum=kind.ge, maximum=kind.le)
        case info.BoolType():
            return {"type": "boolean"}
        case info.LiteralType():
            name = "string" if isinstance(kind.values[0], str) else "integer"
            return {"type": name, "enum": list(kind.values)}
        case info.ListType():
            limits = _given(minItems=kind.min_length, maxItems=kind.max_length)
            return {"type": "array", **limits, "items": _schema(shape_of(kind.item_type), within)}
        case info.DictType() if isinstance(kind.value_type, info.AnyType):
            return {"type": "object", **_KEEP_UNKNOWN}
        case info.DictType():
            limits = _given(minProperties=kind.min_length, maxProperties=kind.max_length)
            values = _schema(shape_of(kind.value_type), within)
            return {"type": "object", **limits, "additionalProperties": values}
        case info.AnyType():
            return dict(_KEEP_UNKNOWN)
    raise TypeError(f"a spec cannot hold {kind}")


def _struct_schema(cls: type, within: tuple[type, ...]) -> Schema:
    fields = fields_of(cls)
    properties = {name: _schema(field.shape, within) for name, field in fields.items()}
    for name, field in fields.items():
        if default := default_text(field):
            properties[name]["description"] = f"{field.shape.description} Default {default}."
    required = [name for name, field in fields.items() if field.required]
    return {
        "type": "object",
        **_given(required=required or None),
        **_KEEP_UNKNOWN,
        "properties": properties,
    }


def _given(**values: Any) -> Schema:
    return {name: value for name, value in values.items() if value is not None}


def _status_schema() -> Schema:
    def field(kind: str, description: str, **more: Any) -> Schema:
        return {"description": description, "type": kind, **more}

    generation = field("integer", "The generation that this describes.", format="int64")
    condition = {
        "type": "object",
        "required": ["type", "status", "reason", "message", "lastTransitionTime"],
        "properties": {
            "type": field("string", "The condition's name."),
            "status": field("string", "Whether it holds.", enum=["True", "False", "Unknown"]),
            "reason": field("string", "Why, in one word."),
            "message": field("string", "Why, with the field at fault.", maxLength=32768),
            "lastTransitionTime": field("string", "When `status` changed.", format="date-time"),
            "observedGeneration": generation,
        },
    }
    meanings = " ".join(f"{name}: {meaning}." for name, meaning in _CONDITIONS.items())
    conditions = field("array", meanings, items=condition) | {
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    }
    properties = {"observedGeneration": generation, "conditions": conditions}
    return field("object", "What the operator made of the policy.", properties=properties)


def _printer_columns() -> list[Schema]:
    columns: list[Schema] = [
        {"name": "Target", "type": "string", "jsonPath": ".spec.targetRefs[*].name"}
    ]
    columns += [
        {
            "name": name,
            "type": "string",
            "description": f"Whether {meaning}.",
            "jsonPath": f'.status.conditions[?(@.type=="{name}")].status',
        }
        for name, meaning in _CONDITIONS.items()
    ]
    problem = '.status.conditions[?(@.status=="False")].message'
    return [
        *columns,
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Problem", "type": "string", "priority": 1, "jsonPath": problem},
    ]
