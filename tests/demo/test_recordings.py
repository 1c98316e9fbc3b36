import json

import av
import numpy as np
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory as Protobuf
from mcap_ros2.decoder import DecoderFactory as Ros2

from daft_mcap.demo.recordings import write_episodes


def test_episodes_are_the_same_on_every_run(tmp_path):
    for name in "ab":
        write_episodes(tmp_path / name, count=2, seconds=0.5, size=(48, 64))
    first, second = ([file.read_bytes() for file in sorted((tmp_path / name).rglob("*.*"))] for name in "ab")
    assert len(first) == 3
    assert first == second


def test_other_libraries_read_the_cameras_and_joints(tmp_path):
    manifest = write_episodes(tmp_path, count=1, seconds=1, size=(48, 64))
    row = json.loads(manifest.read_text())
    assert row["task"] == "Put the red cube on the plate"
    messages = {}
    with open(tmp_path / row["path"], "rb") as stream:
        reader = make_reader(stream, decoder_factories=[Protobuf(), Ros2()])
        for _, channel, _, message in reader.iter_decoded_messages():
            messages.setdefault(channel.topic, []).append(message)
    for camera in ("front", "wrist"):
        decoder = av.CodecContext.create("h264", "r")
        frames = [f for m in messages[f"/camera/{camera}/video"] for f in decoder.decode(av.Packet(m.data))]
        pictures = np.array([frame.to_ndarray(format="rgb24") for frame in frames], int)
        assert pictures.shape == (31, 48, 64, 3)
        assert np.abs(pictures[0] - pictures[-1]).max() > 100
    states, commands = ([m.position for m in messages[f"/robot/joint_{kind}"]] for kind in ("states", "commands"))
    assert messages["/robot/joint_states"][0].name[-1] == "gripper"
    np.testing.assert_allclose(states[5:], commands[:-5], atol=1e-9)
