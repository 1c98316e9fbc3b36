"""A dataset that goes through `from-lerobot` and `to-lerobot` comes back as it was."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daft_mcap as dm
from daft_mcap.cli import main
from tests.support.lerobot_episodes import episodes_of
from tests.support.lerobot_language import LANGUAGE, add_language
from tests.support.lerobot_sets import FRONT, TASKS, change_table, numbered_mp4, plain_frames, write_dataset
from tests.support.pictures import numbers_of, picture, still

DATA = "data/chunk-000/file-000.parquet"
SHARD = f"videos/{FRONT}/chunk-000/file-000.mp4"


def there_and_back(root, *flags, source=""):
    recordings, back = root.parent / "mcap", root.parent / "back"
    assert main(["from-lerobot", str(root), "--out", str(recordings)]) == 0
    assert main(["to-lerobot", str(recordings / source), "--out", str(back), *flags]) == 0
    return back


def info_of(root):
    return json.loads((root / "meta/info.json").read_text())


def test_language_columns_and_their_tools_are_unchanged(tmp_path):
    root = write_dataset(tmp_path / "set", (3,), cameras=())
    add_language(root)
    back = there_and_back(root)
    rows = pq.read_table(back / DATA).to_pydict()
    for row in rows["language_events"]:
        for event in row:
            event["tool_calls"] = event["tool_calls"] and list(map(json.loads, event["tool_calls"]))
    assert {key: rows[key] for key in LANGUAGE} == LANGUAGE
    assert all(info_of(back)["features"][key] == info_of(root)["features"][key] for key in LANGUAGE)
    assert info_of(back)["tools"] == info_of(root)["tools"]
    assert not set(LANGUAGE) & set(json.loads((back / "meta/stats.json").read_text()))


def test_axes_nulls_nan_and_structs_are_unchanged(tmp_path):
    root = write_dataset(tmp_path / "set", (3,), cameras=())
    columns = {
        "grid": pa.array(np.arange(18).reshape(3, 2, 3).tolist(), pa.list_(pa.list_(pa.uint8()))),
        "ragged": pa.array([[[1.5], [2.5, 3.5]], [], [[4.0]]]),
        "widths": pa.array([[1, 2], [], None]),
        "one": pa.array([[0.5], [1.5], [2.5]]),
        "note": pa.array(["a", None, ""]),
        "event": pa.array([{"at": 1, "by": "é"}, None, {"at": 2, "by": None}]),
        "effort": pa.array([np.inf, np.nan, None], pa.float32()),
    }
    change_table(root / DATA, **columns)
    back = there_and_back(root)
    rows = pq.read_table(back / DATA)
    assert repr({key: rows[key].to_pylist() for key in columns}) == repr({k: v.to_pylist() for k, v in columns.items()})
    assert info_of(back)["features"]["grid"] == {"dtype": "uint8", "shape": [2, 3], "names": None}


@pytest.mark.parametrize("codec", ["av1", "h264", "h265"])
def test_video_keeps_every_pixel(tmp_path, codec):
    root = write_dataset(tmp_path / "set", (4, 6), codec=codec)
    back = there_and_back(root)
    plain = list(plain_frames(root / SHARD).values())
    assert np.array_equal(dm.read_lerobot(back, True).to_pydict()[FRONT], plain)
    assert np.array_equal(list(plain_frames(back / SHARD).values()), plain[:4])
    assert info_of(back)["features"][FRONT]["info"]["video.codec"] == codec.replace("h265", "hevc")


def test_pictures_in_the_rows_keep_their_bytes(tmp_path):
    back = there_and_back(write_dataset(tmp_path / "set", (3,), stored="struct"))
    assert [one["bytes"] for one in episodes_of(back, FRONT)[0]] == [still(picture(n), "png") for n in range(3)]
    assert info_of(back)["features"][FRONT]["dtype"] == "image"


@pytest.mark.parametrize("flags", [(), ("--codec", "av1")])
@pytest.mark.parametrize("timestamps", [np.float32([0, 0.0412, 0.0666667, 0.0937]), np.array([1, 2, 3, 6]) / 30])
def test_uneven_timestamps_are_unchanged(tmp_path, timestamps, flags):
    root = write_dataset(tmp_path / "set", (4,), shard=lambda path, _: path.write_bytes(numbered_mp4(8)))
    change_table(root / DATA, timestamp=timestamps)
    rows = dm.read_lerobot(there_and_back(root, *flags), True).to_pydict()
    assert rows["timestamp"] == timestamps.tolist()
    assert numbers_of(rows[FRONT]) == [round(30 * time) for time in timestamps]


def test_a_task_that_changes_within_an_episode_survives_the_manifest(tmp_path):
    root = write_dataset(tmp_path / "set", (3,), cameras=())
    change_table(root / DATA, task_index=[0, 1, 1])
    back = there_and_back(root, source="manifest.jsonl")
    assert dm.read_lerobot(back).to_pydict()["task"] == [TASKS[0], TASKS[1], TASKS[1]]


def test_at_another_rate_the_frames_are_sampled_and_keep_their_axes(tmp_path, capsys):
    root = write_dataset(tmp_path / "set", (3,), cameras=())
    add_language(root)
    change_table(root / DATA, grid=pa.array(np.arange(12).reshape(3, 2, 2).tolist()))
    assert episodes_of(there_and_back(root, "--fps", "15"), "grid") == [[[[0, 1], [2, 3]], [[8, 9], [10, 11]]]]
    assert "language_persistent, language_events" in capsys.readouterr().err
