import random
from dataclasses import replace

import pyarrow as pa
import pytest
from daft import col

import daft_mcap as dm
from tests.support.typed_messages import channel, json_stream, write_streams

SECOND = 10**9
START, END = col("start"), col("end")


def spans(table):
    return [(row["start_time"], row["end_time"], row["complete"]) for row in table.to_pylist()]


def events(path, marks):
    """`marks` has a letter for each time from 10 on: s, e, b for both, or a dot. Another topic runs from 0 to 99."""
    messages = [(time, {"start": mark in "sb", "end": mark in "eb"}) for time, mark in enumerate(marks, 10)]
    return write_streams(path, json_stream(messages), json_stream([(0, {}), (99, {})], "/other"), chunk_size=100)


@pytest.mark.parametrize("task_bytes", [None, 700, 2500])
def test_silences_over_the_gap_cut_the_same_way_in_any_tasks(tmp_path, task_bytes):
    rng, times, expected = random.Random(0), [SECOND], [[SECOND, SECOND + 1, True]]
    for _ in range(300):
        step = rng.choices([0, 10**7, 10**8, 10**8 + 1, 60 * SECOND], [3, 20, 3, 1, 1])[0]
        times.append(times[-1] + step)
        if step > 10**8:
            expected.append([times[-1], None, True])
        expected[-1][1] = times[-1] + 1
    undecodable = replace(channel("", ""), message_encoding="unknown"), [(time, b"?") for time in times]
    path = write_streams(tmp_path / "a.mcap", undecodable, chunk_size=300)
    assert spans(dm.find_episodes(path, "/topic", gap_s=0.1, task_bytes=task_bytes)) == list(map(tuple, expected))


@pytest.mark.parametrize(
    ("marks", "given", "expected"),
    [
        ("e.s.e..se", {"start": START, "end": END}, [(12, 15, True), (17, 19, True)]),
        ("sssee.ss", {"start": START, "end": END}, [(10, 14, True), (16, 100, False)]),
        ("b.b.e", {"start": START, "end": END}, [(10, 12, True), (12, 15, True)]),
        (".s..s.", {"start": START}, [(11, 14, True), (14, 100, True)]),
        (".e..e.", {"end": END}, [(0, 12, True), (12, 15, True), (15, 100, False)]),
        ("...", {"end": END}, [(0, 100, False)]),
        ("...", {"start": START, "end": END}, []),
    ],
)
def test_episodes_lie_between_the_marks(tmp_path, marks, given, expected):
    assert spans(dm.find_episodes(events(tmp_path / "a.mcap", marks), "/topic", **given, task_bytes=150)) == expected


def test_marks_at_one_time_count_in_file_order_and_a_null_is_no_mark(tmp_path):
    messages = [(1, {"say": "go"}), (3, {}), (5, {"say": "stop"}), (5, {"say": "go"}), (8, {"say": "stop"})]
    path = write_streams(tmp_path / "a.mcap", json_stream(messages))
    found = dm.find_episodes(path, "/topic", start=col("say") == "go", end=col("say") != "go")
    assert spans(found) == [(1, 5, True), (5, 9, True)]


def test_the_table_is_filtered_in_daft_and_feeds_a_reader(tmp_path):
    for number, seconds in enumerate([(0, 1, 2), (3, 10, 20, 21)]):
        write_streams(tmp_path / f"shift_{number}.mcap", json_stream([(n * SECOND, {"n": n}) for n in seconds]))
    episodes = dm.find_episodes(tmp_path, "/topic", gap_s=2, merge_splits=True)
    assert episodes.column_names == ["path", "start_time", "end_time", "duration_s", "complete"]
    assert dm.read_topic(episodes.where(col("duration_s") >= 1), "/topic").to_pydict()["n"] == [0, 1, 2, 3, 20, 21]


def test_each_row_of_a_table_is_cut_on_its_own_and_keeps_its_columns(tmp_path):
    path = events(tmp_path / "a.mcap", "s.e.s.e")
    table = pa.table({"path": [path] * 2, "start_time": [13, 0], "end_time": [None, 16], "task": ["late", "early"]})
    found = dm.find_episodes(table, "/topic", start=START, end=END)
    assert spans(found) == [(14, 17, True), (10, 13, True), (14, 16, False)]
    assert found.to_pydict()["task"] == ["late", "early", "early"]
    again = dm.find_episodes(found, "/topic", gap_s=1)
    assert (again.column_names, again.count_rows()) == (found.column_names, 3)


@pytest.mark.parametrize("given", [{"gap_s": 1}, {"start": START}])
def test_an_empty_recording_has_no_episodes(tmp_path, given):
    assert spans(dm.find_episodes(write_streams(tmp_path / "a.mcap"), "/topic", **given)) == []


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({}, ValueError, "either gap_s"),
        ({"gap_s": 1, "end": END}, ValueError, "either gap_s"),
        ({"gap_s": 0}, ValueError, "gap_s must be over zero"),
        ({"start": "go"}, TypeError, "Daft expression"),
        ({"start": col("log_time")}, TypeError, "true or false"),
        ({"end": col("stop")}, ValueError, "columns are path, log_time, publish_time, start, end"),
    ],
)
def test_bad_arguments_are_errors_at_the_call(tmp_path, given, error, message):
    with pytest.raises(error, match=message):
        dm.find_episodes(events(tmp_path / "a.mcap", "se"), "/topic", **given)


def test_a_bad_message_is_an_error_of_ours_or_is_left_out(tmp_path):
    described, pairs = json_stream([(1, {"start": True}), (3, {"start": True})])
    path = write_streams(tmp_path / "a.mcap", (described, [*pairs, (2, b"{")]))
    with pytest.raises(dm.McapError, match=r"a\.mcap: at log time 2"):
        dm.find_episodes(path, "/topic", start=START)
    with pytest.warns(dm.McapWarning, match="at log time 2"):
        assert spans(dm.find_episodes(path, "/topic", start=START, on_error="skip")) == [(1, 3, True), (3, 4, True)]
