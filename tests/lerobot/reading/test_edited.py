"""Datasets as merging, splitting, deleting and editing by hand leave them."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from daft import col

import daft_mcap as dm
from tests.support.hub_server import HubServer
from tests.support.lerobot_sets import FRONT, change_table, write_dataset
from tests.support.pictures import numbers_of

EPISODES = "meta/episodes/chunk-000/file-000.parquet"
DATA = "data/chunk-000/file-00{}.parquet"
V2_DATA = "data/chunk-000/episode_00000{}.parquet"
SHARD = f"videos/{FRONT}/chunk-000/file-00{{}}.mp4"
SELECTIONS = {
    "all": lambda root: dm.read_lerobot(root, True),
    "argument": lambda root: dm.read_lerobot(root, True, episodes=[1]),
    "filter": lambda root: dm.read_lerobot(root, True).where(col("episode_index") == 1),
}


def point(root, files, starts):
    columns = {"file_index": files, "from_timestamp": [n / 30 for n in starts]}
    columns["to_timestamp"] = [(n + 5) / 30 for n in starts]
    change_table(root / EPISODES, **{f"videos/{FRONT}/{name}": values for name, values in columns.items()})


@pytest.mark.parametrize("select", SELECTIONS)
@pytest.mark.parametrize(
    ("files", "starts", "cause"),
    [
        ([1, 1, 1, 1], [0, 5, 10, 15], "puts episode 3 .* up to 0.667 s"),
        ([1, 1, 1, 1], [0, 5, 0, 5], "gives episodes 0 and 2 the same frames"),
        ([1, 1, 2, 2], [0, 5, 0, 5], "file-002.mp4, which is missing, and no episode names .*file-000.mp4"),
    ],
)
def test_episodes_that_point_at_another_video_are_an_error_whatever_is_selected(tmp_path, files, starts, cause, select):
    root = write_dataset(tmp_path / "set", [5] * 4)
    point(root, files, starts)
    with pytest.raises(dm.McapError, match=f"{cause}.* not theirs"):
        SELECTIONS[select](root).collect()
    assert dm.read_lerobot(root).count_rows() == 20


def test_recordings_are_not_made_from_another_episodes_video(tmp_path):
    root = write_dataset(tmp_path / "set", [5] * 4)
    point(root, [1, 1, 1, 1], [0, 5, 10, 15])
    with pytest.raises(dm.McapError, match="not theirs"):
        dm.lerobot_to_mcap(root, tmp_path / "out", episodes=[0])
    assert not list(tmp_path.glob("out/*.mcap"))


def test_a_video_that_is_left_over_or_holds_a_deleted_episode_is_no_fault(tmp_path):
    root = write_dataset(tmp_path, [5] * 4)
    shutil.copy(root / SHARD.format(0), root / SHARD.format(7))
    pq.write_table(pq.read_table(root / EPISODES)[1:], root / EPISODES)
    pq.write_table(pq.read_table(root / DATA.format(0))[5:], root / DATA.format(0))
    assert numbers_of(dm.read_lerobot(root, True).to_pydict()[FRONT]) == list(range(5, 20))


@pytest.mark.parametrize("select", SELECTIONS)
def test_metadata_that_was_renumbered_without_the_rows_is_an_error(tmp_path, select):
    root = write_dataset(tmp_path, [5] * 4)
    listed = pq.read_table(root / EPISODES)[1:]
    pq.write_table(listed.set_column(0, "episode_index", pa.array([0, 1, 2])), root / EPISODES)
    pq.write_table(pq.read_table(root / DATA.format(0))[5:], root / DATA.format(0))
    with pytest.raises(dm.McapError, match="rows of episode 3, which meta/ does not list, while episode 0"):
        SELECTIONS[select](root).collect()


def test_rows_in_a_hole_of_the_metadata_are_read(tmp_path):
    root = write_dataset(tmp_path, [5] * 6, per_file=3)
    pq.write_table(pq.read_table(root / EPISODES).take([0, 2, 3, 4, 5]), root / EPISODES)
    assert dm.read_lerobot(root).count_rows() == 30
    assert dm.read_lerobot(root).where(col("episode_index") == 1).to_pydict()["index"] == [5, 6, 7, 8, 9]


@pytest.mark.parametrize(("version", "data"), [("v3.0", DATA), ("v2.1", V2_DATA)])
def test_a_data_file_left_over_from_an_earlier_upload_is_an_error(tmp_path, version, data):
    root = write_dataset(tmp_path, [5] * 4, version)
    shutil.copy(root / data.format(1), root / data.format(8))
    with pytest.raises(dm.McapError, match=r"rows of episode \d.* Delete") as caught:
        dm.read_lerobot(root).collect()
    assert data.format(8) in str(caught.value)


def test_an_episode_that_is_listed_twice_in_different_ways_is_an_error(tmp_path):
    root = write_dataset(tmp_path, [5] * 4)
    change_table(root / EPISODES, episode_index=[0, 1, 0, 1])
    with pytest.raises(dm.McapError, match="episode 0 is listed twice"):
        dm.read_lerobot(root)


def list_first(root, count):
    lines = (root / "meta/episodes.jsonl").read_text().splitlines(keepends=True)
    (root / "meta/episodes.jsonl").write_text("".join(lines[:count]))


@pytest.mark.parametrize("select", SELECTIONS)
def test_v2_files_that_were_renamed_without_their_rows_are_an_error(tmp_path, select):
    root = write_dataset(tmp_path, [5] * 3, "v2.1")
    (root / V2_DATA.format(2)).replace(root / V2_DATA.format(1))
    list_first(root, 2)
    with pytest.raises(dm.McapError, match="episode 1's file, but has rows of episode 2"):
        SELECTIONS[select](root).collect()


def test_v2_files_that_the_metadata_lacks_are_read(tmp_path):
    list_first(root := write_dataset(tmp_path, [5] * 3, "v2.1"), 2)
    assert dm.read_lerobot(root).to_pydict()["index"] == list(range(15))
    assert dm.read_lerobot(root).where(col("episode_index") == 2).count_rows() == 5


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_hub_dataset_is_read_at_the_tag_of_its_format(tmp_path, monkeypatch, version):
    tagged, ahead = write_dataset(tmp_path / "tag", [5], version), write_dataset(tmp_path / "main", [5, 5], version)
    with HubServer({"lab/arm": ahead, f"lab/arm@{version}": tagged, "lab/leg": ahead}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        names = ["lab/arm", "hf://datasets/lab/arm", "lab/arm@main", "lab/leg"]
        assert [dm.read_lerobot(name).count_rows() for name in names] == [5, 5, 10, 10]


def test_a_mistyped_local_path_never_loads_the_hubs_dataset_of_that_name(tmp_path, monkeypatch):
    root = write_dataset(tmp_path / "data/picks")
    monkeypatch.chdir(tmp_path)
    with HubServer({"data/pick": root}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        with pytest.raises(dm.McapError, match=r"no such folder.* hf://datasets/data/pick\."):
            dm.read_lerobot("data/pick")
        assert not hub.requests
        assert dm.read_lerobot("hf://datasets/data/pick").count_rows() == 18


def test_language_columns_have_one_type_whatever_each_file_inferred(tmp_path):
    root = write_dataset(tmp_path, [1, 1], per_file=1)
    call = {"function": {"name": "say", "arguments": {"text": "héllo"}}}
    event = {"role": "assistant", "content": None, "style": None, "camera": None}
    change_table(root / DATA.format(0), language_events=pa.array([[]]))
    change_table(root / DATA.format(1), language_events=pa.array([[{**event, "tool_calls": [call]}]]))
    none, (found,) = dm.read_lerobot(root).to_pydict()["language_events"]
    assert none == [] and [json.loads(text) for text in found.pop("tool_calls")] == [call] and found == event
