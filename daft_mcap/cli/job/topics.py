"""Chooses and names the cameras and joint topics of a job whose config lists none."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from daft_mcap.cli.job.config import TAKEN_NAMES
from daft_mcap.container import Recording
from daft_mcap.video.camera import camera_kind
from daft_mcap.video.envelopes import is_camera

JOINT_SELECTS = {"sensor_msgs/JointState": "position", "foxglove.JointStates": "joints.position"}
IS_COMMAND = re.compile(r"command|cmd|action|target|goal|desired|setpoint|leader|trajectory")
_SAYS_NOTHING = re.compile(r"cam(era)?s?|video|images?|raw|rect|compressed|colou?r|rgb|h26[45]|ffmpeg|joints?|states?")


def find_cameras(recordings: Sequence[Recording], taken: Collection[str]) -> dict[str, str]:
    """By name. Depth is left out, since an mp4 cannot hold it."""
    topics = sorted({one.topic for recording in recordings for one in recording.channels.values() if is_camera(one)})
    topics = [topic for topic in topics if camera_kind(recordings, topic).dtype == "uint8"]
    return _distinct({topic: _telling_words(topic) or "camera" for topic in topics}, taken)


def joint_selects(recordings: Sequence[Recording]) -> dict[str, str]:
    """For each topic of joints, where its messages hold the positions."""
    channels = (channel for recording in recordings for channel in recording.channels.values())
    return {
        one.topic: select for one in channels if (select := JOINT_SELECTS.get(one.schema_name.replace("/msg/", "/")))
    }


def find_signals(recordings: Sequence[Recording], taken: Collection[str]) -> dict[str, str]:
    """By name: `state` and `actions`, where there is one of each."""
    topics = sorted(joint_selects(recordings))
    return _distinct({topic: "actions" if IS_COMMAND.search(topic.lower()) else "state" for topic in topics}, taken)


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
