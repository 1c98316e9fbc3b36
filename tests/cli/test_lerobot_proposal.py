"""What `to-lerobot` chooses where it has no config."""

import json
import tomllib

import numpy as np
import pytest

from daft_mcap.cli import main
from tests.support.lerobot_episodes import episodes_of, joint_topic, tick
from tests.support.pictures import numbered, picture, still
from tests.support.recordings import SECOND, T0, video_topic, write
from tests.support.robot_topics import header, json_topic, ros, ros_topic, texts

CAMERA = "observation.images.camera"


def to_lerobot(path, *flags):
    return main(["to-lerobot", path, "--out", f"{path}.out", "--task", "x", "--codec", "h264", *map(str, flags)])


def frames(name="/camera", count=4):
    return video_topic([(tick(n), data) for n, data in numbered("h264", count)], name)


def floats(name):
    layout = ros("std_msgs/MultiArrayLayout", [], 0)
    return ros_topic(name, [(tick(n), ros("std_msgs/Float64MultiArray", layout, np.ones(2) * n)) for n in range(4)])


def test_joint_topics_that_are_not_known_give_an_error_that_lists_them(tmp_path, capsys):
    leader = json_topic("/robot/lead", [(tick(n), {"arm": {"q": [0.5, n]}, "mode": "on"}) for n in range(4)])
    path = write(tmp_path / "a.mcap", frames(), floats("/robot/qpos"), leader, texts("/note", [(tick(0), "hello")]))
    assert to_lerobot(path) == 1
    printed = capsys.readouterr().err
    assert "no topic is known to hold the state or the action" in printed and "/note" not in printed
    assert "\n  /robot/lead: arm.q\n  /robot/qpos: data\n" in printed
    assert not (tmp_path / "a.mcap.out").exists()

    assert to_lerobot(path, "--dry-run") == 1
    (config := tmp_path / "fields.toml").write_text(capsys.readouterr().out + printed[printed.index("[signals]") :])
    assert to_lerobot(path, "--config", config) == 0
    assert episodes_of(f"{path}.out", "observation.state") == [[[0.5, n] for n in range(4)]]


def test_a_command_of_an_unknown_type_is_not_left_out_in_silence(tmp_path, capsys):
    command = json_topic("/arm/command", [(tick(n), {"joint_targets": [0.5, n]}) for n in range(4)])
    assert to_lerobot(write(tmp_path / "a.mcap", joint_topic("/joint_states", range(4)), command)) == 1
    assert (
        "hold the action. These have numbers, in these fields:\n  /arm/command: joint_targets"
        in capsys.readouterr().err
    )


def test_cameras_alone_are_a_dataset_where_nothing_could_be_joints(tmp_path):
    assert to_lerobot(write(tmp_path / "a.mcap", frames(), texts("/note", [(tick(0), "hello")]))) == 0


def test_a_trajectory_is_followed_and_not_held_at_its_first_point(tmp_path):
    def point(position, ticks):
        after = ros("builtin_interfaces/Duration", 0, ticks * SECOND // 30)
        return ros("trajectory_msgs/JointTrajectoryPoint", np.float64([position]), *[np.empty(0)] * 3, after)

    plan = ros("trajectory_msgs/JointTrajectory", header(tick(0)), ["waist"], [point(0, 0), point(3, 3), point(9, 6)])
    path = write(tmp_path / "a.mcap", joint_topic("/joint_states", range(9)), ros_topic("/arm/plan", [(tick(0), plan)]))
    assert to_lerobot(path) == 0
    assert np.allclose(episodes_of(f"{path}.out", "action"), [[0, 1, 2, 3, 5, 7, 9, 9, 9]], atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*are dropped")
@pytest.mark.parametrize(("fps", "phase"), [(30, 0), (30, 0.5), (60, 0.3)])
def test_jitter_of_under_half_a_period_repeats_and_loses_no_frame_and_keeps_the_rate(tmp_path, fps, phase):
    late = phase + np.random.default_rng(fps).uniform(-0.45, 0.45, 60)
    timed = [(T0 + round((3 + n + late[n]) * SECOND / fps), data) for n, data in numbered("h264", 60)]
    state = joint_topic("/joint_states", [0, 66 * 30 // fps])
    path = write(tmp_path / "a.mcap", video_topic(timed), state)
    assert to_lerobot(path) == 0
    (numbers,) = episodes_of(f"{path}.out", CAMERA)
    # The camera may stop up to two ticks before the recording does.
    assert numbers[:60] == list(range(60)) and numbers[60:] in ([], [59], [59, 59])
    assert json.loads((tmp_path / "a.mcap.out/meta/info.json").read_text())["fps"] == fps


def test_a_config_s_own_matching_is_kept(tmp_path):
    timed = [(tick(n) + 10**6 * (n % 2), data) for n, data in numbered("h264", 6)]
    path = write(tmp_path / "a.mcap", video_topic(timed))
    (config := tmp_path / "fields.toml").write_text('[cameras]\ncamera = { topic = "/camera", match = "previous" }')
    assert to_lerobot(path, "--config", config) == 0
    assert episodes_of(f"{path}.out", CAMERA) == [[0, 0, 2, 2, 4, 4]]


def test_one_camera_on_several_transports_is_one_camera(tmp_path, capsys):
    pngs = video_topic([(tick(n), still(picture(n), "png")) for n in range(4)], "/front/image_raw/compressed")
    path = write(tmp_path / "a.mcap", frames("/front/image_raw/ffmpeg"), pngs)
    assert to_lerobot(path, "--dry-run") == 0
    assert tomllib.loads(capsys.readouterr().out) == {"cameras": {"front": "/front/image_raw/compressed"}}
    assert to_lerobot(path) == 0
    assert episodes_of(f"{path}.out", "observation.images.front") == [[0, 1, 2, 3]]
