import pickle
from dataclasses import replace

import pyarrow as pa
import pytest
from daft import col

import daft_mcap as dm
from daft_mcap import work
from daft_mcap.messages import Decoder
from daft_mcap.scan.arguments import scan_options
from daft_mcap.scan.episodes import open_catalog
from daft_mcap.scan.topic_types import find_types
from daft_mcap.storage import StorageOptions
from tests.support.message_examples import EXAMPLES, Packer
from tests.support.typed_messages import channel, json_stream, write_streams

COUNTER = channel("ros2msg", "int32 n\nstring text")


def counted(times):
    return COUNTER, [(time, bytes(Packer().put("is", time, "x" * (time % 5)))) for time in times]


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_row_has_its_path_its_times_and_the_writers_values(tmp_path, name):
    described, payloads, rows = EXAMPLES[name]()
    path = write_streams(tmp_path / "a.mcap", (described, enumerate(payloads, 1)))
    found = dm.read_topic(path, "/topic")
    assert found.column_names[:3] == ["path", "log_time", "publish_time"]
    assert found.to_pylist() == [
        {"path": path, "log_time": time, "publish_time": time - 1, **row} for time, row in enumerate(rows, 1)
    ]


@pytest.mark.parametrize("task_bytes", [None, 3000])
def test_channels_and_files_with_different_schemas_give_the_union_in_time_order(tmp_path, task_bytes):
    newer = (
        channel("ros2msg", "float32 n\nbool on"),
        [(t, bytes(Packer().put("f?", t, True))) for t in range(1, 400, 2)],
    )
    write_streams(tmp_path / "a.mcap", counted(range(0, 400, 2)), newer, chunk_size=1000)
    write_streams(tmp_path / "b.mcap", json_stream([(5, {"text": "json"})]))
    found = dm.read_topic(tmp_path, "/topic", task_bytes=task_bytes).select("n", "on", "text").to_pydict()
    assert found["n"] == [*range(400), None]
    assert found["on"] == [None, True] * 200 + [None]
    assert found["text"][-3:] == ["xxx", None, "json"]


def test_a_field_that_cannot_be_reconciled_is_an_error_at_the_call_that_names_both_files(tmp_path):
    write_streams(tmp_path / "a.mcap", counted([1]))
    write_streams(tmp_path / "b.mcap", (channel("ros2msg", "string n"), [(1, bytes(Packer().put("s", "1")))]))
    with pytest.raises(dm.McapError, match=r"'n' is int32 in .*a\.mcap and string in .*b\.mcap"):
        dm.read_topic(tmp_path, "/topic")


def test_a_field_whose_name_is_taken_gets_a_prefix(tmp_path):
    path = write_streams(
        tmp_path / "a.mcap", json_stream([(1, {"path": 1, "message_path": 2, "task": 3, "a.b": 4, "*": 5})])
    )
    (row,) = dm.read_topic(pa.table({"path": [path], "task": ["pick"]}), "/topic").to_pylist()
    times = {"path": path, "log_time": 1, "publish_time": 0, "task": "pick"}
    assert row == {**times, "message_message_path": 1, "message_path": 2, "message_task": 3, "a.b": 4, "*": 5}


def test_only_the_selected_fields_are_decoded(tmp_path, monkeypatch):
    asked, decode = [], Decoder.decode
    monkeypatch.setattr(Decoder, "decode", lambda *arguments: asked.append(arguments[2]) or decode(*arguments))
    rows = dm.read_topic(write_streams(tmp_path / "a.mcap", counted(range(9))), "/topic")
    assert rows.select("publish_time").to_arrow().num_rows == 9
    assert rows.where(col("n") > 6).select("log_time").to_pydict() == {"log_time": [7, 8]}
    assert asked == [[("n",)]]


def test_time_filters_and_limits_open_only_the_chunks_they_need(tmp_path):
    path = write_streams(tmp_path / "a.mcap", counted(range(2000)), chunk_size=2000)
    for rows, expected in (
        (dm.read_topic(path, "/topic").where(col("log_time").between(1000, 1002)), [1000, 1001, 1002]),
        (dm.read_topic(path, "/topic", time_range=(500, 502)), [500, 501]),
        (dm.read_topic(path, "/topic", task_bytes=2000).limit(2), [0, 1]),
    ):
        with work.measure() as done:
            assert rows.to_pydict()["n"] == expected
        assert done["chunks"] <= 2


