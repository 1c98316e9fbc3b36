import random

import numpy as np
import pytest
import zstandard
from mcap.writer import CompressionType, IndexType, Writer

import daft_mcap as dm
from daft_mcap.work import measure
from tests.support.pictures import numbered, numbers_of
from tests.support.recordings import (
    CAMERA,
    SECOND,
    T0,
    Topic,
    blobs,
    camera,
    cdr,
    frames_by_time,
    message_tuples,
    oracle_messages,
    write,
)

NO_SUMMARY = {
    "index_types": IndexType.NONE,
    "repeat_channels": False,
    "repeat_schemas": False,
    "use_statistics": False,
    "use_summary_offsets": False,
}


def windows(path, **arguments):
    return dm.read(path, window=dm.WindowSpec(0.5), **arguments).exclude("path", "row_id").to_pylist()


@pytest.mark.parametrize(
    "options",
    [
        NO_SUMMARY,
        {"use_chunking": False},
        {"index_types": IndexType.CHUNK},
        {"index_types": IndexType.MESSAGE},
        {"repeat_schemas": False},
        {"use_statistics": False},
        {"compression": "LZ4"},
        {"compression": "NONE", "enable_crcs": False},
        {"chunk_size": 1},
        {"chunk_size": 1 << 30},
    ],
    ids=str,
)
def test_every_layout_gives_the_rows_of_the_indexed_file(tmp_path, options):
    topics = blobs("/a", 300), blobs("/b", 40, SECOND // 13)
    usual, other = write(tmp_path / "usual.mcap", *topics), write(tmp_path / "other.mcap", *topics, **options)
    assert windows(other, task_bytes=3000) == windows(usual)
    assert message_tuples(dm.read(other, task_bytes=3000)) == oracle_messages(usual)
    assert dm.list_topics(other).to_pydict()["message_count"] == [300, 40]


@pytest.mark.parametrize("task_bytes", [500, 5000, None])
def test_shuffled_messages_come_once_in_time_order_with_ties_in_file_order(tmp_path, task_bytes):
    ties = Topic("/ties", [(T0 + n // 50 * SECOND, b"%d" % n) for n in range(200)])
    path = write(
        tmp_path / "x.mcap", blobs("/a", 400), ties, order=lambda all_: random.Random(1).sample(all_, len(all_))
    )
    expected = oracle_messages(path)
    assert message_tuples(dm.read(path, task_bytes=task_bytes)) == expected
    assert [data for row in windows(path, task_bytes=task_bytes) for data in row["data"]] == [
        one[4] for one in expected
    ]


def test_a_zstd_frame_need_not_state_its_size(tmp_path, monkeypatch):
    sizeless = zstandard.ZstdCompressor(write_content_size=False)
    expected = oracle_messages(write(tmp_path / "usual.mcap", blobs("/a", 200)))
    monkeypatch.setattr(zstandard, "compress", sizeless.compress)
    path = write(tmp_path / "x.mcap", blobs("/a", 200))
    data = (tmp_path / "x.mcap").read_bytes()
    assert zstandard.frame_content_size(data[data.index(b"\x28\xb5\x2f\xfd") :]) == -1
    assert message_tuples(dm.read(path)) == expected


def test_a_channel_may_be_defined_chunks_before_its_first_message(tmp_path):
    with open(tmp_path / "x.mcap", "wb") as stream:
        writer = Writer(stream, chunk_size=500, repeat_channels=False, repeat_schemas=False)
        writer.start()
        channels = [writer.register_channel("/a", "blob", 0)]
        for number in range(200):
            if number == 50:
                channels.append(writer.register_channel("/late", "blob", writer.register_schema("Late", "text", b"")))
            writer.add_message(channels[number >= 150], T0 + number, b"x", T0)
        writer.finish()
    assert dm.read(tmp_path / "x.mcap").to_pydict()["topic"] == ["/a"] * 150 + ["/late"] * 50


def test_an_empty_first_chunk_does_not_move_the_start(tmp_path):
    with open(tmp_path / "x.mcap", "wb") as stream:
        writer = Writer(stream, compression=CompressionType.NONE)
        writer.start()
        channel = writer.register_channel("/a", "blob", 0)
        # The writer skips a chunk without messages, unless it is told that there is one.
        writer._Writer__chunk_builder.num_messages = 1
        writer._Writer__finalize_chunk()
        writer.add_message(channel, T0, b"x", T0)
        writer.finish()
    [row] = dm.list_topics(tmp_path / "x.mcap").to_pylist()
    assert (row["start_time"], row["end_time"], row["schema_name"]) == (T0, T0 + 1, "")
    assert dm.read(tmp_path / "x.mcap").to_pydict()["data"] == [b"x"]


@pytest.mark.parametrize("options", [{}, {"use_chunking": False}], ids=str)
def test_a_time_past_int64_is_an_error_that_names_it(tmp_path, options):
    path = write(tmp_path / "x.mcap", Topic("/a", [(T0, b""), (2**63 + 5, b"")]), **options)
    with pytest.raises(dm.McapError, match=f"x.mcap: a log time of {2**63 + 5} ns"):
        dm.read(path)


@pytest.mark.parametrize("early", [0, T0 - 5 * 3600 * SECOND])
def test_a_latched_message_adds_one_window_and_no_work(tmp_path, early):
    latched = Topic("/latched", [(early, b"static")])
    path = write(tmp_path / "x.mcap", blobs("/a", 2000), latched, order=lambda e: e[1:900] + e[:1] + e[900:])
    with measure() as work:
        rows = dm.read(path, window=dm.WindowSpec(0.5), task_bytes=20_000).select("window_start").to_pydict()
    assert rows["window_start"] == [early, *range(T0, T0 + 20 * SECOND, SECOND // 2)]
    assert work["chunks"] <= 1.3 * 2000 * 55 / 4096


def test_all_channels_of_a_topic_are_read_whatever_their_schemas(tmp_path):
    one, two = blobs("/a", 30), blobs("/a", 30, start=T0 + 1)
    two.schema, two.encoding = None, "other"
    path = write(tmp_path / "x.mcap", one, two)
    [row] = windows(path, topics="/a")
    assert row["channel_id"] == [1, 2] * 30
    assert [(one["id"], one["schema_name"], one["message_encoding"]) for one in row["channels"]] == [
        (1, "test/Blob", "blob"),
        (2, "", "other"),
    ]
    assert dm.list_topics(path).to_pydict()["message_count"] == [60]


def _write_splits(folder, count=12):
    stream, joints = camera(numbered("h264", 120, gop=25), numbered=True), blobs("/joints", 120, SECOND // 30 + 1)
    folder.mkdir()
    for split in range(count):
        part = slice(10 * split, 10 * split + 10)
        # Each split numbers its channels and its messages afresh.
        frames = [(time, data, n + 1) for n, (time, data, _) in enumerate(stream.messages[part])]
        topics = [Topic(CAMERA, frames, stream.schema, "protobuf"), Topic("/joints", joints.messages[part])]
        write(folder / f"run_{split}.mcap", *topics[:: (-1) ** split])
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.filterwarnings("error::daft_mcap.McapWarning")
@pytest.mark.parametrize("how", ["metadata", "merge_splits"])
def test_windows_and_keyframes_cross_the_splits_of_a_bag(tmp_path, how):
    names = _write_splits(bag := tmp_path / "bag")
    assert names.index("run_10.mcap") < names.index("run_2.mcap")
    if how == "metadata":
        (bag / "metadata.yaml").write_text(f"rosbag2_bagfile_information:\n  relative_file_paths: {names}\n")
    df = dm.read(tmp_path, None, dm.WindowSpec(0.5), dm.VideoOptions(), merge_splits=how != "metadata", task_bytes=2000)
    rows = df.with_column("first", dm.decode_frame(df["path"], df["window_start"], CAMERA)).to_pylist()
    assert {row["path"] for row in rows} == {str(bag if how == "metadata" else bag / "run_{0..11}.mcap")}
    assert numbers_of(frames_by_time(rows).values()) == list(range(120))
    assert numbers_of(row["first"] for row in rows) == list(range(0, 120, 15))
    assert {topic for row in rows for topic in row["topic"]} == {"/joints"}


def test_a_missing_split_is_an_error_unless_skipped(tmp_path):
    names = _write_splits(bag := tmp_path / "bag", 3)
    (bag / "metadata.yaml").write_text(f"rosbag2_bagfile_information:\n  relative_file_paths: {names}\n")
    (bag / "run_1.mcap").unlink()
    with pytest.raises(dm.McapError, match=r"lists run_1.mcap, which is missing"):
        dm.read(bag)
    with pytest.warns(dm.McapWarning, match="run_1.mcap"):
        assert dm.read(bag, topics="/joints", on_error="skip").count_rows() == 20


def test_a_datasets_own_metadata_file_does_not_make_a_bag(tmp_path):
    _write_splits(folder := tmp_path / "episodes", 2)
    (folder / "metadata.yaml").write_text("robot: arm\n")
    (folder / "._run_0.mcap").write_bytes(b"\0\5\x16\7")
    assert len(set(dm.list_topics(folder).to_pydict()["path"])) == 2


def test_a_bag_compressed_per_message_reads_like_any_other(tmp_path):
    payloads = [cdr(f"hello {n}") for n in range(300)]
    packed = Topic(
        "/a", [(T0 + n, zstandard.compress(data)) for n, data in enumerate(payloads)], "std_msgs/msg/String", "cdr"
    )
    blob = Topic("/b", [(T0 + 400, zstandard.compress(b"the user's own"))])
    rows = dm.read(write(tmp_path / "x.mcap", packed, blob)).to_pydict()
    assert rows["data"] == [*payloads, blob.messages[0][1]]
    assert len(set(rows["row_id"])) == 301


def test_one_huge_chunk_is_opened_once(tmp_path):
    path = write(tmp_path / "x.mcap", blobs("/a", 2000, size=50_000), chunk_size=1 << 30)
    with measure() as work:
        times = dm.read(path, window=dm.WindowSpec(0.5)).select("log_time").to_pydict()["log_time"]
    assert np.array_equal(np.concatenate(times), T0 + np.arange(2000) * (SECOND // 100))
    assert work["chunks"] == 1
