"""The message types that carry pictures, and how to get a packet out of each."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import pyarrow as pa

from daft_mcap.container import Channel, Messages
from daft_mcap.errors import McapError
from daft_mcap.limits import Limits
from daft_mcap.video.track import Packet
from daft_mcap.video.wire import READERS, WIRE_ERRORS, Field, Values, protobuf_fields

_HEADER, _TIME = Field("header", "header"), Field("timestamp", "time", 1)
_FFMPEG = (
    _HEADER,
    Field("columns", "i"),
    Field("rows", "i"),
    Field("format", "text"),
    Field("pts", "Q"),
    Field("flags", "B"),
)

_LAYOUTS: dict[str, Sequence[Field]] = {
    "foxglove/CompressedVideo": (
        _TIME,
        Field("frame_id", "text", 2),
        Field("data", "bytes", 3),
        Field("format", "text", 4),
    ),
    "foxglove/CompressedImage": (
        _TIME,
        Field("frame_id", "text", 4),
        Field("data", "bytes", 2),
        Field("format", "text", 3),
    ),
    "foxglove/RawImage": (
        _TIME,
        Field("frame_id", "text", 7),
        Field("width", "I", 2),
        Field("height", "I", 3),
        Field("encoding", "text", 4),
        Field("step", "I", 5),
        Field("data", "bytes", 6),
    ),
    "sensor/CompressedImage": (_HEADER, Field("format", "text"), Field("data", "bytes")),
    "sensor/Image": (
        _HEADER,
        Field("height", "I"),
        Field("width", "I"),
        Field("encoding", "text"),
        Field("is_bigendian", "B"),
        Field("step", "I"),
        Field("data", "bytes"),
    ),
    "ffmpeg_image_transport/FFMPEGPacket": (*_FFMPEG, Field("is_bigendian", "B"), Field("data", "bytes")),
}
_PACKAGE_AND_TYPE = re.compile(r"(\w+?)(?:_msgs)?(?:/|\.|::)(?:msg(?:/|\.|::))?(\w+)")
_BARE = {"h264", "h265", "hevc", "vp9", "av1", "jpeg", "png"}


def _kind(channel: Channel) -> str:
    match = _PACKAGE_AND_TYPE.fullmatch(channel.schema_name)
    return f"{match[1]}/{match[2]}" if match else ""


def is_camera(channel: Channel) -> bool:
    return _kind(channel) in _LAYOUTS and channel.message_encoding in READERS


def is_video_type(channel: Channel) -> bool:
    """Whether the type rules out depth, so that no payload need be sampled."""
    return _kind(channel).endswith(("/CompressedVideo", "/FFMPEGPacket"))


@lru_cache(maxsize=1024)
def _opener(channel: Channel, limits: Limits) -> Callable[[memoryview], Values]:
    encoding, layout = channel.message_encoding, _LAYOUTS.get(_kind(channel))
    if layout and encoding in READERS and (layout[0] is _TIME or encoding in ("cdr", "ros1", "json")):
        # The first version of this message has no `is_bigendian`.
        if (
            layout[:2] == _FFMPEG[:2]
            and (encoding == "ros1" or channel.schema_data)
            and b"is_bigendian" not in channel.schema_data
        ):
            layout = (*_FFMPEG, layout[-1])
        return partial(READERS[encoding], fields=layout)  # type: ignore[call-arg]
    if encoding == "json":
        return partial(READERS[encoding], fields=[_TIME, *_LAYOUTS["sensor/Image"], Field("format", "text")])  # type: ignore[call-arg]
    if encoding in READERS and channel.schema_data and (typed := _by_schema(channel, limits)):
        return typed
    return _longest_field if encoding == "protobuf" else _whole


def _whole(payload: memoryview) -> Values:
    return {"data": payload}


def _longest_field(payload: memoryview) -> Values:
    return {"data": max((value for value in protobuf_fields(payload).values() if not isinstance(value, int)), key=len)}


def _by_schema(channel: Channel, limits: Limits) -> Callable[[memoryview], Values] | None:
    """For `video_topics`: the picture is the longest bytes field of a type that we do not know."""
    from daft_mcap.messages import open_decoder

    try:
        decoder = open_decoder(channel, limits)
    except McapError:
        return None

    def open_message(payload: memoryview) -> Values:
        payloads = pa.array([bytes(payload)], pa.large_binary())
        try:
            values: Values = decoder.decode(payloads).to_pylist()[0]
            values["stamp"] = decoder.stamps(payloads)[0].as_py() if decoder.stamp_field else None
        except McapError as error:
            raise ValueError(error) from None
        nested = [inner for value in values.values() if isinstance(value, dict) for inner in value.values()]
        values["data"] = max((value for value in [*values.values(), *nested] if isinstance(value, bytes)), key=len)
        return values

    return open_message


def unwrap(channel: Channel, messages: Messages, limits: Limits) -> list[Packet]:
    """A packet for each message of one channel."""
    opener, packets = _opener(channel, limits), []
    numbers = messages.rows[["log_time", "publish_time", "sequence", "position"]].tolist()
    for (log_time, publish_time, sequence, position), payload in zip(numbers, messages.views(), strict=True):
        packet = Packet(log_time, None, publish_time, None, sequence, position)
        try:
            values = opener(payload)
            name = values.get("encoding") or values.get("format") or ""
            packet.format = (
                (name if isinstance(name, str) else str(name[:256], "utf-8", "replace")).strip("\0 ").lower()
            )
            if (stamp := values.get("stamp")) is not None and 0 <= stamp < 1 << 63:
                packet.stamp = stamp
            if "encoding" in values and "width" in values and packet.format not in _BARE:
                height, width, step = (int(values.get(name, 0)) for name in ("height", "width", "step"))
                packet.raw = height, width, step, bool(values.get("is_bigendian"))
            packet.data = memoryview(values["data"])
        except WIRE_ERRORS:
            pass
        packets.append(packet)
    return packets
