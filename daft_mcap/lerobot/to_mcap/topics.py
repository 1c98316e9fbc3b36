"""The topic and message type that each feature gets in a recording."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from foxglove_schemas_protobuf.JointStates_pb2 import JointStates
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.message import DecodeError

from daft_mcap.container import Channel, Recording
from daft_mcap.lerobot.info import Feature
from daft_mcap.lerobot.outputs import UnfitError
from daft_mcap.samples.dtypes import is_number, numpy_dtype
from daft_mcap.timeline.slots import Rate
from daft_mcap.timeline.ticks import tick_times
from daft_mcap.timeline.units import SECOND

TASK_TOPIC = "/task"
TIMESTAMP_TOPIC = "/timestamp"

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
class FeatureTopic:
    """A channel. `messages` yields a row's index and its message, which lacks only its `timestamp`."""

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


def _shape(values: pa.ChunkedArray) -> tuple[int, ...] | None:
    """Of nested lists, where all have the same."""
    shape, lists = list[int](), values.drop_null().combine_chunks()
    while pa.types.is_large_list(lists.type):
        if len(sides := set(lists.value_lengths().to_pylist())) != 1 or None in sides:
            return None
        shape, lists = [*shape, *sides], lists.flatten()
    return tuple(shape)


def feature_topic(key: str, feature: Feature | None, values: pa.ChunkedArray) -> FeatureTopic:
    """A null row has no message. A value of several axes is flattened, and one that is no array is text or JSON."""
    leaf, depth = values.type, 0
    while pa.types.is_large_list(leaf):
        leaf, depth = leaf.value_type, depth + 1
    rows = [(row, value) for row, value in enumerate(values.to_pylist()) if value is not None]
    names = feature.names if feature and feature.names and len(set(feature.names)) == len(feature.names) else None
    is_float, shape = pa.types.is_floating(leaf), _shape(values) if depth > 1 else ()

    def topic(kind: Any, make: Callable[[Any], Any], dtype: str) -> FeatureTopic:
        about = {"dtype": dtype, "names": names, "select": "joints.position" if kind is JointStates else "values"}
        return FeatureTopic(topic_of(key), kind, ((row, make(value)) for row, value in rows), {**about, "shape": shape})

    def numbers(value: Any) -> list[Any]:
        return [(math.nan if is_float else 0) if number is None else number for number in _flat(value)]

    def joints(value: Any) -> Any:
        message, positions = JointStates(), numbers(value)
        own = names if names and len(names) == len(positions) else map(str, range(len(positions)))
        for name, position in zip(own, positions, strict=True):
            message.joints.add(name=name, position=position)
        return message

    if shape is None or not is_number(leaf):
        texts = _values_type("Texts")
        return topic(
            texts, lambda v: texts(values=[v if isinstance(v, str) else json.dumps(v, default=repr)]), "string"
        )
    dtype = numpy_dtype(leaf)
    if is_float and depth <= 1 and _JOINTS.search(key):
        return topic(JointStates, joints, dtype.name)
    kind = _values_type({"f": "Floats", "i": "Integers", "u": "Unsigned", "b": "Booleans"}[dtype.kind])
    return topic(kind, lambda value: kind(values=numbers(value)), dtype.name)


def feature_values(recording: Recording, channel: Channel, payloads: Iterable[memoryview]) -> list[list[Any]]:
    """The flat values of messages that `feature_topic` or `task_topic` made."""
    try:
        if channel.schema_name == JointStates.DESCRIPTOR.full_name:
            return [[joint.position for joint in JointStates.FromString(bytes(data)).joints] for data in payloads]
        kind = _values_type(channel.schema_name.removeprefix("lerobot."))
        return [list(kind.FromString(bytes(data)).values) for data in payloads]
    except (DecodeError, KeyError):
        message = f"{channel.topic} does not hold what its metadata says. Convert its episode again."
        raise UnfitError(message, path=recording.path) from None


def log_times_at(timestamps: np.ndarray, fps: float) -> np.ndarray:
    """A timestamp that is a frame's time but for float32's rounding gets that time exactly."""
    seconds = timestamps.astype(np.float64)
    ticks = np.round(seconds * fps)
    on_tick = np.abs(ticks / fps - seconds) <= np.minimum(1e-6 + seconds * 2e-7, 0.01 / fps)
    exact = tick_times(Rate.of("fps", fps), ticks.astype(np.int64))
    return np.where(on_tick, exact, np.round(seconds * SECOND).astype(np.int64))


def timestamps_at(log_times: np.ndarray, fps: float) -> np.ndarray:
    ticks = np.round(log_times / SECOND * fps)
    on_tick = tick_times(Rate.of("fps", fps), ticks.astype(np.int64)) == log_times
    return np.where(on_tick, ticks / fps, log_times / SECOND).astype(np.float32)


def task_topic(tasks: list[str | None]) -> FeatureTopic:
    """A message wherever the text changes."""
    kind = _values_type("Texts")
    changes = ((row, text) for row, text in enumerate(tasks) if text and (not row or text != tasks[row - 1]))
    return FeatureTopic(TASK_TOPIC, kind, ((row, kind(values=[text])) for row, text in changes), {})
