"""The ways in which a schema or a payload can be unusable."""

from __future__ import annotations

from daft_mcap.errors import McapError
from daft_mcap.limits import Limits, enforce

# Types that each name the next twice make 2^depth columns from a few lines of text.
MAX_FIELDS = 20_000

OVERRUN = "it ends before the fields and lengths that it states"


class SchemaError(McapError):
    """A channel's messages cannot be given types."""


class PayloadError(McapError):
    """A message's bytes are not what its channel says they are."""


class MalformedPayload(Exception):
    """The bare cause, raised by a parser. `Decoder` and `open_decoder` add the topic and the way out."""


def check_depth(depth: int, limits: Limits) -> None:
    enforce(limits, "max_schema_depth", depth, "the nesting of its types")


def check_field_count(count: int) -> None:
    if count > MAX_FIELDS:
        raise MalformedPayload(f"its types expand to more than {MAX_FIELDS:,} fields")
