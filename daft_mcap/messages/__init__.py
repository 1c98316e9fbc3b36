"""Payloads to typed Arrow columns, from the schemas that a recording carries. No I/O."""

# ruff: noqa: F401
from daft_mcap.messages.decoder import Decoder
from daft_mcap.messages.encodings import (
    needs_sample,
    open_decoder,
    refine,
    schema_of,
    shape_of,
    with_float_numbers,
    with_shape,
)
from daft_mcap.messages.errors import PayloadError, SchemaError
from daft_mcap.messages.schema_union import conform, unite
from daft_mcap.messages.schemas.json_schema import Shape
from daft_mcap.messages.selection import FieldPath
