"""Schemas and payloads in each encoding, made by the encodings' own tools."""

import json
import shutil
import subprocess
import tempfile
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2
from mcap.writer import Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from daft_mcap import Limits
from daft_mcap.container import Channel
from daft_mcap.messages import open_decoder

SEPARATOR = "=" * 80
_MESSAGE_ENCODINGS = {
    "ros2msg": "cdr",
    "ros2idl": "cdr",
    "omgidl": "cdr",
    "ros1msg": "ros1",
    "jsonschema": "json",
    "": "json",
}


def channel(schema_encoding, schema, name="pkg/msg/Top"):
    data = schema.encode() if isinstance(schema, str) else schema
    return Channel(1, "/topic", _MESSAGE_ENCODINGS.get(schema_encoding, schema_encoding), name, schema_encoding, data)


def binary(payloads):
    """A slice of a longer array, as the scan's batches are."""
    return pa.array([b"before", *payloads, b"after"], pa.large_binary())[1:-1]


def decode(channel, payloads, fields=None, limits=None):
    decoder = open_decoder(channel, limits or Limits(), binary(payloads))
    batch = decoder.decode(binary(payloads), fields)
    batch.validate(full=True)
    assert len(batch) == len(payloads)
    assert fields is not None or batch.schema == decoder.schema
    return batch.to_pylist()


def concatenate(top, **others):
    """A ROS schema. `pkg__Type` is `pkg/Type`."""
    return top + "".join(f"\n{SEPARATOR}\nMSG: {name.replace('__', '/')}\n{text}" for name, text in others.items())


def ros_store(name, schema):
    store = get_typestore(Stores.EMPTY)
    store.register(get_types_from_msg(schema, name))
    return store


def plain(value):
    """A message from rosbags, as `to_pylist` would give it."""
    if is_dataclass(value):
        names = [one.name for one in fields(value) if not one.name.isupper() and one.name != "__msgtype__"]
        return {
            name: plain(getattr(value, name)) for name in names if name != "structure_needs_at_least_one_member"
        } or True
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.dtype == np.uint8 else value.tolist()
    return [plain(element) for element in value] if isinstance(value, list) else value


def proto_files(*texts):
    """Descriptors from their text format, after Timestamp's."""
    files = [descriptor_pb2.FileDescriptorProto.FromString(timestamp_pb2.DESCRIPTOR.serialized_pb)]
    return files + [text_format.Parse(text, descriptor_pb2.FileDescriptorProto()) for text in texts]


def proto_channel(files, name):
    return channel("protobuf", descriptor_pb2.FileDescriptorSet(file=files).SerializeToString(), name)


def proto_class(files, name):
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def proto_plain(message):
    """A message from the library, as `to_pylist` would give it."""
    row = {}
    for field in message.DESCRIPTOR.fields:
        value, convert = getattr(message, field.name), proto_plain if field.message_type else lambda value: value
        if field.is_repeated:
            row[field.name] = list(map(convert, value))
        else:
            row[field.name] = None if field.has_presence and not message.HasField(field.name) else convert(value)
    return row


def proto_payloads(files, name, *texts):
    kind = proto_class(files, name)
    return [text_format.Parse(text, kind()).SerializeToString(deterministic=True) for text in texts]


def flatc(schema, name, *messages):
    """A channel and its payloads, from the FlatBuffers compiler."""
    binary_schema, *payloads = _run_flatc(schema, tuple(map(json.dumps, messages)))
    return channel("flatbuffer", binary_schema, name), payloads


@cache
def _run_flatc(schema, messages):
    if not shutil.which("flatc"):
        pytest.skip("flatc, the FlatBuffers compiler, is not on PATH")
    with tempfile.TemporaryDirectory() as name:
        folder, names = Path(name), [f"{place}.json" for place in range(len(messages))]
        for file, text in zip(["schema.fbs", *names], [schema, *messages], strict=True):
            (folder / file).write_text(text)
        subprocess.run(["flatc", "--no-warnings", "-b", "--schema", "schema.fbs"], cwd=folder, check=True)
        subprocess.run(["flatc", "--no-warnings", "-b", "schema.fbs", *names], cwd=folder, check=True)
        return [
            (folder / file).read_bytes() for file in ["schema.bfbs", *(one.replace("json", "bin") for one in names)]
        ]


def write_streams(path, *streams, chunk_size=1 << 20):
    """Each stream is a channel and its `(log time, payload)` pairs. Publish times are one less."""
    with open(path, "wb") as file:
        writer, messages = Writer(file, chunk_size=chunk_size), []
        writer.start()
        for one, pairs in streams:
            schema = one.schema_encoding and writer.register_schema(
                one.schema_name, one.schema_encoding, one.schema_data
            )
            channel_id = writer.register_channel(one.topic, one.message_encoding, schema or 0)
            messages += [(time, channel_id, payload) for time, payload in pairs]
        for time, channel_id, payload in sorted(messages, key=lambda message: message[0]):
            writer.add_message(channel_id, time, payload, max(time - 1, 0))
        writer.finish()
    return str(path)


def json_stream(messages, topic="/topic"):
    """`messages` are `(log time, value)` pairs, for a channel with no schema."""
    return replace(channel("", ""), topic=topic), [(time, json.dumps(value).encode()) for time, value in messages]
