"""What counts as a value by default, once a topic, a joint or a link has fallen silent."""

import math
import random

import numpy as np
import pyarrow as pa
import pytest
from mcap.reader import make_reader
from mcap.writer import IndexType, Writer

import daft_mcap as dm
from daft_mcap import work
from daft_mcap.storage.local import LocalFile
from tests.support import sample_oracle as oracle
from tests.support.recordings import SECOND, T0, blobs, write
from tests.support.robot_topics import MS, camera_info, joints, ros_topic, texts, transforms

STATE = dm.NumericField("/joints", "position")


def every(period, start, end):
    return [T0 + time * MS for time in range(start, end, period)]


def arm(times):
    return joints("/joints", [(time, {"a": (time - T0) / SECOND}) for time in times])


def recording(folder, *topics, seconds=8, **options):
    return write(folder / "a.mcap", *topics, blobs("/alive", 10 * seconds + 1, 100 * MS), **options)


def masked(path, field, **options):
    """The ticks, in tenths of a second, at which the field has no value."""
    rows = dm.read_samples(path, {"x": field}, 10, max_gap_s=None, **options).to_pydict()
    assert [value is not None for value in rows["x"]] == rows["mask:x"]
    return [(time - T0) // (100 * MS) for time, real in zip(rows["time"], rows["mask:x"], strict=True) if not real]


@pytest.mark.parametrize(("period", "first_stale"), [(10, 36), (100, 41), (150, 46)])
def test_a_topic_that_dies_goes_stale_after_ten_periods_and_at_least_half_a_second(tmp_path, period, first_stale):
    path = recording(tmp_path, arm(every(period, 0, 3001)))
    for field in (STATE, dm.ConcatField(STATE), dm.CustomField("/joints", len, int)):
        assert masked(path, field) == list(range(first_stale, 81))
    assert dm.compute_stats(path, {"x": STATE}, 10)["x"]["count"] == first_stale
    assert masked(path, STATE, time_range=(T0 + 6 * SECOND, None)) == list(range(60, 81))


def test_max_staleness_overrides_the_default_which_plays_no_part_in_row_ids(tmp_path):
    path = recording(tmp_path, arm(every(10, 0, 3001)))
    held = dm.NumericField("/joints", "position", max_staleness_s=math.inf)
    assert masked(path, held) == []
    assert masked(path, dm.NumericField("/joints", "position", max_staleness_s=4.9)) == [80]
    ids = [dm.read_samples(path, {"x": field}, 10).to_pydict()["row_id"] for field in (STATE, held)]
    assert ids[0] == ids[1]


def test_nothing_is_interpolated_across_a_dropout(tmp_path):
    path = recording(tmp_path, arm(every(10, 0, 3001) + every(10, 5000, 8001)))
    assert masked(path, dm.NumericField("/joints", "position", match="linear")) == list(range(31, 50))
    assert masked(path, dm.NumericField("/joints", "position", match="nearest")) == list(range(36, 45))


@pytest.mark.parametrize(
    "times",
    [every(10, 0, 190), [time for start in range(0, 6001, 2000) for time in every(10, start, start + 300)]],
    ids=["rare", "bursts"],
)
def test_a_topic_that_is_sent_on_change_is_held(tmp_path, times):
    assert masked(recording(tmp_path, arm(times)), STATE) == []


@pytest.mark.parametrize(
    ("metadata", "period", "held"),
    [
        ({"latching": "1"}, 100, True),
        ({"latching": "0"}, 100, False),
        ({"offered_qos_profiles": "- history: 3\n  durability: 1\n"}, 100, True),
        ({"offered_qos_profiles": "- history: keep_last\n  durability: transient_local\n"}, 100, True),
        ({"offered_qos_profiles": "- durability: 1\n- durability: 2\n"}, 100, False),
        ({"offered_qos_profiles": "- history: 3\n  durability: 1\n"}, 10, False),
    ],
)
def test_a_latched_topic_is_held_unless_it_streams(tmp_path, metadata, period, held):
    topic = arm(every(period, 0, 3001))
    with open(tmp_path / "a.mcap", "wb") as stream:
        writer = Writer(stream)
        writer.start()
        schema = writer.register_schema(topic.schema, topic.schema_encoding, topic.schema_data)
        channel = writer.register_channel(topic.name, "cdr", schema, metadata)
        for time, payload in topic.messages:
            writer.add_message(channel, time, payload, time)
        writer.add_message(writer.register_channel("/alive", "blob", 0), T0 + 8 * SECOND, b"", 0)
        writer.finish()
    assert (masked(tmp_path / "a.mcap", STATE) == []) == held


def test_a_calibration_holds_after_its_topic_ends(tmp_path):
    info = ros_topic("/info", [(time, camera_info(time, (8, 8), np.eye(3))) for time in every(30, 0, 2000)])
    assert masked(recording(tmp_path, info), dm.CameraInfoField("/info")) == []


@pytest.mark.parametrize(
    ("grip", "stale"),
    [
        (every(20, 0, 3001), range(36, 81)),
        (every(1000, 0, 8001), []),
        ([T0], []),
        ([time for start in range(0, 6001, 2000) for time in every(20, start, start + 500)], []),
    ],
    ids=["dies", "slow", "once", "bursts"],
)
def test_each_joint_of_a_shared_topic_has_its_own_staleness(tmp_path, grip, stale):
    sent = [(time, {"a": 1}) for time in every(10, 0, 8001)] + [(time, {"grip": 2}) for time in grip]
    path = recording(tmp_path, joints("/joints", sorted(sent, key=lambda one: one[0])))
    assert masked(path, STATE, task_bytes=20_000) == list(stale)
    assert masked(path, dm.NumericField("/joints", "position", ["a"])) == []


def test_a_slow_joint_that_dies_late_in_a_long_recording_goes_stale(tmp_path):
    sent = [(time, {"a": 1}) for time in every(500, 0, 400_001)]
    sent += [(time, {"grip": 2}) for time in every(10_000, 0, 250_001)]
    path = write(tmp_path / "a.mcap", joints("/joints", sorted(sent, key=lambda one: one[0])))
    assert dm.read_samples(path, {"x": STATE}, 0.1).to_pydict()["mask:x"] == [True] * 36 + [False] * 5


def shift(x):
    return [x, 0, 0, 0, 0, 0, 1]


def test_a_pose_is_masked_once_one_moving_link_stops_and_its_time_is_the_oldest_links(tmp_path):
    sent = [(time, [("world", "base", shift(1))]) for time in every(20, 0, 8001)]
    sent += [(time, [("base", "hand", shift(2))]) for time in every(20, 0, 3001)]
    path = recording(tmp_path, transforms("/tf", sorted(sent, key=lambda one: one[0])))
    assert masked(path, dm.TransformField("world", "hand")) == list(range(36, 81))
    assert masked(path, dm.TransformField("world", "base")) == []
    rows = dm.read_samples(path, {"x": dm.TransformField("world", "hand")}, 10, include_times=True).to_pydict()
    assert rows["time:x"][29:36] == [T0 + 2900 * MS] + [T0 + 3 * SECOND] * 6


def test_a_static_link_holds_for_the_whole_recording(tmp_path):
    moving = transforms("/tf", [(time, [("world", "hand", shift(1))]) for time in every(100, 0, 8001)])
    static = transforms("/tf_static", [(T0 + n * SECOND, [("hand", "lens", shift(n))]) for n in (5, 7)])
    path, fields = recording(tmp_path, moving, static), {"x": dm.TransformField("world", "lens")}
    rows = dm.read_samples(path, fields, 1, include_times=True).to_pydict()
    assert [pose[0] for pose in rows["x"]] == [6] * 7 + [8] * 2 and rows["time:x"] == rows["time"]
    assert masked(path, fields["x"], time_range=(None, T0 + SECOND)) == []


def test_a_dead_topic_is_judged_from_indexes_and_a_live_or_slow_one_without_them(tmp_path, monkeypatch):
    slow = texts("/task", [(time, "pick") for time in every(2000, 0, 60_000)])
    filler = blobs("/alive", 600, 100 * MS, size=20_000)
    path = write(tmp_path / "a.mcap", arm(every(50, 0, 50_000)), slow, filler, chunk_size=100_000, compression="NONE")
    with open(path, "rb") as stream:
        size = sum(chunk.chunk_length for chunk in make_reader(stream).get_summary().chunk_indexes)
    reads, read = [], LocalFile.read
    monkeypatch.setattr(LocalFile, "read", lambda *args: reads.append(args[2]) or read(*args))
    fields = {"x": STATE, "task": dm.CustomField("/task", len, int)}
    for second, real, most_reads in [(31, True, 10), (51, False, 120)]:
        rows = dm.read_samples(path, fields, 1, time_range=(T0 + second * SECOND, T0 + (second + 1) * SECOND))
        reads.clear()
        with work.measure() as done:
            (row,) = rows.to_pylist()
        assert (row["mask:x"], row["mask:task"]) == (real, True)
        assert done["chunks"] <= 5 and len(reads) <= most_reads and sum(reads) < size / 15


def random_times(rng, seconds):
    period, jitter = rng.choice([20, 40, 100, 250, 900]) * MS, rng.choice([0, 0.1, 0.9])
    silences = [(rng.uniform(0, seconds), rng.choice([0.4, 0.6, 1.5, 3, seconds])) for _ in range(rng.randrange(6))]
    times = [number * period + int(rng.random() * jitter * period) for number in range(seconds * SECOND // period)]
    return [T0] + [T0 + time for time in times if not any(0 <= time / SECOND - at < long for at, long in silences)]


@pytest.mark.parametrize("seed", range(25))
def test_values_and_masks_equal_the_oracles_for_any_rates_silences_and_task_size(tmp_path, seed):
    rng, seconds = random.Random(seed), 14
    names = ["a", "grip"][: rng.randint(1, 2)]
    times = {name: random_times(rng, seconds) for name in names}
    sent = {name: [oracle.Sent(time, time, rng.random()) for time in times[name]] for name in names}
    messages = sorted(((one.log, {name: one.value}) for name in names for one in sent[name]), key=lambda one: one[0])
    layout = rng.choice([{}, {}, {"index_types": IndexType.CHUNK}, {"use_statistics": False}])
    chunk_size = rng.choice([200, 3000, 10**6])
    path = recording(tmp_path, joints("/joints", messages), seconds=seconds, chunk_size=chunk_size, **layout)
    start, end = rng.choice([(0, seconds * 1000 + 1), sorted(rng.sample(range(0, seconds * 1000, 500), 2))])
    span = T0 + start * MS, min(T0 + end * MS, T0 + seconds * SECOND + 1)
    matches = ("previous", "nearest", "linear")
    fields = {match: dm.NumericField("/joints", "position", names, "float64", match=match) for match in matches}
    table = pa.table({"path": [path], "start_time": span[:1], "end_time": span[1:]})
    options = {"max_gap_s": None, "task_bytes": rng.choice([None, 8000, 30_000])}
    rows = dm.read_samples(table, fields, 7, **options).to_pylist()

    assert [row["time"] for row in rows] == [time for _, time in oracle.ticks(7, *span)]
    rules = {name: oracle.DefaultStaleness(times[name], [time for time, _ in messages]) for name in names}
    for row in rows:
        for match in matches:
            time = row["time"]
            parts = [oracle.matched(sent[name], match, time, None, rules[name], time, span, span) for name in names]
            assert row[f"mask:{match}"] == all(parts), (match, time - T0)
            if all(parts):
                np.testing.assert_allclose(row[match], [part[0] for part in parts], atol=1e-12)
