"""Recordings of one topic each, written by each encoding's own library, for the typed-message suite."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from mcap.writer import Writer

from benchmarking.harness import CACHE

TOPIC = "/data"
_START_S = 1_735_689_600

_Encode = Callable[[int, int, np.ndarray], bytes]
"""A payload from its stamp's seconds and nanoseconds, and some random numbers."""
_Described = tuple[str, str, str, bytes, _Encode]


def _ros(name: str, ragged: bool = False) -> _Described:
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS2_JAZZY)
    names = [f"panda_joint{joint}" for joint in range(1, 8)]

    def make(kind: str, *fields: object) -> object:
        return store.types[kind.replace("/", "/msg/")](*fields)

    def encode(sec: int, nanosec: int, numbers: np.ndarray) -> bytes:
        header = make("std_msgs/Header", make("builtin_interfaces/Time", sec, nanosec), "base_link")
        if name == "sensor_msgs/msg/Imu":
            turn, spin, push = numbers[:4], numbers[4:7], numbers[7:10]
            vectors = [make("geometry_msgs/Vector3", *values) for values in (spin, push)]
            covariance = np.eye(3).ravel() / 100
            fields = make("geometry_msgs/Quaternion", *turn), covariance, vectors[0], covariance, vectors[1], covariance
        else:
            count = 1 + int(numbers[-1] * 7) if ragged else 7
            fields = names[:count], *numbers[:21].reshape(3, 7)[:, :count]
        return bytes(store.serialize_cdr(store.types[name](header, *fields), name))

    return name, "cdr", "ros2msg", store.generate_msgdef(name, ros_version=2)[0].encode(), encode


def _pose(sec: int, nanosec: int, numbers: np.ndarray) -> dict[str, object]:
    values = numbers.tolist()
    return {
        "timestamp": {"seconds": sec, "nanos": nanosec},
        "frame_id": "base_link",
        "position": dict(zip("xyz", values, strict=False)),
        "orientation": dict(zip("xyzw", values[3:], strict=False)),
    }


def pose_files() -> list:
    """The descriptors of a stamped pose, with its import first."""
    from google.protobuf import descriptor_pb2, text_format, timestamp_pb2

    axes = [f'field {{ name: "{axis}" number: {number} type: TYPE_DOUBLE }}' for number, axis in enumerate("xyzw", 1)]
    text = f"""name: "pose.proto" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
        message_type {{ name: "Vector" {" ".join(axes[:3])} }} message_type {{ name: "Quaternion" {" ".join(axes)} }}
        message_type {{ name: "Pose"
          field {{ name: "timestamp" number: 1 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }}
          field {{ name: "frame_id" number: 2 type: TYPE_STRING }}
          field {{ name: "position" number: 3 type: TYPE_MESSAGE type_name: ".Vector" }}
          field {{ name: "orientation" number: 4 type: TYPE_MESSAGE type_name: ".Quaternion" }} }}"""
    kind = descriptor_pb2.FileDescriptorProto
    return [kind.FromString(timestamp_pb2.DESCRIPTOR.serialized_pb), text_format.Parse(text, kind())]


def pose_class() -> type:
    from google.protobuf import descriptor_pool, message_factory

    return message_factory.GetMessages(pose_files(), descriptor_pool.DescriptorPool())["Pose"]


def _protobuf() -> _Described:
    from google.protobuf.descriptor_pb2 import FileDescriptorSet

    kind, schema = pose_class(), FileDescriptorSet(file=pose_files()).SerializeToString()
    return "Pose", "protobuf", "protobuf", schema, lambda *parts: kind(**_pose(*parts)).SerializeToString()


def _json() -> _Described:
    return "Pose", "json", "jsonschema", b'{"type": "object"}', lambda *parts: json.dumps(_pose(*parts)).encode()


_WORKLOADS: dict[str, Callable[[], _Described]] = {
    "JointState": lambda: _ros("sensor_msgs/msg/JointState"),
    "JointState of varying length": lambda: _ros("sensor_msgs/msg/JointState", ragged=True),
    "Imu": lambda: _ros("sensor_msgs/msg/Imu"),
    "Protobuf": _protobuf,
    "JSON": _json,
}


def recording(workload: str, count: int) -> str:
    """`count` messages at 1 kHz, in zstd chunks of 1 MiB."""
    path = Path(CACHE, "messages", f"{workload.replace(' ', '_')}_{count}.mcap")
    if not path.exists():
        name, encoding, schema_encoding, schema, encode = _WORKLOADS[workload]()
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path.with_suffix(".part"), "wb") as file:
            writer = Writer(file)
            writer.start("ros2" if encoding == "cdr" else "")
            channel = writer.register_channel(TOPIC, encoding, writer.register_schema(name, schema_encoding, schema))
            for place, numbers in enumerate(np.random.default_rng(0).random((count, 22))):
                time = _START_S * 10**9 + place * 10**6
                writer.add_message(channel, time, encode(*divmod(time, 10**9), numbers), time)
            writer.finish()
        path.with_suffix(".part").rename(path)
    return str(path)
