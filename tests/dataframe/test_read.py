import io
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime

import daft
import numpy as np
import pyarrow as pa
import pytest
from daft import col
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader

import daft_mcap as dm
from daft_mcap.work import measure
from tests.support.pictures import number_of, numbered, numbers_of
from tests.support.reading import same
from tests.support.recordings import SECOND, T0, Topic, blobs, camera, oracle_messages, time_of, write

SECONDS = dm.WindowSpec(1)
SMALL = dm.VideoOptions(fps=10, resize=(32, 48))


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Six seconds: an H.264 and a JPEG camera, joints, and a topic that is silent from 2 s to 5 s."""
    events = Topic("/events", [(T0 + n * SECOND // 4, b"%d" % n) for n in (1, 3, 6, 21)])
    cameras = camera(numbered("h264", 180, 25, 2), "/front"), camera(numbered("jpeg", 180), "/wrist")
    return write(tmp_path_factory.mktemp("read") / "run.mcap", *cameras, blobs("/joints", 600), events)


@pytest.fixture
def fresh(recording, tmp_path):
    """A copy, of which no chunk is cached."""
    return shutil.copy(recording, tmp_path)


def test_a_window_row_has_its_frames_and_its_messages(recording):
    df = dm.read(recording, ["/*r*t", "/joints"], SECONDS, SMALL)
    assert df.column_names == [
        *["path", "window_start", "window_end", "row_id", "frames:/front", "frame_times:/front", "frames:/wrist"],
        *["frame_times:/wrist", "topic", "log_time", "publish_time", "sequence", "channel_id", "data", "channels"],
    ]
    row = df.to_pylist()[2]
    assert (row["path"], row["window_start"], row["window_end"]) == (recording, T0 + 2 * SECOND, T0 + 3 * SECOND)
    for topic in ("/front", "/wrist"):
        assert row[f"frames:{topic}"].shape == (10, 32, 48, 3)
        assert numbers_of(row[f"frames:{topic}"]) == list(range(60, 90, 3))
        assert row[f"frame_times:{topic}"] == [time_of(n) for n in range(60, 90, 3)]
    listed = list(zip(*(row[name] for name in ("topic", "log_time", "publish_time", "sequence", "data")), strict=True))
    assert listed == [one for one in oracle_messages(recording) if one[0] == "/joints"][200:300]
    assert [(channel["id"], channel["topic"]) for channel in row["channels"]] == [(3, "/joints")]


@settings(max_examples=25)
@given(
    st.sampled_from([0.3, 1, 3.2]),
    st.sampled_from([None, 0.25, 1.5]),
    st.sampled_from(["epoch", "start", T0 + 12345]),
    st.booleans(),
    st.sampled_from([None, (T0 + SECOND // 3, T0 + 5 * SECOND + 7)]),
    st.sampled_from([["/events"], ["/events", "/joints"]]),
    st.sampled_from([4000, 50_000, None]),
)
def test_each_window_comes_out_once_with_its_own_messages(
    recording, length, stride, anchor, drop, span, topics, task_bytes
):
    everything = oracle_messages(recording)
    first, end = span or (everything[0][1], everything[-1][1] + 1)
    length_ns, stride_ns = round(length * SECOND), round((stride or length) * SECOND)
    origin = {"epoch": T0 - T0 % stride_ns, "start": T0}.get(anchor, anchor)
    expected = [
        (start, inside)
        for start in range(origin - 20 * stride_ns, T0 + 7 * SECOND, stride_ns)
        if not drop or (first <= start and start + length_ns <= end)
        if (
            inside := [
                m[4] for m in everything if m[0] in topics and max(start, first) <= m[1] < min(start + length_ns, end)
            ]
        )
    ]
    window = dm.WindowSpec(length, stride, anchor, drop)
    rows = dm.read(recording, topics, window, time_range=span, task_bytes=task_bytes).to_pylist()
    assert [(row["window_start"], row["data"]) for row in rows] == expected


@settings(max_examples=8)
@given(
    st.sampled_from([None, SECONDS, dm.WindowSpec(0.75, 0.35)]),
    st.sampled_from([SMALL, dm.VideoOptions(fps=7), dm.VideoOptions(resize=(20, 20), fit="pad")]),
    st.integers(3000, 200_000),
    st.integers(1, 500_000),
)
def test_no_column_depends_on_tasks_or_batches(recording, window, video, task_bytes, batch_bytes):
    expected = dm.read(recording, None, window, video).to_pylist()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("daft_mcap.scan.rows._BATCH_BYTES", batch_bytes)
        assert same(dm.read(recording, None, window, video, task_bytes=task_bytes).to_pylist(), expected)
        assert same(list(dm.iter_windows(recording, None, window, video, task_bytes=task_bytes)), expected)


def test_no_column_depends_on_the_thread_count(recording):
    program = (
        "import os, pickle, sys; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); import daft_mcap as dm; "
        "rows = dm.read(sys.argv[1], None, dm.WindowSpec(1), dm.VideoOptions(10, (32, 48)), task_bytes=30_000); "
        "sys.stdout.buffer.write(pickle.dumps(rows.to_pylist()))"
    )
    output = subprocess.run([sys.executable, "-c", program, recording], stdout=subprocess.PIPE, check=True).stdout
    assert same(pickle.loads(output), dm.read(recording, None, SECONDS, SMALL).to_pylist())


def test_a_window_without_frames_has_an_empty_tensor(recording, tmp_path):
    other = write(tmp_path / "other.mcap", blobs("/joints", 10))
    [row] = dm.read([other, recording], ["/front", "/joints"], SECONDS, SMALL).limit(1).to_pylist()
    assert (row["frames:/front"].shape, row["frame_times:/front"]) == ((0, 32, 48, 3), [])


def test_message_rows_are_thinned_and_carry_an_image(recording):
    df = dm.read(recording, ["/front", "/events"], video=SMALL, task_bytes=20_000)
    assert df.schema()["frame"].dtype == daft.DataType.image("RGB")
    rows = df.to_pylist()
    assert [(row["log_time"], number_of(row["frame"])) for row in rows if row["topic"] == "/front"] == [
        (time_of(n), n) for n in range(0, 180, 3)
    ]
    assert [row["frame"] for row in rows if row["topic"] == "/events"] == [None] * 4


def test_show_draws_pictures_in_a_notebook(recording):
    assert dm.read(recording, "/front", video=SMALL).limit(3).collect()._repr_html_().count("data:image/png") == 3


def test_equal_messages_have_ids_of_their_own(tmp_path):
    path = write(tmp_path / "x.mcap", Topic("/a", [(T0, b"same")] * 500))
    ids = dm.read(path).to_pydict()["row_id"]
    assert len(set(ids)) == 500
    assert dm.read(path, task_bytes=100).to_pydict()["row_id"] == ids


def ids_of(paths, topics=None, video=SMALL, **arguments):
    return dm.read(paths, topics, SECONDS, video, **arguments).select("row_id").to_pydict()["row_id"]


def test_row_ids_follow_the_content_and_not_the_place(recording, fresh, tmp_path):
    ids = ids_of(recording)
    assert ids[0].startswith(f"run.mcap#[{T0},{T0 + SECOND})@")
    assert ids == ids_of(fresh, task_bytes=9000) == ids_of(recording, ["/*"], dm.VideoOptions(10.0, [32, 48]))
    (tmp_path / "other").mkdir()
    different = [
        ids_of(recording, ["/front"]),
        ids_of(recording, video=dm.VideoOptions(5, (32, 48))),
        ids_of(recording, video=dm.VideoOptions(10, (32, 48), "crop")),
        ids_of(pa.table({"path": [recording], "start_time": [T0]})),
        ids_of(write(tmp_path / "other/run.mcap", blobs("/joints", 600))),
    ]
    assert len({one for group in [ids, *different] for one in group}) == 6 * 6
    cut = ids_of(recording, time_range=(T0 + SECOND // 2, None))
    assert cut[0] != ids[0] and cut[1:] == ids[1:]


def test_a_table_of_episodes_bounds_the_windows_and_labels_the_rows(recording):
    starts, ends = [T0 + SECOND // 2, T0 + 3 * SECOND + 1], [T0 + 2 * SECOND, None]
    table = daft.from_pydict(
        {"path": [recording] * 2, "start_time": starts, "end_time": ends, "task": ["pick", "place"]}
    )
    rows = dm.read(table, ["/front", "/joints"], dm.WindowSpec(1, anchor="start"), dm.VideoOptions()).to_pylist()
    assert [(row["task"], (row["window_start"] - T0) / SECOND) for row in rows] == [
        *[("pick", 0.5), ("pick", 1.5)],
        *[("place", 3.01), ("place", 4.01), ("place", 5.01)],
    ]
    assert numbers_of(rows[1]["frames:/front"]) == list(range(45, 60))
    assert max(rows[1]["log_time"]) == T0 + 2 * SECOND - SECOND // 100
    assert dm.read(table, "/events").where(col("task") == "place").to_pydict()["data"] == [b"21"]


def test_only_an_exact_repeat_of_an_episode_is_dropped(recording):
    table = pa.table({"path": [recording] * 3, "task": ["pick", "grasp", "pick"]})
    assert dm.read(table, "/events").to_pydict()["task"] == ["pick"] * 4 + ["grasp"] * 4


def test_time_range_takes_aware_datetimes(recording):
    span = datetime.fromtimestamp(T0 // SECOND + 1, UTC), None
    assert dm.read(recording, "/events", time_range=span).to_pydict()["data"] == [b"6", b"21"]


def test_short_files_share_a_task_and_keep_their_order(tmp_path, capsys):
    paths = [write(tmp_path / f"{n:02}.mcap", blobs("/a" if n % 4 else "/b", 5, start=T0 - n)) for n in range(20)]
    df = dm.read(tmp_path / "*.mcap", "/a", dm.WindowSpec(100, anchor="start"))
    df.explain(True, file=(plan := io.StringIO()))
    text = " ".join(plan.getvalue().replace("|", " ").split())
    assert "15 of 20 episodes, 15 chunks" in text and "Num Scan Tasks = 1 " in text
    assert df.to_pydict()["path"] == [path for n, path in enumerate(paths) if n % 4]


@pytest.mark.parametrize(
    ("query", "frames"),
    [
        (lambda df: df, 120),
        (lambda df: df.limit(2), 40),
        (lambda df: df.select("frames:/wrist"), 60),
        (lambda df: df.select("frames:/front", "frame_times:/front"), 60),
        (lambda df: df.select("row_id", "data"), 0),
        (lambda df: df.where(col("window_start").is_in([T0, T0 + 4 * SECOND])), 40),
        (lambda df: df.where(col("row_id").contains(f"[{T0 + SECOND},")), 20),
        (lambda df: df.where(col("window_end") > T0 + 3 * SECOND).limit(1), 20),
    ],
)
def test_only_the_rows_and_cameras_that_come_out_are_decoded(recording, query, frames):
    with measure() as work:
        query(dm.read(recording, None, SECONDS, SMALL, task_bytes=50_000)).collect()
    assert work["frames"] == frames


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        (lambda df: df.limit(1), 1),
        (lambda df: df.where(col("window_start") == T0 + 5 * SECOND), 1),
        (lambda df: df.where((col("window_end") <= T0 + SECOND) | (col("window_start") > T0 + 9 * SECOND)), 1),
        (lambda df: df.where(col("path").is_in(["other.mcap", "third.mcap"])), 0),
    ],
)
def test_filters_and_limits_prune_the_chunks(fresh, query, rows):
    with measure() as work:
        assert len(query(dm.read(fresh, None, SECONDS, task_bytes=20_000)).to_pylist()) == rows
    assert work["chunks"] < chunk_count(fresh) / 4


def chunk_count(path):
    with open(path, "rb") as stream:
        return len(make_reader(stream).get_summary().chunk_indexes)


def test_chunks_without_the_topic_are_not_read(fresh):
    with measure() as work:
        assert dm.read(fresh, "/events", SECONDS).count_rows() == 3
    assert work["chunks"] == 4


@pytest.mark.parametrize("window", [dm.WindowSpec(3.2), dm.WindowSpec(3.2, 0.8)], ids=["apart", "overlapping"])
def test_a_full_read_opens_and_decodes_little_more_than_it_needs(tmp_path, window):
    packets = numbered("h264", 120, 60) * 30
    path = write(tmp_path / "x.mcap", camera(packets), blobs("/joints", 12_000, size=400), chunk_size=1 << 16)
    with measure() as work:
        dm.read(path, None, window, dm.VideoOptions(10, (128, 128))).select("frames:/camera", "log_time").collect()
    assert work["packets"] <= 1.15 * len(packets) * 58 / 60
    assert work["chunks"] <= 1.15 * chunk_count(path)


def test_a_row_read_in_another_process_fetches_its_own_packets(recording):
    from daft_mcap.container import Settings, locate, open_recording
    from daft_mcap.video.batches import read_batch
    from daft_mcap.video.camera import Camera
    from daft_mcap.video.options import Framing
    from daft_mcap.video.track import FrameSelection

    opened = open_recording(locate(recording, Settings())[0], Settings())
    selection = FrameSelection(
        Camera(opened, "/front", 10 * SECOND).track(T0 + SECOND, T0 + 5 * SECOND), np.array([40, 3]), (64, 96)
    )
    assert len(sent := pickle.dumps(selection)) < os.path.getsize(recording) / 10
    assert numbers_of(read_batch([pickle.loads(sent)], Framing()).clips[0]) == [70, 33]


def test_iter_windows_holds_few_rows_however_slow_the_caller(recording, monkeypatch):
    pool = ThreadPoolExecutor(2)
    monkeypatch.setattr("daft_mcap.runtime.ahead.thread_pool", lambda threads: nullcontext(pool))
    with measure() as work:
        rows = dm.iter_windows(recording, "/wrist", dm.WindowSpec(0.1), dm.VideoOptions(), task_bytes=1)
        assert isinstance(next(rows)["frame_times:/wrist"], np.ndarray)
        pool.shutdown(wait=True)
    assert work["frames"] <= 30


def test_a_row_over_max_row_bytes_is_refused_before_it_is_decoded(recording):
    df = dm.read(recording, None, SECONDS, dm.VideoOptions(resize=(8000, 8000)))
    with (
        measure() as work,
        pytest.raises(Exception, match=r"run.mcap: the window at 0 s .* over max_row_bytes \(1 GiB\).*resize="),
    ):
        df.collect()
    assert not work["packets"]
    with pytest.raises(dm.McapError, match="max_row_bytes"):
        list(dm.iter_windows(recording, max_row_bytes=100))


def test_an_error_in_the_scan_is_never_lost(recording):
    for _ in range(20):
        with pytest.raises(Exception, match="max_row_bytes"):
            dm.read(recording, max_row_bytes=1).with_column("later", col("log_time") + 1).collect()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"paths": "nowhere.mcap"}, FileNotFoundError, "nowhere.mcap: no such file"),
        ({"paths": "tests/*.mcap"}, dm.McapError, "no .mcap file"),
        ({"paths": []}, ValueError, "empty"),
        ({"paths": 3}, TypeError, "paths must be"),
        ({"paths": pa.table({"file": ["x"]})}, ValueError, "`path` column"),
        ({"topics": ["/joint"]}, ValueError, "no topic '/joint'. Close names: /joints"),
        ({"topics": ["/camera/*"]}, dm.McapError, "no topic"),
        ({"video_topics": ["/joints"]}, ValueError, "video="),
        ({"window": 3.2}, TypeError, "WindowSpec"),
        ({"video": True}, TypeError, "VideoOptions"),
        ({"time_range": (1.5, None)}, TypeError, "nanoseconds"),
        ({"time_range": (datetime(2020, 1, 1), None)}, ValueError, "time zone"),
        ({"time_range": (5, 4)}, ValueError, "before"),
        ({"on_error": "ignore"}, ValueError, "on_error"),
        ({"task_bytes": 0}, ValueError, "task_bytes"),
    ],
)
@pytest.mark.parametrize("reader", ["read", "iter_windows"])
def test_a_mistake_is_an_error_at_the_call(recording, reader, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(dm, reader)(**{"paths": recording} | arguments)


def test_topics_metadata_and_attachments_are_listed(tmp_path):
    extras = {"metadata": [("episode", {"task": "pick"})], "attachments": [("arm.urdf", "text/xml", T0, b"<robot/>")]}
    path = write(tmp_path / "x.mcap", camera(numbered("h264", 12)), blobs("/a", 50), **extras)
    with measure() as work:
        assert [tuple(row.values()) for row in dm.list_topics(tmp_path).to_pylist()] == [
            (path, "/a", "test/Blob", "blob", 50, False, T0, T0 + 490_000_001),
            (path, "/camera", "foxglove.CompressedVideo", "protobuf", 12, True, T0, T0 + 490_000_001),
        ]
        [metadata] = dm.read_metadata(pa.table({"path": [path], "split": ["train"]})).to_pylist()
        assert (metadata["name"], dict(metadata["metadata"]), metadata["split"]) == (
            "episode",
            {"task": "pick"},
            "train",
        )
        assert [tuple(row.values()) for row in dm.read_attachments(path).to_pylist()] == [
            (path, "arm.urdf", "text/xml", T0, b"<robot/>")
        ]
    assert not work["chunks"]
