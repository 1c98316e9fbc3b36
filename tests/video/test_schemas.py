"""A camera message is read by the schema in its file, whatever today's definition says."""

import base64
import json

import numpy as np
import pytest

import daft_mcap as dm
from tests.support.pictures import still
from tests.support.recordings import CAMERA, SECOND, T0, Topic, cdr, proto, ros1, write
from tests.support.transports import bars
from tests.support.typed_messages import channel, concatenate, flatc, proto_channel, proto_files

pytestmark = pytest.mark.filterwarnings("error::daft_mcap.McapWarning")
PIXELS, STAMP = bars(4, 8), T0 - 5 * SECOND // 100
SEC, NSEC = divmod(STAMP, SECOND)
DATA, PNG = PIXELS.tobytes(), still(PIXELS, "png")
TIME = [("I", SEC), ("I", NSEC)]


def _protobuf(name, **fields):
    """Fields are numbered in the order given. Each is its type and its value."""
    stamp = 'TYPE_MESSAGE type_name: ".google.protobuf.Timestamp"'
    fields = {**fields, "timestamp": (stamp, proto(1, SEC) + proto(2, NSEC))}
    described = "".join(
        f'field {{name: "{field}" number: {number} label: LABEL_OPTIONAL type: {kind}}}'
        for number, (field, (kind, _)) in enumerate(fields.items(), 1)
    )
    file = f"""name: "a.proto" package: "foxglove" dependency: "google/protobuf/timestamp.proto" syntax: "proto3"
        message_type {{name: "{name}" {described}}}"""
    payload = b"".join(proto(number, value) for number, (_, value) in enumerate(fields.values(), 1))
    return proto_channel(proto_files(file), f"foxglove.{name}"), payload


def _raw_protobuf(kind, height, width):
    return _protobuf(
        "RawImage",
        data=("TYPE_BYTES", DATA),
        height=(kind, height),
        width=(kind, width),
        encoding=("TYPE_STRING", b"rgb8"),
    )


def _flatbuffer(time):
    schema = f"""namespace foxglove; {time} Time {{ nsec: uint32; sec: uint32; }}
        table RawImage {{ data: [ubyte]; encoding: string; height: ushort; width: ulong; timestamp: Time; }}
        root_type RawImage;"""
    message = {"data": list(DATA), "encoding": "rgb8", "height": 4, "width": 8, "timestamp": {"sec": SEC, "nsec": NSEC}}
    described, [payload] = flatc(schema, "foxglove.RawImage", message)
    return described, payload


def _ros2(definition, *values):
    schema = concatenate(definition, builtin_interfaces__Time="int32 sec\nuint32 nanosec")
    return channel("ros2msg", schema, "foxglove_msgs/msg/CompressedImage"), cdr(*values)


def _padded(described, payload):
    return described, payload + bytes(-len(payload) % 8)


def _idl(annotation, header):
    schema = f"""module foxglove {{ @final struct Time {{ uint32 sec; uint32 nsec; }};
        {annotation} struct CompressedImage {{ Time timestamp; string format; sequence<uint8> data; }}; }};"""
    body = cdr(*TIME, "png", PNG)[4:]
    length = len(body).to_bytes(4, "little") if annotation else b""
    return channel("omgidl", schema, "foxglove::CompressedImage"), header + length + body


def _json():
    message = {"header": {"stamp": {"secs": SEC, "nsecs": NSEC}}, "data": base64.b64encode(PNG).decode()}
    return channel("jsonschema", "{}", "sensor_msgs/CompressedImage"), json.dumps(message).encode()


_OLD = "builtin_interfaces/Time timestamp\nuint8[] data\nstring format"
_LONGER = "float64[] gains\nuint8[] thumbnail\nuint8[] data\nbuiltin_interfaces/Time timestamp"
CASES = {
    "protobuf, other numbers": lambda: _protobuf(
        "CompressedImage", data=("TYPE_BYTES", PNG), format=("TYPE_STRING", b"png")
    ),
    "protobuf, other types": lambda: _raw_protobuf("TYPE_UINT32", 4, 8),
    "protobuf, zigzag": lambda: _raw_protobuf("TYPE_SINT32", 8, 16),
    "flatbuffer, other slots": lambda: _flatbuffer("struct"),
    "flatbuffer, a table of time": lambda: _flatbuffer("table"),
    "cdr, no frame_id": lambda: _ros2(_OLD, *TIME, PNG, "png"),
    "cdr, padded": lambda: _padded(*_ros2(_OLD, *TIME, PNG, "png")),
    "cdr, more fields": lambda: _ros2(_LONGER, ("I", 1), ("d", 2.5), bytes(999), PNG, *TIME),
    "cdr, more fields, padded": lambda: _padded(*_ros2(_LONGER, ("I", 1), ("d", 2.5), bytes(995), PNG, *TIME)),
    "idl": lambda: _idl("", b"\0\1\0\0"),
    "idl, delimited": lambda: _idl("@appendable", b"\0\x09\0\0"),
    "ros1, other order": lambda: (
        channel(
            "ros1msg",
            "uint16 width\nuint16 height\nuint8[] data\nstring encoding\ntime timestamp",
            "foxglove_msgs/RawImage",
        ),
        ros1(("H", 8), ("H", 4), DATA, "rgb8", *TIME),
    ),
    "json, rosbridge's stamp": _json,
}


@pytest.mark.parametrize("case", CASES)
def test_the_files_own_schema_decides_where_the_picture_and_its_stamp_lie(tmp_path, case):
    one, payload = CASES[case]()
    topic = Topic(CAMERA, [(T0, payload)], one.schema_name, one.message_encoding, one.schema_data, one.schema_encoding)
    path = write(tmp_path / "x.mcap", topic)
    [row] = dm.read_samples(path, {"x": dm.VideoField(CAMERA, clock="header")}, 10, include_times=True).to_pylist()
    np.testing.assert_array_equal(row["x"], PIXELS)
    assert row["time:x"] == STAMP
