import pytest

import daft_mcap as dm
from tests.support.pictures import number_of, numbered
from tests.support.recordings import SECOND, T0, Topic, compressed_video, write
from tests.support.robot_topics import MS, joints, texts

pytestmark = pytest.mark.filterwarnings("error::daft_mcap.McapWarning")
STATE = {"x": dm.NumericField("/joints", "position")}


def stamped(folder, stamp, name="a.mcap"):
    times = [T0 + number * SECOND for number in range(8)]
    return write(
        folder / name, joints("/joints", [(time, {"a": number}, stamp(time)) for number, time in enumerate(times)])
    )


@pytest.mark.parametrize(
    ("stamp", "message"),
    [
        (lambda time: 0, "1,700,000,000.000 s before its log time.*unset or counts from boot"),
        (lambda time: time - T0 + 12 * SECOND, "1,699,999,988.000 s before.*stamp is 12 s"),
        (lambda time: time - 10**6 * SECOND, "1,000,000.000 s before.*replayed"),
        (lambda time: time + 3500 * MS, "3.500 s after.*max_skew_s=4"),
    ],
)
def test_stamps_far_from_their_log_times_are_an_error_that_names_the_offset(tmp_path, stamp, message):
    for ticks in ({"rate_hz": 1}, {"index": "/joints"}):
        with pytest.raises(dm.McapError, match=message):
            dm.read_samples(stamped(tmp_path, stamp), STATE, **ticks, clock="header")


def test_the_limit_that_the_error_names_reads_the_recording(tmp_path):
    rows = dm.read_samples(stamped(tmp_path, lambda time: time + 3500 * MS), STATE, 1, clock="header", max_skew_s=4)
    assert [row if row is None else row[0] for row in rows.to_pydict()["x"]] == [None] * 4 + [0, 1, 2, 3]


def test_bad_stamps_in_a_later_recording_are_left_out_with_a_warning(tmp_path):
    paths = [stamped(tmp_path, lambda time: time), stamped(tmp_path, lambda time: 0, "b.mcap")]
    offset = pytest.warns(dm.McapWarning, match=r"b\.mcap.*1,700,000,000.000 s before")
    with pytest.warns(dm.McapWarning, match="no value for the joints"), offset:
        assert dm.read_samples(paths, STATE, 1, clock="header").to_pydict()["mask:x"] == [True] * 8 + [False] * 8


def test_a_type_with_no_stamp_needs_its_own_clock(tmp_path):
    path = write(tmp_path / "a.mcap", texts("/task", [(T0, "pick")]))
    with pytest.raises(dm.McapError, match=r'no header stamp. Give its field clock="log"'):
        dm.read_samples(path, {"task": dm.CustomField("/task", lambda m: m["data"], str)}, 1, clock="header")
    field = dm.CustomField("/task", lambda m: m["data"], str, clock="log")
    assert dm.read_samples(path, {"task": field}, 1, clock="header").to_pydict()["task"] == ["pick"]


def test_a_camera_that_is_logged_late_lines_up_with_its_joints_by_header(tmp_path):
    times = [T0 + number * 100 * MS for number in range(20)]
    late = [
        (time + 250 * MS, compressed_video(data, time))
        for time, (_, data) in zip(times, numbered("h264", 20), strict=True)
    ]
    camera = Topic("/camera", late, "foxglove.CompressedVideo", "protobuf", schema_encoding="protobuf")
    path = write(
        tmp_path / "a.mcap", camera, joints("/joints", [(time, {"a": number}) for number, time in enumerate(times)])
    )
    rows = dm.read_samples(
        path, {**STATE, "frame": dm.VideoField("/camera")}, index="/camera", clock="header"
    ).to_pylist()
    assert [(row["time"], number_of(row["frame"]), row["x"][0]) for row in rows] == [
        (time, n, n) for n, time in enumerate(times)
    ]


def test_a_real_recording_is_sampled_by_its_publish_times(shared_data):
    """It publishes every 0.1 s from time 0, and logs half a second later."""
    path, fields = (
        shared_data / "recordings" / "pj_publish_vs_log_time.mcap",
        {"x": dm.NumericField("/sensor/value", "data")},
    )
    logged, published = (
        dm.read_samples(path, fields, index="/sensor/value", clock=clock).to_pydict() for clock in ("log", "publish")
    )
    assert [time - 500 * MS for time in logged["time"]] == published["time"] and logged["x"] == published["x"]
    with pytest.raises(dm.McapError, match=r"publish time .* is 0.500 s before its log time"):
        dm.read_samples(path, fields, 10, clock="publish", max_skew_s=0.1)
