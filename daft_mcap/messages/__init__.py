"""Content: payloads to typed Arrow columns, from the schemas that a recording carries. No I/O."""

from daft_mcap.messages.decoder import Decoder
from daft_mcap.messages.encodings import needs_sample, open_decoder, refine, schema_of
from daft_mcap.messages.faults import PayloadError, SchemaError
from daft_mcap.messages.selection import FieldPath
from daft_mcap.messages.union import conform, unite

__all__ = [
    "Decoder",
    "FieldPath",
    "PayloadError",
    "SchemaError",
    "conform",
    "needs_sample",
    "open_decoder",
    "refine",
    "schema_of",
    "unite",
]
