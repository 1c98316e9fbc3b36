"""Real recordings, against the `mcap` reader with rosbags, the protobuf library and `json`."""

import json
import math
import struct
from collections import defaultdict
from functools import cache
from io import BytesIO

import pytest
import zstandard
from mcap.reader import NonSeekingReader
from mcap_protobuf.decoder import DecoderFactory
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore

import daft_mcap as dm
from tests.support.typed_messages import plain, proto_plain

UNREADABLE = {
    ("pj_bad_schema.mcap", "/bad/data"): "ros2msg",
    ("pj_unsupported_encoding.mcap", "/proto/data"): "proto schema",
    ("rosbag2_unknown_encoding.mcap", "/test_topic"): "wrong_format",
    ("rosbag2_unknown_encoding.mcap", "/array_topic"): "wrong_format",
}


def stamped_value(payload):
    """No library reads this file: its writer aligned the last number from before the header."""
    sec, nanosec, frame_id, value = struct.unpack("<4xiI4x6s2xd", payload)
    return {"header": {"sec": sec, "nanosec": nanosec, "frame_id": frame_id.decode()}, "value": value}


@cache
def oracle(encoding, name, schema_encoding, data):
    if encoding == "json":
        return json.loads
    if name == "test_msgs/StampedValue":
        return stamped_value
    store, text = get_typestore(Stores.EMPTY), data.decode()
    name = f"{name.partition('/')[0]}/msg/{name.rpartition('/')[2]}"
    if schema_encoding == "omgidl":
        store.register(get_types_from_idl(f"module {name.partition('/')[0]} {{ module msg {{ {text} }}; }};"))
    elif "\n---\n" in text:
        store, (request, response) = get_typestore(Stores.ROS2_JAZZY), text.split("\n---\n")
        event = "service_msgs/ServiceEventInfo info\nRequest[] request\nResponse[] response"
        for own, part in ((name, event), ("test_msgs/msg/Request", request), ("test_msgs/msg/Response", response)):
            store.register(get_types_from_msg(part, own))
    else:
        store.register(get_types_from_msg(text, name))
    deserialize = store.deserialize_ros1 if encoding == "ros1" else store.deserialize_cdr
    return lambda payload: plain(deserialize(payload, name))


def expected_rows(file):
    data = file.read_bytes()
    data = zstandard.ZstdDecompressor().stream_reader(data).read() if file.suffix == ".zstd" else data
    topics, protobuf = defaultdict(list), DecoderFactory()
    for schema, channel, message in NonSeekingReader(BytesIO(data)).iter_messages():
        if (file.name, channel.topic) in UNREADABLE:
            continue
        if channel.message_encoding == "protobuf":
            value = proto_plain(protobuf.decoder_for("protobuf", schema)(message.data))
        else:
            value = oracle(channel.message_encoding, schema.name, schema.encoding, schema.data)(message.data)
        times = {"path": str(file), "log_time": message.log_time, "publish_time": message.publish_time}
        topics[channel.topic].append(times | ({} if value is True else value))
    return topics


def same(found, expected):
    if isinstance(found, bytes) and isinstance(expected, list):
        # rosbags reads ROS 2's `byte` as signed.
        return found == bytes(number % 256 for number in expected)
    if isinstance(found, dict):
        return found.keys() == expected.keys() and all(same(found[key], expected[key]) for key in found)
    if isinstance(found, list):
        return len(found) == len(expected) and all(map(same, found, expected))
    return found == expected or (isinstance(found, float) and math.isnan(found) and math.isnan(expected))


def test_every_typed_value_equals_an_independent_decoders(shared_data):
    compared = 0
    for file in sorted((shared_data / "recordings").rglob("*.mcap*")):
        if file.name != "keelson_crlf_mangled.mcap":
            for topic, rows in expected_rows(file).items():
                found = dm.read_topic(file, topic).to_pylist()
                assert len(found) == len(rows), (file.name, topic)
                for row, expected in zip(found, rows, strict=True):
                    assert same(row, expected), (file.name, topic, row, expected)
                compared += len(rows)
    assert compared > 25_000


@pytest.mark.parametrize(("name", "topic"), UNREADABLE)
def test_a_topic_with_no_typed_form_is_an_error_that_names_the_file_topic_and_encoding(shared_data, name, topic):
    with pytest.raises(dm.McapError, match=f"{name}: {topic} .*{UNREADABLE[name, topic]}"):
        dm.read_topic(shared_data / "recordings" / name, topic)


def test_a_split_bag_is_one_recording(shared_data):
    bag = shared_data / "recordings" / "rosbag2_split_wbag"
    rows = [row | {"path": str(bag)} for file in sorted(bag.glob("*.mcap")) for row in expected_rows(file)["AAA"]]
    assert dm.read_topic(bag, "AAA").to_pylist() == sorted(rows, key=lambda row: row["log_time"])
