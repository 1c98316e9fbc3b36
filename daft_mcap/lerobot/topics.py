"""The topic and message type that each feature gets in a recording."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from foxglove_schemas_protobuf.JointStates_pb2 import JointStates
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from google.protobuf.descriptor import FileDescriptor

from daft_mcap.lerobot.info import Feature
from daft_mcap.timeline.units import SECOND

METADATA = "lerobot"
"""The name of the metadata record that holds the task, and says which topic is which feature."""
METADATA_FORMAT = 1
TASK_TOPIC = "/task"

_JOINTS = re.compile(r"(^|[._])(state|actions?|joints?|qpos)($|[._])")
_Field = descriptor_pb2.FieldDescriptorProto
_VALUE_TYPES = {
    "Floats": _Field.TYPE_DOUBLE,
    "Integers": _Field.TYPE_SINT64,
    "Unsigned": _Field.TYPE_UINT64,
    "Booleans": _Field.TYPE_BOOL,
    "Texts": _Field.TYPE_STRING,
}
"""For what Foxglove has no schema: `lerobot.<name>`, with a `timestamp` and a list of `values`."""


@dataclass(frozen=True)
class Stream:
    """A channel. `messages` yields a row's place and its message, which lacks only its `timestamp`."""

    topic: str
    kind: Any
    messages: Iterator[tuple[int, Any]]
    about: Mapping[str, object]
    """What turns it back into the feature."""


def topic_of(key: str) -> str:
    return "/" + key.replace(".", "/")


def serialised(message: Any, time_ns: int) -> bytes:
    message.timestamp.seconds, message.timestamp.nanos = divmod(time_ns, SECOND)
    return bytes(message.SerializeToString())


@cache
def schema_of(kind: Any) -> bytes:
    def needed(file: FileDescriptor) -> list[FileDescriptor]:
        return [*(earlier for dependency in file.dependencies for earlier in needed(dependency)), file]

    files = descriptor_pb2.FileDescriptorSet()
    for file in dict.fromkeys(needed(kind.DESCRIPTOR.file)):
        file.CopyToProto(files.file.add())
    return bytes(files.SerializeToString())


@cache
def _values_type(name: str) -> Any:
    pool, stamp = descriptor_pool.DescriptorPool(), timestamp_pb2.DESCRIPTOR
    pool.AddSerializedFile(stamp.serialized_pb)
    file = descriptor_pb2.FileDescriptorProto(
        name=f"lerobot/{name}.proto", package="lerobot", syntax="proto3", dependency=[stamp.name]
    )
    fields = file.message_type.add(name=name).field
    fields.add(name="timestamp", number=1, type=_Field.TYPE_MESSAGE, type_name=".google.protobuf.Timestamp")
    fields.add(name="values", number=2, type=_VALUE_TYPES[name], label=_Field.LABEL_REPEATED)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"lerobot.{name}"))


def _flat(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flat(item)] if isinstance(value, list) else [value]


def feature_stream(key: str, feature: Feature | None, values: pa.ChunkedArray) -> Stream:
    """A null row has no message. A value of several axes is flattened, and one that is no number is text or JSON."""
    leaf, depth = values.type, 0
    while pa.types.is_large_list(leaf):
        leaf, depth = leaf.value_type, depth + 1
    rows = [(row, value) for row, value in enumerate(values.to_pylist()) if value is not None]
    names = feature.names if feature and feature.names and len(set(feature.names)) == len(feature.names) else None
    is_float = pa.types.is_floating(leaf)

    def stream(kind: Any, make: Callable[[Any], Any], dtype: str) -> Stream:
        about = {"dtype": dtype, "names": names, "select": "joints.position" if kind is JointStates else "values"}
        return Stream(topic_of(key), kind, ((row, make(value)) for row, value in rows), about)

    def numbers(value: Any) -> list[Any]:
        return [(math.nan if is_float else 0) if number is None else number for number in _flat(value)]

    def joints(value: Any) -> Any:
        message, positions = JointStates(), numbers(value)
        own = names if names and len(names) == len(positions) else map(str, range(len(positions)))
        for name, position in zip(own, positions, strict=True):
            message.joints.add(name=name, position=position)
        return message

    if not (is_float or pa.types.is_integer(leaf) or pa.types.is_boolean(leaf)):
        texts = _values_type("Texts")
        return stream(
            texts, lambda v: texts(values=[v if isinstance(v, str) else json.dumps(v, default=repr)]), "string"
        )
    dtype = np.dtype(leaf.to_pandas_dtype())
    if is_float and depth <= 1 and _JOINTS.search(key):
        return stream(JointStates, joints, dtype.name)
    kind = _values_type({"f": "Floats", "i": "Integers", "u": "Unsigned", "b": "Booleans"}[dtype.kind])
    return stream(kind, lambda value: kind(values=numbers(value)), dtype.name)


def task_stream(tasks: list[str | None]) -> Stream:
    """A message wherever the text changes."""
    kind = _values_type("Texts")
    changes = ((row, text) for row, text in enumerate(tasks) if text and (not row or text != tasks[row - 1]))
    return Stream(TASK_TOPIC, kind, ((row, kind(values=[text])) for row, text in changes), {})
