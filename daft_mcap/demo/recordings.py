"""Writes synthetic episodes, as a robot's recorder would."""

from __future__ import annotations

import io
import json
import math
import os
from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from heapq import merge
from pathlib import Path
from typing import Any

import av
import numpy as np
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from mcap.writer import Writer
from rosbags.typesys import Stores, get_typestore

from daft_mcap.demo.arm import JOINTS, ArmMotion
from daft_mcap.demo.scene import Scene
from daft_mcap.lerobot.to_mcap.topics import schema_of
from daft_mcap.runtime import cores, map_on_threads
from daft_mcap.storage import StorageOptions, open_folder

CAMERAS = {"front": "/camera/front/video", "wrist": "/camera/wrist/video"}
STATES, COMMANDS = "/robot/joint_states", "/robot/joint_commands"

_JOINT_STATE = "sensor_msgs/msg/JointState"
_JOINT_HZ = 50
_SECOND = 10**9
# A multiple of 3.2 s, so that the default windows begin with an episode.
_FIRST_START_S = 1_735_689_600
_CUBES = {"red": (240, 68, 68), "green": (62, 208, 112), "yellow": (255, 208, 48), "purple": (168, 108, 250)}

_Message = tuple[int, str, int, bytes]
"""Log time, topic, sequence number and payload."""


def write_episodes(
    folder: str | os.PathLike[str],
    count: int = 4,
    seconds: float = 6.4,
    *,
    size: tuple[int, int] = (320, 320),
    fps: int = 30,
    flaws: bool = False,
) -> Path:
    """Writes `episodes/*.mcap` and `manifest.jsonl` in `folder`, the same on every run, and gives the manifest's path.

    With `flaws`, the light fails in the second episode and the wrist camera drops out in the third.
    """
    out = open_folder(os.fspath(folder), StorageOptions())

    def write(number: int) -> str:
        colour = list(_CUBES)[number % len(_CUBES)]
        episode = ArmMotion(number)
        scene = Scene(episode.plate, _CUBES[colour], size)
        start_ns = (_FIRST_START_S + number * 64 * (math.ceil(seconds / 64) + 1)) * _SECOND
        length_ns = round(seconds * _SECOND)
        flaw = {1: "dark", 2: "dropout"}.get(number) if flaws else None
        streams = [_video(episode, scene, camera, start_ns, length_ns, fps, flaw) for camera in CAMERAS]
        name = f"episodes/episode_{number:03d}.mcap"
        out.put(name, _recording(merge(*streams, _joints(episode, start_ns, length_ns))))
        return json.dumps({"path": name, "task": f"Put the {colour} cube on the plate"}) + "\n"

    out.put("manifest.jsonl", "".join(map_on_threads(write, range(count), min(4, cores()))).encode())
    return Path(out.path, "manifest.jsonl")


def _recording(messages: Iterator[_Message]) -> bytes:
    stream = io.BytesIO()
    writer = Writer(stream, chunk_size=256 * 1024)
    writer.start(library="daft-mcap")
    video = writer.register_schema("foxglove.CompressedVideo", "protobuf", schema_of(CompressedVideo))
    joints = writer.register_schema(
        _JOINT_STATE, "ros2msg", _ros().generate_msgdef(_JOINT_STATE, ros_version=2)[0].encode()
    )
    channels = {topic: writer.register_channel(topic, "protobuf", video) for topic in CAMERAS.values()}
    channels |= {topic: writer.register_channel(topic, "cdr", joints) for topic in (STATES, COMMANDS)}
    for time_ns, topic, sequence, data in messages:
        writer.add_message(channels[topic], time_ns, data, time_ns, sequence)
    writer.finish()
    return stream.getvalue()


def _video(
    episode: ArmMotion, scene: Scene, camera: str, start_ns: int, length_ns: int, fps: int, flaw: str | None
) -> Iterator[_Message]:
    encoder: Any = av.CodecContext.create("libx264", "w")
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, fps), 1
    encoder.options = {"preset": "superfast", "tune": "zerolatency", "crf": "21", "g": str(fps), "sc_threshold": "0"}
    for number in range(length_ns * fps // _SECOND + 1):
        if flaw == "dropout" and camera == "wrist" and number // fps == 4:
            continue
        picture = getattr(scene, camera)(episode.pose(number / fps))
        if flaw == "dark" and number >= 3.2 * fps:
            picture = picture.point(lambda level: level // 12)
        frame = av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24")
        frame.pts = number
        if not number:
            encoder.width, encoder.height = picture.size
        time_ns = start_ns + number * _SECOND // fps
        (packet,) = encoder.encode(frame)
        message = CompressedVideo(frame_id=camera, data=bytes(packet), format="h264")
        message.timestamp.FromNanoseconds(time_ns)
        yield time_ns, CAMERAS[camera], number, message.SerializeToString()


def _joints(episode: ArmMotion, start_ns: int, length_ns: int) -> Iterator[_Message]:
    types = _ros().types
    for number in range(length_ns * _JOINT_HZ // _SECOND + 1):
        time_ns, time_s = start_ns + number * _SECOND // _JOINT_HZ, number / _JOINT_HZ
        header = types["std_msgs/msg/Header"](types["builtin_interfaces/msg/Time"](*divmod(time_ns, _SECOND)), "base")
        for topic, motion in ((COMMANDS, episode.command), (STATES, episode.state)):
            position = motion(time_s)
            velocity = (position - motion(time_s - 1 / _JOINT_HZ)) * _JOINT_HZ
            message = types[_JOINT_STATE](header, list(JOINTS), position, velocity, np.empty(0))
            yield time_ns, topic, number, bytes(_ros().serialize_cdr(message, _JOINT_STATE))


@cache
def _ros() -> Any:
    return get_typestore(Stores.ROS2_HUMBLE)
