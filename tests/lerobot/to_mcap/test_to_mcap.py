import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory

import daft_mcap as dm
from daft_mcap.work import measure
from tests.support.lerobot_sets import FRONT, TASKS, change_table, plain_frames, write_dataset
from tests.support.pictures import numbers_of, picture, plain_decode, still
from tests.support.shards import contents

CAMERA = "/observation/images/front"
SHARD = f"videos/{FRONT}/chunk-000/file-000.mp4"
DATA = "data/chunk-000/file-000.parquet"


def opened(path):
    """By topic, the schema's name and each `(log time, message)`; and the metadata. From the `mcap` package alone."""
    topics = {}
    with open(path, "rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        assert reader.get_summary().chunk_indexes
        for schema, channel, message, decoded in reader.iter_decoded_messages():
            assert decoded.timestamp.ToNanoseconds() == message.log_time
            topics.setdefault(channel.topic, (schema.name, []))[1].append((message.log_time, decoded))
        return topics, {record.name: record.metadata for record in reader.iter_metadata()}


def pictures(path, skip=0):
    messages = [message for _, message in opened(path)[0][CAMERA][1]][skip:]
    return plain_decode(messages[0].format, [(0, message.data) for message in messages])


def test_an_episode_becomes_foxglove_messages_with_its_task(tmp_path):
    summary = dm.lerobot_to_mcap(write_dataset(tmp_path / "set"), out := tmp_path / "out").to_pydict()
    paths = [str(out / f"episode_00000{n}.mcap") for n in range(3)]
    assert (summary["path"], summary["length"], summary["task"]) == (paths, [6, 8, 4], [*TASKS, TASKS[0]])
    assert dm.read_manifest(out / "manifest.jsonl").to_pydict() == {"path": paths, "task": summary["task"]}

    topics, metadata = opened(paths[1])
    assert {topic: name for topic, (name, _) in topics.items()} == {
        "/task": "lerobot.Texts",
        "/action": "foxglove.JointStates",
        "/observation/state": "foxglove.JointStates",
        CAMERA: "foxglove.CompressedVideo",
    }
    assert [time for time, _ in topics[CAMERA][1]] == [n * 10**9 // 30 for n in range(8)]
    joints = {joint.name: joint.position for joint in topics["/observation/state"][1][1][1].joints}
    assert joints == {"waist": 1, "elbow": 2, "grip": 3}
    assert (metadata["lerobot"]["task"], metadata["lerobot"]["episode_index"]) == (TASKS[1], "1")


@pytest.mark.parametrize("codec", ["av1", "h264", "h265", "vp9"])
def test_copied_packets_keep_every_pixel_and_decode_from_any_keyframe(tmp_path, codec):
    root = write_dataset(tmp_path / "set", (8, 12), codec=codec, gop=4)
    with measure() as work:
        summary = dm.lerobot_to_mcap(root, tmp_path / "out").to_pydict()
    assert summary["reencoded"] == [[], []] and work["packets"] == 0
    plain, path = list(plain_frames(root / SHARD).values()), summary["path"][1]
    assert np.array_equal(pictures(path), plain[8:])
    assert np.array_equal(pictures(path, skip=4), plain[12:])
    assert np.array_equal(dm.read(path, CAMERA, video=dm.VideoOptions()).to_pydict()["frame"], plain[8:])


@pytest.mark.parametrize(
    ("codec", "copied"),
    [
        ("h264", [True, False]),
        ("h264 with B-frames", [False] * 2),
        ("h265 with open GOPs", [False] * 2),
        ("mpeg4", [False] * 2),
    ],
)
def test_what_cannot_be_copied_is_encoded_without_b_frames(tmp_path, codec, copied):
    root = write_dataset(tmp_path / "set", (10, 12), codec=codec, gop=8)
    summary = dm.lerobot_to_mcap(root, tmp_path / "out").to_pydict()
    assert summary["reencoded"] == [[] if one else [FRONT] for one in copied]
    frames, plain = pictures(summary["path"][1]), list(plain_frames(root / SHARD).values())
    assert numbers_of(frames) == list(range(10, 22))
    assert np.abs(np.int16(frames) - plain[10:]).mean() < 4
    first = opened(summary["path"][1])[0][CAMERA][1][:2]
    assert numbers_of(plain_decode("h264", [(0, message.data) for _, message in first])) == [10, 11]


def test_pictures_in_the_rows_are_copied(tmp_path):
    root = write_dataset(tmp_path / "set", version="v2.1", stored="struct")
    name, messages = opened(dm.lerobot_to_mcap(root, tmp_path / "out", episodes=1).to_pydict()["path"][0])[0][CAMERA]
    assert name == "foxglove.CompressedImage"
    assert [(one.format, one.data) for _, one in messages] == [("png", still(picture(n), "png")) for n in range(6, 14)]


def test_features_with_no_foxglove_schema_keep_their_values(tmp_path):
    root = write_dataset(tmp_path / "set", (2,))
    extra = {
        "next.reward": [0.1, float("inf")],
        "id": [2**62 + 1, -1],
        "next.done": [False, True],
        "note": ["é", None],
        "grid": pa.array([[[1, 2], [3, 4]]] * 2, pa.list_(pa.list_(pa.uint8()))),
        "event": [{"at": 1}, {"at": 2}],
    }
    change_table(root / DATA, **extra, timestamp=[0.0, 0.0412])
    topics, _ = opened(dm.lerobot_to_mcap(root, tmp_path / "out").to_pydict()["path"][0])
    found = {key: [list(one.values) for _, one in topics["/" + key.replace(".", "/")][1]] for key in extra}
    assert found == {
        "next.reward": [[0.1], [float("inf")]],
        "id": [[2**62 + 1], [-1]],
        "next.done": [[False], [True]],
        "note": [["é"]],
        "grid": [[1, 2, 3, 4]] * 2,
        "event": [['{"at": 1}'], ['{"at": 2}']],
    }
    assert [time for time, _ in topics["/id"][1]] == [0, 41_200_000]


def test_a_failed_run_has_no_manifest_and_a_rerun_converts_only_the_rest(tmp_path):
    root, out = write_dataset(tmp_path / "set", codec="mpeg4"), tmp_path / "out"
    (shard := root / SHARD.replace("file-000", "file-001")).rename(aside := tmp_path / "aside.mp4")
    with pytest.raises(dm.McapError, match=f"Episode 2 needs it for the camera {FRONT}"):
        dm.lerobot_to_mcap(root, out)
    assert sorted(path.name for path in out.glob("*.*")) == ["episode_000000.mcap", "episode_000001.mcap"]
    aside.rename(shard)
    with measure() as work:
        assert dm.lerobot_to_mcap(root, out).count_rows() == 3
    assert work["packets"] == 4 and len((out / "manifest.jsonl").read_text().splitlines()) == 3


def test_rows_that_the_metadata_lacks_are_not_dropped_in_silence(tmp_path):
    listed = write_dataset(tmp_path / "set") / "meta/episodes/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(listed)[:2], listed)
    with pytest.warns(dm.McapWarning, match="file-001.parquet has rows of episodes that meta/ does not list"):
        assert dm.lerobot_to_mcap(tmp_path / "set", tmp_path / "out").count_rows() == 2


def test_nothing_is_overwritten(tmp_path):
    root, other = write_dataset(tmp_path / "set"), write_dataset(tmp_path / "other")
    dm.lerobot_to_mcap(root, out := tmp_path / "out")
    before = contents(out)
    with pytest.raises(dm.McapError, match="root was"):
        dm.lerobot_to_mcap(other, out)
    with pytest.raises(dm.McapError, match="already holds files"):
        dm.lerobot_to_mcap(root, other)
    assert contents(out) == before


def test_a_public_set_converts_without_the_videos_that_it_lacks(shared_data, tmp_path):
    root = shared_data / "lerobot/v30_apple_storage_no_video"
    topics, metadata = opened(dm.lerobot_to_mcap(root, tmp_path, episodes=[2], cameras=False).to_pydict()["path"][0])
    actions = [[joint.position for joint in one.joints] for _, one in topics["/action"][1]]
    assert actions == pq.read_table(root / DATA)["action"].to_pylist()[599:]
    assert set(json.loads(metadata["lerobot"]["features"])) == {"observation.state", "action"}
