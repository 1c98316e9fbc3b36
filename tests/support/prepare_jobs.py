"""Small episodes, and runs of `daft-mcap prepare` over them."""

import io
import json
from functools import cache

import av
import numpy as np
from rosbags.typesys import Stores, get_typestore

from daft_mcap import work
from daft_mcap.cli import main
from tests.support.pictures import numbered
from tests.support.recordings import SECOND, T0, Topic, camera, write
from tests.support.shards import read_samples

JOINT_STATE = "sensor_msgs/msg/JointState"
JOINTS = ("lift", "pan", "grip")
SMALL = "[clips]\nlength_s = 1\n[video]\nresize = [64, 96]\n[shards]\nsamples_per_shard = 5\n"

ros = cache(lambda: get_typestore(Stores.ROS2_HUMBLE))


def joints(topic, seconds, base, names=JOINTS):
    """At 50 Hz. A joint's position is `base`, plus 100 times its place in JOINTS, plus the seconds since T0."""
    types, messages = ros().types, []
    header = types["std_msgs/msg/Header"](types["builtin_interfaces/msg/Time"](0, 0), "")
    for number in range(int(seconds * 50) + 1):
        position = np.array([base + 100 * JOINTS.index(name) + number / 50 for name in names])
        message = types[JOINT_STATE](header, list(names), position, np.empty(0), np.empty(0))
        messages.append((T0 + number * SECOND // 50, bytes(ros().serialize_cdr(message, JOINT_STATE))))
    definition = ros().generate_msgdef(JOINT_STATE, ros_version=2)[0].encode()
    return Topic(topic, messages, JOINT_STATE, "cdr", definition, "ros2msg")


def episode(path, seconds=4, names=JOINTS, wrist_s=None, more=()):
    """The front camera counts its frames from 0, and the wrist camera from 1000."""
    frames = int(seconds * 30) + 1
    wrist = numbered("h264", frames, first=1000)[: wrist_s and wrist_s * 30]
    cameras = camera(numbered("h264", frames), "/camera/front/video"), camera(wrist, "/camera/wrist/video")
    signals = joints("/robot/joint_states", seconds, 0, names), joints("/robot/joint_commands", seconds, 1000, names)
    return write(path, *cameras, *signals, *more)


class Job:
    def __init__(self, folder, capsys):
        self.folder, self.out, self._capsys = folder, folder / "out", capsys
        self.rows = []

    def add(self, name, task=None, **options):
        episode(self.folder / f"{name}.mcap", **options)
        self.rows.append({"path": f"{name}.mcap", "task": task or name})

    def words(self, config=SMALL, out=None):
        (self.folder / "m.jsonl").write_text("".join(json.dumps(row) + "\n" for row in self.rows))
        (self.folder / "job.toml").write_text(config)
        return ["prepare", f"{self.folder}/m.jsonl", f"--out={out or self.out}", f"--config={self.folder}/job.toml"]

    def run(self, config=SMALL, out=None, status=0):
        """All that the command printed. `done` is its work."""
        with work.measure() as self.done:
            ended = main(self.words(config, out))
        printed = "".join(self._capsys.readouterr())
        assert ended == status, printed
        return printed

    def facts(self):
        return [json.loads(sample["json"]) for sample in read_samples(self.out)]


def captioned(server):
    return f'{SMALL}[caption]\nmodel = "m"\nbase_url = "{server.url}"\nmax_retries = 0\nconcurrency = 2\n'


def frames_of(mp4):
    with av.open(io.BytesIO(mp4)) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


def npy(data):
    return np.load(io.BytesIO(data))
