"""The types of JSON messages, from a JSON Schema and from examples."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce
from itertools import chain
from typing import Any, Literal

import pyarrow as pa

from daft_mcap.limits import Limits
from daft_mcap.messages.errors import check_depth, check_field_count

Kind = Literal["unknown", "boolean", "integer", "unsigned", "number", "string", "base64", "array", "object", "mixed"]

ELEMENT = ""
"""The name of an array's one child."""

_ARROW: dict[Kind, pa.DataType] = {
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "unsigned": pa.uint64(),
    "number": pa.float64(),
    "base64": pa.large_binary(),
}
_KINDS: dict[type, Kind] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_NUMERIC: tuple[Kind, ...] = ("integer", "unsigned", "number")
# An object with more keys than this is a look-up table, whose keys are data.
_MAX_KEYS = 2000


@dataclass(frozen=True)
class Shape:
    """What one field of a message holds. Where no single type does, its column is JSON text."""

    kind: Kind = "unknown"
    children: dict[str, Shape] = field(default_factory=dict)

    @property
    def is_json_text(self) -> bool:
        return self.kind in ("unknown", "mixed") or (self.kind == "object" and not self.children)

    @property
    def type(self) -> pa.DataType:
        if self.kind == "array":
            return pa.large_list(self.children[ELEMENT].type)
        if self.children:
            return pa.struct([(name, child.type) for name, child in self.children.items()])
        return _ARROW.get(self.kind, pa.large_string())

    @property
    def field_count(self) -> int:
        return sum(1 + child.field_count for child in self.children.values())


def merge(old: Shape, new: Shape) -> Shape:
    if "unknown" in (old.kind, new.kind):
        return new if old.kind == "unknown" else old
    if old.kind == new.kind:
        names = {**old.children, **new.children}
        return Shape(
            old.kind, {name: merge(old.children.get(name, Shape()), new.children.get(name, Shape())) for name in names}
        )
    if old.kind in _NUMERIC and new.kind in _NUMERIC:
        return Shape(max(old.kind, new.kind, key=_NUMERIC.index))
    return Shape("base64" if {old.kind, new.kind} == {"base64", "string"} else "mixed")


def observe(values: list[Any], declared: Shape, limits: Limits, depth: int = 1) -> Shape:
    """`declared`, widened to hold `values`, which are all of one field."""
    kinds = {_KINDS[kind] for kind in set(map(type, values)) - {type(None)}}
    values = [value for value in values if value is not None]
    if kinds == {"object"} and declared.kind in ("object", "unknown"):
        check_depth(depth, limits)
        names = dict.fromkeys(chain(declared.children, *values))
        if len(names) > max(_MAX_KEYS, len(declared.children)) or not all(map(is_name, names)):
            return Shape("mixed")
        children = {
            name: observe(
                [value.get(name) for value in values], declared.children.get(name, Shape()), limits, depth + 1
            )
            for name in names
        }
        return Shape("object", children)
    if kinds == {"array"} and declared.kind in ("array", "unknown"):
        elements = [element for value in values for element in value]
        inner = depth + any(isinstance(element, list) for element in elements)
        check_depth(inner - 1, limits)
        return Shape("array", {ELEMENT: observe(elements, declared.children.get(ELEMENT, Shape()), limits, inner)})
    if kinds <= {"integer", "number"} and declared.kind == "integer" and all(map(_is_whole, values)):
        kinds = {"integer"}
    if kinds == {"integer"} and values and not -(2**63) <= min(values) <= max(values) < 2**63:
        kinds = {"unsigned" if min(values) >= 0 and max(values) < 2**64 else "mixed"}
    return reduce(merge, map(Shape, kinds), declared)


def _is_whole(number: float) -> bool:
    return isinstance(number, int) or (number % 1 == 0 and abs(number) <= 2**53)


def is_name(key: str) -> bool:
    """Whether Arrow and Daft can name a field so."""
    return bool(key) and not any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in key)


class SchemaReader:
    """Takes from a JSON Schema what it says of types. What it does not say is left to the examples."""

    def __init__(self, root: Any, limits: Limits) -> None:
        self.root, self._limits, self._visits = root, limits, 0

    def shape(self, schema: Any, depth: int = 1, references: tuple[str, ...] = ("#",)) -> Shape:
        if not isinstance(schema, dict):
            return Shape()
        self._visits += 1
        check_field_count(self._visits)
        parts = [self._typed(kind, schema, depth, references) for kind in _stated_types(schema)]
        if isinstance(reference := schema.get("$ref"), str):
            parts.append(self.referenced(reference, depth, references))
        for keyword in ("allOf", "anyOf", "oneOf"):
            parts += [self.shape(option, depth, references) for option in _as_list(schema.get(keyword))]
        return reduce(merge, parts, Shape())

    def referenced(self, reference: str, depth: int, references: tuple[str, ...]) -> Shape:
        """Only pointers into the schema itself are followed."""
        if reference in references:
            return Shape("mixed")
        target = self.root if reference.startswith("#/") else None
        for step in reference.split("/")[1:]:
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return self.shape(target, depth, (*references, reference))

    def _typed(self, kind: Any, schema: dict[str, Any], depth: int, references: tuple[str, ...]) -> Shape:
        if kind == "object":
            check_depth(depth, self._limits)
            stated = schema.get("properties")
            properties = stated if isinstance(stated, dict) else {}
            is_map = not properties and isinstance(schema.get("additionalProperties"), dict)
            if is_map or not all(map(is_name, properties)):
                return Shape("mixed")
            return Shape("object", {name: self.shape(one, depth + 1, references) for name, one in properties.items()})
        if kind == "array":
            items = _as_list(schema.get("prefixItems")) + _as_list(schema.get("items"))
            inner = depth + any(isinstance(item, dict) and "array" in _stated_types(item) for item in items)
            check_depth(inner - 1, self._limits)
            return Shape(
                "array", {ELEMENT: reduce(merge, (self.shape(item, inner, references) for item in items), Shape())}
            )
        if kind == "string" and schema.get("contentEncoding") == "base64":
            return Shape("base64")
        return Shape(kind) if kind in ("boolean", "integer", "number", "string") else Shape()


def _stated_types(schema: dict[str, Any]) -> list[Any]:
    if "type" in schema:
        return _as_list(schema["type"])
    examples = _as_list(schema.get("enum")) + _as_list(schema.get("const"))
    implied = {_KINDS[type(example)] for example in examples if example is not None}
    return sorted(implied | {kind for kind, key in (("object", "properties"), ("array", "items")) if key in schema})


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
