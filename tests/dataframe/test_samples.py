import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from daft import col

import daft_mcap as dm
from daft_mcap import work
from tests.support.pictures import number_of, numbered, numbers_of, plain_decode
from tests.support.recordings import SECOND, T0, camera, time_of, video_topic, write
from tests.support.robot_topics import MS, header, joints, ros, ros_topic

STORED = Path(__file__).parents[1] / "stored" / "samples_1.mcap"
CLIP = {
    "front": dm.VideoField("/front", resize=(256, 256), match="slot"),
    "wrist": dm.VideoField("/wrist", resize=(256, 256), match="slot"),
    "state": dm.NumericField("/states", "position", match="linear"),
    "actions": dm.NumericField("/commands", "position", offsets_s=[0, 0.02, 0.04, 0.06, 0.08]),
}


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    """6.4 s. The wrist camera loses frames 10 to 19; a joint's position is its time, and a command is its number."""
    packets = numbered("h264", 193)
    wrist = video_topic([(time_of(number), data) for number, data in packets if not 10 <= number < 20], "/wrist")
    states = joints("/states", [(T0 + step * 70 * MS, {"a": step * 0.07, "b": -step * 0.07}) for step in range(92)])
    commands = joints("/commands", [(T0 + step * 30 * MS, {"a": step, "b": 0}) for step in range(214)])
    return write(tmp_path_factory.mktemp("robot") / "a.mcap", camera(packets, "/front"), wrist, states, commands)


def clips(path, **options):
    return dm.read_samples(path, CLIP, 10, window=dm.WindowSpec(3.2, drop_partial=True), **options)


