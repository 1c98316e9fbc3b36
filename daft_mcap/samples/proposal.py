"""Chooses and names the cameras and joint topics of a job whose config lists none."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from daft_mcap.container import Channel, Recording, message_counts
from daft_mcap.errors import McapError
from daft_mcap.messages.cameras.envelopes import is_camera
from daft_mcap.video.camera import CameraKind, camera_channels, camera_kind
from daft_mcap.video.transports import base_topic

TAKEN_NAMES = ("path", "task", "time", "mask", "row_id", "window_start", "window_end")
"""A job's samples have files and columns of these names, so no field may."""
JOINT_SELECTS = {"sensor_msgs/JointState": "position", "foxglove.JointStates": "joints.position"}
IS_COMMAND = re.compile(r"command|cmd|action|target|goal|desired|setpoint|leader|trajectory")
_TRAJECTORY = "trajectory_msgs/JointTrajectory"
_SAYS_NOTHING = re.compile(r"cam(era)?s?|video|images?|raw|rect|compressed|colou?r|rgb|h26[45]|ffmpeg|joints?|states?")
_LOSSLESS = ("raw", "zstd", "png", "tiff", "bmp", "rvl")
_NEARLY_ALL = 0.98


def channels_of(recordings: Sequence[Recording]) -> Iterator[Channel]:
    return (channel for recording in recordings for channel in recording.channels.values())


def type_of(channel: Channel) -> str:
    """The same for ROS 1 and ROS 2."""
    return channel.schema_name.replace("/msg/", "/")


def is_joints(channel: Channel) -> bool:
    return type_of(channel) in (*JOINT_SELECTS, _TRAJECTORY)


def find_cameras(
    recordings: Sequence[Recording], taken: Collection[str], every: Iterable[Recording] | None = None
) -> dict[str, str]:
    """By name, one topic for each camera. Depth is left out, since an mp4 cannot hold it.

    Where `recordings` are only the first that have each topic, `every` has all, to count rival topics' frames.
    """
    transports: dict[str, dict[str, CameraKind]] = defaultdict(dict)
    for topic in sorted({channel.topic for channel in channels_of(recordings) if is_camera(channel)}):
        transports[base_topic(topic)][topic] = camera_kind(recordings, topic)
    cameras = [one for one in transports.values() if all(kind.role in ("colour", "infrared") for kind in one.values())]
    rivals = [topic for one in cameras if len(one) > 1 for topic in one]
    counts, total = Counter[str](), 0
    for recording in (recordings if every is None else every) if rivals else ():
        total += 1
        # A recording that cannot be counted tells why when it is read.
        with suppress(McapError):
            counts.update(_frames(recording, rivals))
    for topic in (topic for one in cameras if len(one) == 1 for topic in one):
        counts[topic] = any(_frames(recording, [topic]).get(topic) for recording in recordings)
    best = filter(None, (_best_transport(one, counts, total) for one in cameras))
    return _distinct({topic: _telling_words(base_topic(topic)) or "camera" for topic in best}, taken)


def _frames(recording: Recording, topics: Sequence[str]) -> dict[str, int]:
    if not recording.channel_ids(topics):
        return {}
    own = message_counts(recording)
    return {topic: sum(own[one.id] for one in camera_channels(recording, topic)) for topic in topics}


def _best_transport(kinds: Mapping[str, CameraKind], counts: Counter[str], recordings: int) -> str | None:
    """The most faithful of those that have nearly all of the frames. A raw topic is often throttled, or loses some."""
    filled = [topic for topic in kinds if counts[topic]]
    # Theora is the poorest, and cannot be decoded at all where its headers were missed.
    usable = [topic for topic in filled if not topic.endswith("/theora")] or filled
    enough = _NEARLY_ALL * max((counts[topic] for topic in usable), default=0) - recordings
    return min(
        (topic for topic in usable if counts[topic] >= enough),
        key=lambda topic: (*_faults(kinds[topic]), topic),
        default=None,
    )


def _faults(kind: CameraKind) -> tuple[bool, ...]:
    """The worst first. A transport that cannot take the camera's encoding sends messages with no picture."""
    return kind.is_guess, kind.decoder not in _LOSSLESS, not kind.stills


def joint_selects(recordings: Sequence[Recording]) -> dict[str, str]:
    """For each topic of joints, where its messages hold the positions."""
    return {one.topic: select for one in channels_of(recordings) if (select := JOINT_SELECTS.get(type_of(one)))}


def trajectory_topics(recordings: Sequence[Recording]) -> set[str]:
    return {one.topic for one in channels_of(recordings) if type_of(one) == _TRAJECTORY}


def find_signals(recordings: Sequence[Recording], taken: Collection[str]) -> dict[str, str]:
    """By name: `state` and `actions`, where there is one of each."""
    states, trajectories = joint_selects(recordings), trajectory_topics(recordings)
    commands = trajectories | {topic for topic in states if IS_COMMAND.search(topic.lower())}
    return _distinct(
        {topic: "actions" if topic in commands else "state" for topic in sorted({*states, *commands})}, taken
    )


def field_names(topics: Collection[str], taken: Collection[str]) -> dict[str, str]:
    """The topics, by names that are not `taken`."""
    return _distinct({topic: "_".join(_words(topic)) or "field" for topic in topics}, taken)


def _words(topic: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", topic.lower())


def _telling_words(topic: str) -> str:
    words = [word for word in _words(topic) if not _SAYS_NOTHING.fullmatch(word)]
    return "_".join(["camera", *words] if words and words[0][0].isdigit() else words)


def _distinct(wishes: Mapping[str, str], taken: Collection[str]) -> dict[str, str]:
    """A topic gets the name that it wishes for where nothing else wants it, and otherwise its whole topic."""
    wanted = Counter([*wishes.values(), *taken, *TAKEN_NAMES])
    named: dict[str, str] = {}
    for topic, wish in wishes.items():
        base = name = (wish if wanted[wish] == 1 else "_".join(_words(topic)) or wish)[:56]
        number = 1
        while name in (*named, *taken, *TAKEN_NAMES):
            number += 1
            name = f"{base}_{number}"
        named[name] = topic
    return dict(sorted(named.items()))
