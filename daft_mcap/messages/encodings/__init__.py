"""The message encodings. To add one, write a module with its `Codec`, and list it here."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pkgutil import resolve_name

import pyarrow as pa

from daft_mcap.container import Channel
from daft_mcap.limits import LimitError, Limits
from daft_mcap.messages.decoder import Codec, Decoder, describe
from daft_mcap.messages.errors import MalformedPayload, SchemaError
from daft_mcap.messages.schemas.json_schema import Shape

# By the names in the MCAP specification's registry: what makes the codec from `(channel, limits)`, and the schema
# encodings that it takes.
_ENCODINGS = {
    "cdr": ("cdr:CdrCodec", ("ros2msg", "ros2idl", "omgidl")),
    "ros1": ("ros1:Ros1Codec", ("ros1msg",)),
    "protobuf": ("protobuf:ProtobufCodec", ("protobuf",)),
    "flatbuffer": ("flatbuffer:FlatbufferCodec", ("flatbuffer",)),
    "json": ("json:JsonCodec.of", ("jsonschema", "")),
}
# Their codecs also have `refined(sample)` and `with_float_numbers()`.
_SAMPLED = ("json",)


def needs_sample(channel: Channel) -> bool:
    """Whether some of the channel's types may show only in its payloads."""
    return channel.message_encoding in _SAMPLED


def schema_of(channel: Channel) -> Channel:
    """Only what decides a channel's types: equal for channels that one decoder reads."""
    return Channel(0, "", channel.message_encoding, channel.schema_name, channel.schema_encoding, channel.schema_data)


def open_decoder(channel: Channel, limits: Limits, sample: pa.LargeBinaryArray | None = None) -> Decoder:
    """The channel's decoder. Parsed schemas are cached by content, so a call per batch is cheap.

    Args:
        channel: Only its topic, encodings and schema count.
        limits: For `max_schema_depth`.
        sample: Payloads to take types from, where `needs_sample`. It is parsed at each call: keep the decoder,
            which can be pickled for such a channel.

    Raises:
        SchemaError: The encoding is unknown, or the schema is absent or broken.
        LimitError: The schema is too deep.
    """
    with _naming(channel):
        decoder = Decoder(channel, _open_codec(schema_of(channel), limits))
    return refine(decoder, sample) if sample is not None and needs_sample(channel) else decoder


def refine(decoder: Decoder, sample: pa.LargeBinaryArray) -> Decoder:
    """A decoder whose types also hold `sample`. Only for a channel that `needs_sample`."""
    with _naming(decoder.channel):
        return Decoder(decoder.channel, decoder.codec.refined(sample))  # type: ignore[attr-defined]


def shape_of(decoder: Decoder) -> Shape:
    """The types that `refine` has found."""
    return decoder.codec.shape  # type: ignore[attr-defined]


def with_shape(decoder: Decoder, shape: Shape) -> Decoder:
    """The same as the decoder that `shape_of` was given."""
    return Decoder(decoder.channel, decoder.codec.with_shape(shape))  # type: ignore[attr-defined]


def with_float_numbers(decoder: Decoder, stamp: tuple[str, ...] = ()) -> Decoder:
    """Takes sampled whole numbers as floats, which later messages may hold. Only for a channel that `needs_sample`.

    Those at `stamp` stay whole, since a float cannot hold a time in nanoseconds.
    """
    return Decoder(decoder.channel, decoder.codec.with_float_numbers(stamp))  # type: ignore[attr-defined]


@contextmanager
def _naming(channel: Channel) -> Iterator[None]:
    try:
        yield
    except (MalformedPayload, RecursionError) as cause:
        raise SchemaError(
            f"{describe(channel)} has no typed form: {cause}. daft_mcap.read gives the topic's messages as bytes."
        ) from None
    except LimitError as cause:
        raise LimitError(f"{describe(channel)}: {cause}") from None


@lru_cache(maxsize=256)
def _open_codec(channel: Channel, limits: Limits) -> Codec:
    encoding = channel.message_encoding
    if encoding not in _ENCODINGS:
        raise MalformedPayload(f"the known message encodings are {', '.join(_ENCODINGS)}")
    maker, schemas = _ENCODINGS[encoding]
    if channel.schema_encoding not in schemas:
        raise MalformedPayload(f"{encoding} messages need a schema in {' or '.join(filter(None, schemas))}")
    return resolve_name(f"{__name__}.{maker}")(channel, limits)
