import json
import tomllib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import daft_mcap as dm
from daft_mcap.cli import main
from tests.support.lerobot_episodes import joint_topic, state_of, tick, write_episode
from tests.support.lerobot_sets import FRONT, change_table, write_dataset
from tests.support.pictures import numbers_of
from tests.support.recordings import blobs, write
from tests.support.robot_topics import joints, texts

STORED = Path(__file__).parents[1] / "stored" / "lerobot_1"


def run(*words):
    return main([*map(str, words)])


def to_lerobot(source, out, *flags):
    assert run("to-lerobot", source, "--out", out, "--codec", "h264", *flags) == 0
    return dm.read_lerobot(out, True).to_pydict()


def features(root):
    return json.loads((root / "meta/info.json").read_text())["features"]


def test_with_no_config_the_fields_are_proposed_and_printed(tmp_path, capsys):
    gripper = joints("/gripper/joint_states", [(tick(n), {"finger": n}) for n in range(12)])
    write_episode(tmp_path / "a.mcap", 0, 12, gripper, frames=range(1, 12))
    (tmp_path / "manifest.csv").write_text("path,task,prompt\na.mcap,stack,Stack them\n")
    rows = to_lerobot(tmp_path / "manifest.csv", tmp_path / "out", "--task-key", "prompt")
    assert numbers_of(rows["observation.images.camera"]) == list(range(1, 12)) and rows["task"][0] == "Stack them"
    assert rows["observation.state"][2] == [3, *state_of(3)] and rows["action"][2] == list(-state_of(3))
    assert features(tmp_path / "out")["observation.state"]["names"] == ["finger", "waist", "elbow", "grip"]
    printed = capsys.readouterr()
    assert "frames: 11 at 30 fps; repeated camera frames: 0; ticks trimmed at the starts: 1" in printed.out

    assert run("to-lerobot", tmp_path / "a.mcap", "--out", tmp_path / "none", "--dry-run") == 0
    config = capsys.readouterr().out
    assert config in printed.err and tomllib.loads(config)["cameras"] == {"camera": "/camera"}
    assert not (tmp_path / "none").exists()
    (tmp_path / "fields.toml").write_text(config)
    again = to_lerobot(tmp_path / "a.mcap", tmp_path / "again", "--config", tmp_path / "fields.toml", "--task", "x")
    assert again["observation.state"] == rows["observation.state"]


def test_a_config_names_the_features_and_a_topic_gives_the_task(tmp_path):
    path = write_episode(tmp_path / "a.mcap", 0, 12, texts("/goal", [(tick(0), "wipe")]))
    (tmp_path / "fields.toml").write_text(
        '[cameras]\nfront = "/camera"\n[signals]\nobservation.elbow = { topic = "/joint_states", names = ["elbow"] }\n',
        encoding="utf-8-sig",
    )
    flags = "--config", tmp_path / "fields.toml", "--task-topic", "/goal", "--fps", 10, "--resize", 32, 48
    rows = to_lerobot(path, tmp_path / "out", *flags)
    assert numbers_of(rows[FRONT]) == [0, 3, 6, 9] and rows[FRONT][0].shape == (32, 48, 3)
    assert rows["observation.elbow"] == [state_of(n)[1] for n in (0, 3, 6, 9)] and rows["task"] == ["wipe"] * 4


@pytest.mark.parametrize("fps", [30, 12.5])
def test_there_and_back_keeps_every_number_name_and_type(tmp_path, capsys, fps):
    root = write_dataset(tmp_path / "set", (6, 8), fps=fps, stored="bare" if fps % 1 else None)
    change_table(
        root / "data/chunk-000/file-000.parquet",
        **{"next.reward": np.arange(14) / 3, "next.done": np.arange(14) > 12, "id": 2**62 + np.arange(14)},
        note=list("abcdefghijklmn"),
        forces=pa.array([[n, -n] for n in range(14)], pa.list_(pa.float32())),
        task_index=[0, 0, 0, 1, 1, 1] + [1] * 8,
    )
    assert run("from-lerobot", root, "--out", tmp_path / "mcap") == 0
    assert "recordings: 2; frames: 14" in capsys.readouterr().out
    before, after = dm.read_lerobot(root, True).to_pydict(), to_lerobot(tmp_path / "mcap", tmp_path / "back")
    assert numbers_of(after.pop(FRONT)) == numbers_of(before.pop(FRONT))
    assert after == before
    assert features(tmp_path / "back")["action"]["names"] == ["waist", "elbow", "grip"]
    types = ({one.name: one.dtype for one in dm.read_lerobot(path).schema()} for path in (root, tmp_path / "back"))
    assert next(types) == next(types)


def test_a_public_set_goes_there_and_back(shared_data, tmp_path):
    root = shared_data / "lerobot/v30_apple_storage_no_video"
    assert run("from-lerobot", root, "--out", tmp_path / "mcap", "--cameras", "--episodes", "0,1-2") == 0
    assert to_lerobot(tmp_path / "mcap", tmp_path / "back") == dm.read_lerobot(root).to_pydict()


def test_a_recording_from_the_first_release_goes_back(tmp_path):
    rows = to_lerobot(STORED / "episode_000000.mcap", tmp_path / "back")
    assert numbers_of(rows[FRONT]) == [0, 1] and rows["action"][0] == [0, -1, -2]
    assert (rows["task"], rows["next.done"]) == (["pick up the cube"] * 2, [False, True])


def test_a_recording_from_a_later_release_is_refused(tmp_path, capsys):
    path = write(tmp_path / "a.mcap", joint_topic("/state", range(3)), metadata=[("lerobot", {"format": "3"})])
    assert run("to-lerobot", path, "--out", tmp_path / "out") == 1
    assert "a newer daft-mcap wrote this recording" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[camera]", "Did you mean cameras?"),
        ('[cameras]\nfront = { topic = "/camera", size = 3 }', "[cameras.front]: there is no option 'size'"),
        ('[cameras]\nfront = "/camra"', "/camera"),
        ("cameras = [", "not valid TOML"),
        ("", "no camera and no joint topic"),
    ],
)
def test_a_bad_config_is_a_short_message(tmp_path, capsys, config, message):
    (tmp_path / "fields.toml").write_text(config)
    flags = "--out", tmp_path / "out", "--task", "x", "--config", tmp_path / "fields.toml"
    assert run("to-lerobot", write_episode(tmp_path / "a.mcap"), *flags) == 1
    assert message in capsys.readouterr().err


def test_failures_are_short_messages(tmp_path, capsys):
    assert run("to-lerobot", write(tmp_path / "a.mcap", blobs("/blob", 3)), "--out", tmp_path / "out") == 1
    assert "a.mcap: there is no camera and no joint topic" in capsys.readouterr().err
    assert run("to-lerobot", write_episode(tmp_path / "b.mcap"), "--out", tmp_path / "out") == 1
    assert "--task-topic" in capsys.readouterr().err
    assert run("from-lerobot", tmp_path, "--out", tmp_path / "out") == 1
    assert "there is no meta/info.json" in capsys.readouterr().err
