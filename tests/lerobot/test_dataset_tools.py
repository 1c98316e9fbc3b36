"""What the real `lerobot` package leaves behind when it merges, splits and deletes."""

import shutil
import subprocess

import pytest

import daft_mcap as dm
from tests.support.lerobot_env import environment, interpreter
from tests.support.lerobot_episodes import FIELDS, state_of, write_episode
from tests.support.lerobot_sets import FRONT
from tests.support.pictures import numbers_of

A, B, C = range(7), range(100, 109), range(200, 206)
EDITED = {
    "merged": [A, B, C, A, B, C],
    "apart": [A, B, C] * 3,
    "first deleted": [B, C],
    "some deleted": [A, C, B, C],
    "train": [A, B, C],
    "test": [B, C, A],
    "rejoined": [B, C, A, A, B, C],
}


def test_every_edited_dataset_gives_each_episode_its_own_pictures(tmp_path):
    if not shutil.which("micromamba"):
        pytest.skip("micromamba, which builds LeRobot's environment, is not installed")
    paths = [write_episode(tmp_path / f"{own[0]:03}.mcap", own[0], len(own), codec="png") for own in (A, B, C)]
    dm.write_lerobot(paths, FIELDS, tmp_path / "whole", task="stack", codec="h264")
    command = [interpreter(), "-m", "tests.support.lerobot_tools", tmp_path]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name, episodes in EDITED.items():
        rows = dm.read_lerobot(tmp_path / name, True).to_pydict()
        numbers = [number for own in episodes for number in own]
        assert numbers_of(rows[FRONT]) == numbers, name
        assert rows["observation.state"] == [state_of(number).tolist() for number in numbers], name
        assert numbers_of(dm.read_lerobot(tmp_path / name, True, episodes=1).to_pydict()[FRONT]) == list(episodes[1])
