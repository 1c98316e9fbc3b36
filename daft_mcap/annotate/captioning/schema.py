"""Holds a model's answers to a JSON schema, as values of one Arrow type."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

import jsonschema
import pyarrow as pa
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from daft_mcap.annotate.captioning.backend import Failure
from daft_mcap.limits import LimitError, Limits
from daft_mcap.messages.errors import MalformedPayload
from daft_mcap.messages.schemas.json_schema import ELEMENT, SchemaReader, Shape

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

_LIMITS = Limits(max_schema_depth=32)
_TOO_DEEP = "schema is recursive or too deep for a column."


class AnswerSchema:
    """`dtype` is a struct of the schema's properties, then `error`."""

    def __init__(self, text: str) -> None:
        schema = json.loads(text)
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        try:
            kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise ValueError(f"schema is not a valid JSON schema: at {error.json_path}, {error.message}.") from None
        try:
            answer = _column_type(_StrictSchemaReader(schema, _LIMITS).shape(schema), "$")
        except (LimitError, MalformedPayload):
            raise ValueError(_TOO_DEEP) from None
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


class _StrictSchemaReader(SchemaReader):
    """No examples will follow, so a reference that leads nowhere or in a circle is an error."""

    def shape(self, schema: Any, depth: int = 1, references: tuple[str, ...] = ("#",)) -> Shape:
        # Beside "$ref" or "type", other keywords only narrow the values, and the validator sees to that.
        if isinstance(schema, dict) and schema.keys() & {"$ref", "type"}:
            keys = ["$ref"] if "$ref" in schema else ["type", "properties", "items"]
            schema = {key: schema[key] for key in keys if key in schema}
        return super().shape(schema, depth, references)

    def referenced(self, reference: str, depth: int, references: tuple[str, ...]) -> Shape:
        if reference in references:
            raise ValueError(_TOO_DEEP)
        try:
            target = Registry().resolver_with_root(DRAFT202012.create_resource(self.root)).lookup(reference)
        except Unresolvable:
            raise ValueError(f'schema: "$ref" must point inside the schema, and {reference!r} does not.') from None
        return self.shape(target.contents, depth, (*references, reference))


def _column_type(shape: Shape, where: str) -> pa.DataType:
    if shape.is_json_text or shape.children.get(ELEMENT) == Shape():
        raise ValueError(
            f"schema: {where} must have one type (or that and null), so that it can be a column. "
            'An object needs "properties", and an array "items".'
        )
    if shape.kind == "array":
        return pa.large_list(_column_type(shape.children[ELEMENT], f"{where}[]"))
    fields = {name: _column_type(child, f"{where}.{name}") for name, child in shape.children.items()}
    return pa.struct(fields) if fields else shape.type