def test_a_bad_message_names_its_file_topic_and_time_or_is_left_out_whatever_is_selected(tmp_path):
    _, pairs = counted(range(100))
    pairs[40], pairs[70] = (40, b"\0\1\0\0"), (70, bytes(Packer().put("iIBB", 70, 2, 0xFF, 0)))
    path = write_streams(tmp_path / "a.mcap", (COUNTER, pairs))
    with pytest.raises(Exception, match=r'a\.mcap: at log time 40, a message on /topic .*on_error="skip"'):
        dm.read_topic(path, "/topic").collect()
    for column in ("log_time", "n"):
        with pytest.warns(dm.McapWarning, match="at log time 40.*left out"):
            found = dm.read_topic(path, "/topic", on_error="skip").select(column).to_pydict()
        assert found == {column: [n for n in range(100) if n not in (40, 70)]}


def test_a_broken_schema_in_one_file_is_an_error_at_the_call_or_is_left_out(tmp_path):
    write_streams(tmp_path / "a.mcap", counted([1]))
    write_streams(tmp_path / "b.mcap", (replace(COUNTER, schema_data=b"}{"), counted([2])[1]))
    with pytest.raises(dm.McapError, match=r"b\.mcap: /topic \(encoding 'cdr'"):
        dm.read_topic(tmp_path, "/topic")
    with pytest.warns(dm.McapWarning, match=r"b\.mcap: .*That channel is left out"):
        assert dm.read_topic(tmp_path, "/topic", on_error="skip").to_pydict()["n"] == [1]


def test_json_keys_are_sampled_across_the_recording_and_a_missed_one_has_a_way_out(tmp_path):
    messages = [(time, {"n": time}) for time in range(1000)]
    messages[100][1]["rare"], messages[999][1]["last"] = "x", True
    path = write_streams(tmp_path / "a.mcap", json_stream(messages), chunk_size=2000)
    with work.measure() as done:
        rows = dm.read_topic(path, "/topic", sample_messages=100)
    assert rows.column_names[3:] == ["n", "last"]
    assert done["chunks"] == 3
    with pytest.raises(Exception, match=r"log time 100.*new key 'rare'.*sample_messages=None"):
        rows.collect()
    assert dm.read_topic(path, "/topic", sample_messages=None).to_pydict()["rare"][99:102] == [None, "x", None]


def test_a_topics_types_can_travel_to_a_worker(tmp_path):
    path = write_streams(tmp_path / "a.mcap", counted([1]), json_stream([(2, {"on": True})]))
    types = find_types("/topic", open_catalog(path, scan_options(StorageOptions())), None)
    assert pickle.loads(pickle.dumps(types)) == types


def test_the_deepest_column_that_daft_can_hold_is_read_and_a_deeper_one_is_an_error(tmp_path):
    value = 1
    for _ in range(62):
        value = {"f": value}
    path = write_streams(tmp_path / "a.mcap", json_stream([(1, {"f": value})]), json_stream([], "/other"))
    assert dm.read_topic(path, "/topic").to_pydict()["f"] == [value]
    with pytest.raises(dm.McapError, match=r"a\.mcap: /topic .*max_schema_depth \(5\)"):
        dm.read_topic(path, "/topic", limits=dm.Limits(max_schema_depth=5))
    with pytest.raises(dm.McapError, match="'f' has 63 levels"):
        dm.read_topic(write_streams(tmp_path / "b.mcap", json_stream([(1, {"f": [value]})])), "/topic")


def test_files_and_channels_with_no_messages_give_no_rows(tmp_path):
    assert dm.read_topic(write_streams(tmp_path / "a.mcap"), "/topic").to_pylist() == []
    rows = dm.read_topic(write_streams(tmp_path / "b.mcap", counted([])), "/topic")
    assert rows.to_pydict() == {"path": [], "log_time": [], "publish_time": [], "n": [], "text": []}


def test_bad_arguments_are_errors_at_the_call(tmp_path):
    path = write_streams(tmp_path / "a.mcap", counted([1]), json_stream([], "/other"))
    with pytest.raises(ValueError, match="Close names: /topic"):
        dm.read_topic(path, "/topics")
    with pytest.raises(ValueError, match="matches /other, /topic"):
        dm.read_topic(path, "/*")
    with pytest.raises(TypeError, match="one topic"):
        dm.read_topic(path, ["/topic"])
    with pytest.raises(ValueError, match="sample_messages"):
        dm.read_topic(path, "/topic", sample_messages=0)


def test_an_error_in_the_first_batch_is_never_lost(tmp_path):
    rows = dm.read_topic(write_streams(tmp_path / "a.mcap", (COUNTER, [(1, b"")])), "/topic")
    for step in range(20):
        with pytest.raises(Exception, match="shorter than a CDR header"):
            rows.select(col("n") + step).collect()
