"""Camera messages of every type, in every encoding."""

import base64
import json
import struct

import flatbuffers

from tests.support.recordings import CAMERA, Topic, cdr, proto, ros1, time_of, varint

SECONDS, NANOSECONDS = 1_600_000_000, 5

# The fields after the stamp and `frame_id`, and their numbers in Protobuf, from the published definitions.
FIELDS = {
    "CompressedVideo": {"frame_id": 2, "data": 3, "format": 4},
    "CompressedImage": {"frame_id": 4, "data": 2, "format": 3},
    "RawImage": {"frame_id": 7, "width": 2, "height": 3, "encoding": 4, "step": 5, "data": 6},
}


def _packed(encoding, *values, header=False, big=False):
    stamp = [("I", SECONDS), ("I", NANOSECONDS)]
    values = [("I", value) if isinstance(value, int) else value for value in values]
    return cdr(*stamp, *values, big=big) if encoding == "cdr" else ros1(*[("I", 7)] * header, *stamp, *values)


def _flatbuffer(values):
    builder = flatbuffers.Builder()
    made = [
        builder.CreateByteVector(v) if isinstance(v, bytes) else builder.CreateString(v) if isinstance(v, str) else None
        for v in values
    ]
    builder.StartObject(len(values) + 1)
    builder.Prep(4, 8)
    builder.PrependUint32(NANOSECONDS)
    builder.PrependUint32(SECONDS)
    builder.PrependStructSlot(0, builder.Offset(), 0)
    for slot, (value, offset) in enumerate(zip(values, made, strict=True), 1):
        builder.PrependUint32Slot(slot, value, 0) if offset is None else builder.PrependUOffsetTRelativeSlot(
            slot, offset, 0
        )
    builder.Finish(builder.EndObject())
    return bytes(builder.Output())


def foxglove(kind, encoding, /, **fields):
    """The schema's name and a payload."""
    values = {name: ({"frame_id": "cam"} | fields)[name] for name in FIELDS[kind]}
    if encoding == "protobuf":
        payload = proto(1, proto(1, SECONDS) + proto(2, NANOSECONDS))
        for name, value in values.items():
            number = FIELDS[kind][name]
            fixed = isinstance(value, int) and varint(number << 3 | 5) + struct.pack("<I", value)
            payload += fixed or proto(number, value.encode() if isinstance(value, str) else value)
    elif encoding == "json":
        stamp = {"timestamp": {"sec": SECONDS, "nsec": NANOSECONDS}}
        payload = json.dumps(stamp | values | {"data": base64.b64encode(values["data"]).decode()}).encode()
    else:
        payload = (
            _flatbuffer(list(values.values())) if encoding == "flatbuffer" else _packed(encoding, *values.values())
        )
    return {"cdr": "foxglove_msgs/msg/", "ros1": "foxglove_msgs/"}.get(encoding, "foxglove.") + kind, payload


def _ros_name(package, kind, encoding):
    return f"{package}/{'msg/' * (encoding == 'cdr')}{kind}"


def ros_compressed(encoding, data, name, big=False):
    return _ros_name("sensor_msgs", "CompressedImage", encoding), _packed(
        encoding, "cam", name, data, header=True, big=big
    )


def ros_image(encoding, data, name, height, width, step, big_endian=False):
    payload = _packed(encoding, "cam", height, width, name, ("B", big_endian), step, data, header=True)
    return _ros_name("sensor_msgs", "Image", encoding), payload


def ffmpeg_packet(encoding, data, name, pts=1):
    order = [("B", 0)] if encoding == "cdr" else []
    payload = _packed(encoding, "cam", 96, 64, name, ("Q", pts), ("B", 0), *order, data, header=True)
    return _ros_name("ffmpeg_image_transport_msgs", "FFMPEGPacket", encoding), payload


def topic_of(encoding, messages):
    """From `(schema name, payload)` pairs, at 30 Hz."""
    return Topic(CAMERA, [(time_of(n), payload) for n, (_, payload) in enumerate(messages)], messages[0][0], encoding)
