"""The job that every contender does, and the message types of its recordings."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory, timestamp_pb2

SECOND = 10**9
CAMERAS = ("/camera/front", "/camera/wrist")
JOINTS = "/joint_states"
WINDOW_NS, FPS, SIZE = 3_200_000_000, 10, (256, 256)
GRID = slice(16, None, 32)


def fingerprint(frames: np.ndarray) -> float:
    """The sum of a clip's frames' mean levels, from a sparse grid. It tells whether contenders agree, at no cost."""
    return float(frames[:, GRID, GRID].mean(axis=(1, 2, 3)).sum())


@dataclass(frozen=True)
class CameraType:
    name: str
    descriptors: bytes
    message: Any


@cache
def camera_types() -> dict[str, CameraType]:
    field = descriptor_pb2.FieldDescriptorProto
    layouts = {"CompressedVideo": ("frame_id", "data", "format"), "CompressedImage": ("data", "format", "frame_id")}
    files = descriptor_pb2.FileDescriptorSet()
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    file = files.file.add(
        name="foxglove/cameras.proto", package="foxglove", syntax="proto3", dependency=[files.file[0].name]
    )
    for name, layout in layouts.items():
        fields = file.message_type.add(name=name).field
        fields.add(name="timestamp", number=1, type=field.TYPE_MESSAGE, type_name=".google.protobuf.Timestamp")
        for number, member in enumerate(layout, 2):
            fields.add(name=member, number=number, type=field.TYPE_BYTES if member == "data" else field.TYPE_STRING)
    classes, descriptors = message_factory.GetMessages(list(files.file)), files.SerializeToString()
    return {name: CameraType(f"foxglove.{name}", descriptors, classes[f"foxglove.{name}"]) for name in layouts}


def joint_type() -> tuple[str, str, bytes]:
    fields = "std_msgs/Header header\nstring[] name\nfloat64[] position\nfloat64[] velocity\nfloat64[] effort\n"
    header = "MSG: std_msgs/Header\nbuiltin_interfaces/Time stamp\nstring frame_id\n"
    time = "MSG: builtin_interfaces/Time\nint32 sec\nuint32 nanosec\n"
    return "sensor_msgs/msg/JointState", "ros2msg", ("=" * 80 + "\n").join([fields, header, time]).encode()


def joint_state(time: int) -> bytes:
    positions = [math.sin(time % (100 * SECOND) / SECOND + joint) for joint in range(7)]
    return b"\0\1\0\0" + struct.pack("<iIIB3xII7dII", *divmod(time, SECOND), 1, 0, 0, 7, *positions, 0, 0)
