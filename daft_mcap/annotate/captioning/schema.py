"""Holds a model's answers to a JSON schema, as values of one Arrow type."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import jsonschema
import pyarrow as pa
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from daft_mcap.annotate.captioning.backend import Failure

# Every string and list is bounded, so that a model that starts to repeat itself still has to finish its answer.
_CAPTION_FIELDS = {
    "summary": {"type": "string", "minLength": 1, "maxLength": 300},
    "action": {"type": "string", "maxLength": 80},
    "objects": {"type": "array", "items": {"type": "string", "maxLength": 40}, "maxItems": 8},
    "outcome": {"type": "string", "enum": ["success", "failure", "in_progress", "unclear"]},
    "quality_problems": {
        "type": "array",
        "items": {"type": "string", "enum": ["blurred", "dark", "overexposed", "occluded", "out_of_view"]},
        "maxItems": 5,
    },
}
DEFAULT_SCHEMA = {
    "type": "object",
    "properties": _CAPTION_FIELDS,
    "required": list(_CAPTION_FIELDS),
    "additionalProperties": False,
}

_SCALARS = {"string": pa.large_string(), "integer": pa.int64(), "number": pa.float64(), "boolean": pa.bool_()}
_KINDS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_MAX_DEPTH = 32


class AnswerSchema:
    """`dtype` is a struct of the schema's properties, then `error`."""

    def __init__(self, text: str) -> None:
        schema = json.loads(text)
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        try:
            kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise ValueError(f"schema is not a valid JSON schema: at {error.json_path}, {error.message}.") from None
        answer = _arrow_type(schema, schema, "$", 0)
        if not pa.types.is_struct(answer) or "error" in answer.names:
            raise ValueError('schema must describe an object with properties, none of them named "error".')
        self.dtype = pa.struct([*answer, ("error", pa.large_string())])
        self._is_default = schema == DEFAULT_SCHEMA
        # An empty registry keeps a "$ref" from being fetched.
        self._validator = kind(schema, registry=Registry())

    def row(self, answer: str | Failure) -> dict[str, Any]:
        """The answer's fields and a null `error`, or an `error` and null fields."""
        value = answer if isinstance(answer, Failure) else self._parse(answer)
        fields = {"error": value.reason} if isinstance(value, Failure) else value
        return dict.fromkeys(self.dtype.names) | fields

    def _parse(self, text: str) -> dict[str, Any] | Failure:
        try:
            value = json.loads(text)
            json.dumps(value, allow_nan=False)
        except (ValueError, RecursionError):
            return Failure(f"The answer is not JSON: {text[:200]!r}")
        if error := jsonschema.exceptions.best_match(self._validator.iter_errors(value)):
            return Failure(f"The answer does not fit the schema: at {error.json_path}, {error.message[-200:]}")
        if self._is_default:
            # No grammar can forbid repeats, and these lists are sets.
            value |= {name: list(dict.fromkeys(value[name])) for name in ("objects", "quality_problems")}
        try:
            return pa.scalar({**value, "error": None}, self.dtype).as_py()
        except (ValueError, TypeError, OverflowError) as error:
            return Failure(f"The answer does not fit its column: {error}")


@lru_cache(maxsize=32)
def answer_schema(text: str) -> AnswerSchema:
    return AnswerSchema(text)


def _arrow_type(node: Any, root: Mapping[str, Any], where: str, depth: int) -> pa.DataType:
    if depth > _MAX_DEPTH:
        raise ValueError("schema is recursive or too deep for a column.")
    node = node if isinstance(node, Mapping) else {}
    if "$ref" in node:
        return _arrow_type(_target(node["$ref"], root), root, where, depth + 1)
    branches = node.get("anyOf") or node.get("oneOf") or node.get("allOf")
    if branches and "type" not in node:
        types = {_arrow_type(branch, root, where, depth + 1) for branch in branches if branch != {"type": "null"}}
    else:
        types = {_type_of_kind(kind, node, root, where, depth) for kind in _kinds(node) - {"null"}}
    if types == {pa.int64(), pa.float64()}:
        return pa.float64()
    if len(types) != 1 or None in types:
        raise ValueError(
            f"schema: {where} must have one type (or that and null), so that it can be a column. "
            'An object needs "properties", and an array "items".'
        )
    return types.pop()


def _kinds(node: Mapping[str, Any]) -> set[str]:
    if "type" in node:
        return {node["type"]} if isinstance(node["type"], str) else set(node["type"])
    if "properties" in node:
        return {"object"}
    return {_KINDS.get(type(value), "") for value in node.get("enum", [node.get("const")])}


def _type_of_kind(kind: str, node: Mapping[str, Any], root: Mapping[str, Any], where: str, depth: int) -> pa.DataType:
    if kind == "array" and "items" in node:
        return pa.large_list(_arrow_type(node["items"], root, f"{where}[]", depth + 1))
    if kind == "object" and node.get("properties"):
        properties = node["properties"].items()
        return pa.struct({name: _arrow_type(child, root, f"{where}.{name}", depth + 1) for name, child in properties})
    return _SCALARS.get(kind)


def _target(reference: str, root: Mapping[str, Any]) -> Any:
    try:
        return Registry().resolver_with_root(DRAFT202012.create_resource(root)).lookup(reference).contents
    except Unresolvable:
        raise ValueError(f'schema: "$ref" must point inside the schema, and {reference!r} does not.') from None