def test_one_call_gives_the_whole_clip(robot):
    first, second = clips(robot).to_pylist()
    assert list(first) == ["path", "window_start", "window_end", "row_id", *(c for n in CLIP for c in (n, f"mask:{n}"))]
    assert (first["front"].shape, first["wrist"].shape, first["front"].dtype) == ((32, 256, 256, 3),) * 2 + (np.uint8,)
    assert numbers_of(second["front"]) == list(range(96, 192, 3))
    assert numbers_of(first["wrist"][:9]) == [0, 3, 6, 9, 9, 9, 20, 21, 24]
    assert np.flatnonzero(~first["mask:wrist"]).tolist() == [4, 5]
    np.testing.assert_allclose(first["state"], np.arange(32)[:, None] * [0.1, -0.1], atol=1e-6)
    assert first["actions"].shape == (32, 5, 2) and first["mask:actions"].all()
    np.testing.assert_array_equal(second["actions"][..., 0].ravel(), (3200 + 20 * np.arange(160)) // 30)


def test_aligned_frames_equal_those_of_read(robot):
    window, video = dm.WindowSpec(3.2, drop_partial=True), dm.VideoOptions(10, (256, 256))
    for aligned, plain in zip(
        clips(robot, include_times=True).to_pylist(), dm.read(robot, "/wrist", window, video).to_pylist(), strict=True
    ):
        np.testing.assert_array_equal(aligned["wrist"][aligned["mask:wrist"]], plain["frames:/wrist"])
        assert aligned["time:wrist"][aligned["mask:wrist"]].tolist() == plain["frame_times:/wrist"]


@pytest.mark.parametrize(
    ("query", "frames"),
    [
        (lambda rows: rows.select("state", "mask:actions", "row_id"), 0),
        (lambda rows: rows.select("front"), 64),
        (lambda rows: rows.select("front", "mask:front", "time:front"), 64),
        (lambda rows: rows.select("front").limit(1), 32),
        (lambda rows: rows.where(col("window_start") > T0).select("front", "wrist"), 64),
        (lambda rows: rows.where(col("row_id").contains(f"[{T0},")).select("front"), 32),
    ],
)
def test_only_what_a_query_keeps_is_decoded(robot, query, frames):
    rows = query(clips(robot, include_times=True))
    with work.measure() as done:
        rows.collect()
    assert done["frames"] == frames and bool(done["packets"]) == bool(frames)


@pytest.mark.parametrize("offsets", [None, [-9, -6, -3, 0]])
def test_a_row_per_tick_decodes_each_packet_once_however_small_the_batches(tmp_path, offsets, monkeypatch):
    monkeypatch.setattr("daft_mcap.scan.rows._BATCH_BYTES", 3 << 20)
    packets = numbered("h264", 60, gop=60, size=(16, 48)) * 10
    cameras = camera(packets, "/a"), camera(packets[30:], "/b")
    fields = {topic: dm.VideoField(topic, (128, 128), offsets=offsets) for topic in ("/a", "/b")}
    rows = dm.read_samples(write(tmp_path / "a.mcap", *cameras), fields, index="/a")
    with work.measure() as done:
        shown = [numbers_of(row["/a"].reshape(-1, 128, 128, 3)) for row in rows.iter_rows()]
    assert shown[9:] == [[(tick + offset) % 60 for offset in offsets or [0]] for tick in range(9, 600)]
    assert done["packets"] == done["frames"] == 1140


def test_slots_of_a_jittery_ntsc_camera_go_by_time_and_the_mask_shows_the_holes(tmp_path):
    rng = np.random.default_rng(0)
    times = T0 + np.arange(300) * 1001 * SECOND // 30_000 + rng.integers(0, 12 * MS, 300) * (np.arange(300) > 0)
    sent = {int(times[n]): n for n in range(300) if not 100 <= n < 130 and n % 41 != 40}
    packets = numbered("jpeg", 300, size=(16, 48))
    path = write(tmp_path / "a.mcap", video_topic([(time, packets[number][1]) for time, number in sent.items()]))
    rows = dm.read_samples(path, {"frame": dm.VideoField("/camera", match="slot")}, 30).to_pylist()
    edges = [T0 + slot * SECOND // 30 for slot in range(len(rows) + 1)]
    expected = [next((n for time, n in sent.items() if start <= time < end), None) for start, end in pairwise(edges)]
    assert [number_of(row["frame"]) if row["mask:frame"] else row["frame"] for row in rows] == expected
    assert expected.count(None) > 30


def test_a_dead_camera_is_never_a_frozen_picture(tmp_path):
    path = write(tmp_path / "a.mcap", camera(numbered("h264", 10)), joints("/j", [(T0 + 5 * SECOND, {"a": 1})]))
    fields = {"dead": dm.VideoField("/camera"), "held": dm.VideoField("/camera", max_staleness_s=float("inf"))}
    rows = dm.read_samples(path, fields, 2).to_pydict()
    assert rows["mask:dead"] == [True] * 2 + [False] * 9 and rows["dead"][2:] == [None] * 9
    assert numbers_of(rows["held"]) == [0] + [9] * 10


def test_history_with_b_frames_equals_a_plain_decode_in_any_task(tmp_path):
    packets = numbered("h264", 60, bframes=2)
    frames, path = plain_decode("h264", packets), write(tmp_path / "a.mcap", camera(packets), chunk_size=2000)
    field = dm.VideoField("/camera", offsets=[-12, 0])
    rows = dm.read_samples(path, {"x": field}, index="/camera", task_bytes=1).to_pydict()["x"]
    np.testing.assert_array_equal(rows, [[frames[n - 12 * (n >= 12)], frames[n]] for n in range(60)])


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_a_lost_packet_masks_the_frames_that_depend_on_it(tmp_path):
    path = write(tmp_path / "a.mcap", video_topic([(time_of(n), data) for n, data in numbered("h264", 30) if n != 14]))
    rows = dm.read_samples(path, {"x": dm.VideoField("/camera")}, index="/camera").to_pydict()["x"]
    assert [row if row is None else number_of(row) for row in rows] == [*range(14), *[None] * 5, *range(20, 30)]


def test_a_picture_that_only_the_decoder_refuses_is_masked_and_held(tmp_path):
    packets = [
        (T0 + n * SECOND, data[:-200] + bytes(200) if n in (0, 2, 4, 5) else data) for n, data in numbered("png", 8)
    ]
    path = write(tmp_path / "a.mcap", video_topic(packets))
    with pytest.warns(dm.McapWarning, match="damaged"):
        rows = dm.read_samples(
            path, {"x": dm.VideoField("/camera")}, 1, window=dm.WindowSpec(2), include_times=True
        ).to_pydict()
    assert [row if row is None else numbers_of(row) for row in rows["x"]] == [[1, 1], [3, 3], None, [6, 7]]
    assert np.ravel(rows["mask:x"]).tolist() == [False, True, False, True, False, False, True, True]
    assert (rows["time:x"][1].tolist(), rows["time:x"][2]) == ([T0 + 3 * SECOND] * 2, None)


def test_depth_keeps_the_sensors_values(tmp_path):
    depth = np.array([[1000, 2000], [3000, 65535]], np.uint16)
    image = ros("sensor_msgs/Image", header(T0), 2, 2, "16UC1", 0, 4, depth.view(np.uint8).ravel())
    path = write(tmp_path / "a.mcap", ros_topic("/depth", [(T0, image)]))
    (frame,) = dm.read_samples(path, {"x": dm.VideoField("/depth", (4, 4))}, 1).to_pydict()["x"]
    np.testing.assert_array_equal(frame, depth.repeat(2, 0).repeat(2, 1)[..., None], strict=True)
    assert dm.compute_stats(path, {"x": dm.VideoField("/depth")}, 1)["x"]["max"].tolist() == [65535]


def test_a_recording_without_a_camera_has_it_null(robot, tmp_path):
    blind = write(tmp_path / "b.mcap", joints("/states", [(T0, {"a": 1, "b": 2})]))
    row = dm.read_samples([blind, robot], CLIP, 10, window=dm.WindowSpec(0.2)).limit(1).to_pylist()[0]
    assert (row["front"], row["mask:front"].tolist(), row["state"].tolist()) == (None, [False] * 2, [[1, 2]] * 2)


def test_windows_anchored_at_an_episodes_start_are_those_of_read_and_carry_its_columns(robot):
    table = pa.table({"path": [robot], "start_time": [T0 + 1234 * MS], "end_time": [T0 + 4 * SECOND], "task": ["pick"]})
    window = dm.WindowSpec(1, anchor="start", drop_partial=True)
    rows = dm.read_samples(table, {"state": CLIP["state"]}, 10, window=window).to_pydict()
    assert rows["window_start"] == dm.read(table, window=window).to_pydict()["window_start"]
    assert rows["task"] == ["pick"] * 2
    for name in ("state", "front"):
        with pytest.raises(ValueError, match=f"has a column '{name}'"):
            clips(table.rename_columns({"task": name}))


def test_a_row_that_is_too_large_is_refused_with_the_way_out(robot):
    with pytest.raises(dm.McapError, match=r"12 MiB, over max_row_bytes \(1 MiB\). Pass resize="):
        clips(robot, max_row_bytes=1 << 20)


def ids(paths, fields, rate_hz=10, **options):
    return dm.read_samples(paths, fields, rate_hz, **options).select("row_id").to_pydict()["row_id"]


def test_row_ids_cover_what_changes_a_row_and_nothing_else(robot, tmp_path):
    state = dm.NumericField("/states", "position")
    same = [
        ids(robot, {"x": state}),
        ids(shutil.copy(robot, tmp_path), {"x": state}, task_bytes=1, include_times=True, max_skew_s=5),
        ids(robot, {"x": dm.NumericField("/states", ["position"], ["a", "b"], np.float32, clock="log")}, 10.0),
    ]
    assert same[0] == same[1] == same[2]
    others = [
        dm.NumericField("/states", "position", ["b", "a"]),
        dm.NumericField("/states", "position", offsets=[0]),
        dm.NumericField("/states", "position", max_staleness_s=1),
        dm.NumericField("/states", "position", clock="header"),
        dm.CustomField("/states", len, int),
        dm.CustomField("/states", len, int, version=2),
        CLIP["state"],
        dm.VideoField("/front"),
        CLIP["front"],
    ]
    firsts = [
        same[0][0],
        ids(robot, {"y": state})[0],
        ids(robot, {"x": state}, 5)[0],
        *(ids(robot, {"x": one})[0] for one in others),
    ]
    assert len(set(firsts)) == len(firsts)


def test_a_time_range_changes_the_ids_of_only_the_rows_that_it_can_change(robot):
    fields = {"x": CLIP["actions"], "y": dm.NumericField("/states", "position", match="nearest", max_staleness_s=0.15)}
    whole, part = ids(robot, fields), ids(robot, fields, time_range=(T0 + SECOND, T0 + 2 * SECOND))
    assert [one in whole for one in part] == [False] * 2 + [True] * 7 + [False]


def test_the_ids_that_users_have_stored_never_change():
    fields = {
        "frame": dm.VideoField("/camera", (8, 8), "crop", match="slot"),
        "state": dm.ConcatField(
            dm.NumericField("/joints", "position[0:2]"), dm.TransformField("a", "b"), offsets=[0, 1]
        ),
        "pose": dm.NumericField("/tf", "transforms[0].transform.translation", offsets_s=[0.02], max_staleness_s=1),
        "k": dm.CameraInfoField("/info", (8, 8), "pad", clock="header"),
        "task": dm.CustomField("/joints", len, int, version="1"),
    }
    found = [
        ids(STORED, fields, 10)[0],
        ids(STORED, fields, 10, window=dm.WindowSpec(1), time_range=(None, T0 + 1))[0],
        ids(STORED, fields, None, index="/joints")[1],
    ]
    assert [one.rpartition("~")[0] for one in found] == [
        "samples_1.mcap#[1700000000000000000,1700000000000000001)@fcd8e5bb1bd98482",
        "samples_1.mcap#[1700000000000000000,1700000001000000000)@ae944bdb59afe340",
        "samples_1.mcap#[1700000000000000000,1700000000000000001)@7e73eb5c12e82d16.1",
    ]
