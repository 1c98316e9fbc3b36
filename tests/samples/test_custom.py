import daft
import numpy as np
import pyarrow as pa
import pytest
from daft import DataType

import daft_mcap as dm
from tests.support.recordings import SECOND, T0, write
from tests.support.robot_topics import json_topic, texts


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    said = texts("/said", [(T0 + number * SECOND, text) for number, text in enumerate(["-", "pick", "-", "place"])])
    events = json_topic("/events", [(T0, {"a": 1}), (T0 + 2 * SECOND, {"b": [2]})])
    return write(tmp_path_factory.mktemp("custom") / "a.mcap", said, events)


def task(message):
    return None if message["data"] == "-" else message["data"]


def column(path, field, **options):
    return dm.read_samples(path, {"x": field}, 1, **options).to_pydict()["x"]


def test_none_passes_a_message_over(path):
    rows = dm.read_samples(path, {"task": dm.CustomField("/said", task, DataType.string())}, 1)
    assert rows.to_pydict()["task"] == [None, "pick", "pick", "place"]
    assert rows.where(daft.col("task") == "pick").count_rows() == 2


def test_offsets_and_windows_give_lists(path):
    field = dm.CustomField("/said", task, str, offsets=[-1, 0])
    assert column(path, field) == [None, ["pick"] * 2, ["pick"] * 2, ["pick", "place"]]
    assert column(path, field, window=dm.WindowSpec(2)) == [[["pick"] * 2] * 2, [["pick"] * 2, ["pick", "place"]]]


def test_json_reaches_the_function_as_it_was_written(path):
    assert column(path, dm.CustomField("/events", repr, str)) == ["{'a': 1}"] * 2 + ["{'b': [2]}"] * 2


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (bool, False),
        ("float32", 0.5),
        (np.uint8, 7),
        (bytes, b"x"),
        (pa.list_(pa.int32()), [1, 2]),
        (DataType.struct({"a": DataType.string()}), {"a": "b"}),
        (DataType.tensor(DataType.float32()), [[1, 2]]),
        (DataType.tensor(DataType.float32(), (2,)), [1, 2]),
        (DataType.embedding(DataType.float32(), 2), [1, 2]),
        (DataType.image("RGB"), np.ones((2, 2, 3), np.uint8)),
        (DataType.python(), {1, 2}),
    ],
)
def test_any_type_of_value_comes_through_with_nulls(path, dtype, value):
    def decode(message):
        return task(message) and value

    plain, listed = (dm.CustomField("/said", decode, dtype, offsets=offsets) for offsets in (None, [0, 0]))
    rows = dm.read_samples(path, {"plain": plain, "listed": listed}, 1).to_pydict()
    assert rows["plain"][0] is None and rows["listed"][0] is None
    np.testing.assert_equal([rows["plain"][1], *rows["listed"][1]], [value] * 3)


@pytest.mark.parametrize("value", ["text", 1.5])
def test_a_value_of_another_type_is_an_error_and_not_a_null(path, value):
    with pytest.raises(Exception, match="field 'x' gave a value that is not of its dtype, Int64"):
        column(path, dm.CustomField("/said", lambda message: value, int))


def test_an_unknown_dtype_is_an_error_at_the_call(path):
    with pytest.raises(TypeError, match="dtype of the field 'x'"):
        dm.read_samples(path, {"x": dm.CustomField("/said", task, "words")}, 1)


def test_the_functions_exception_reaches_the_user_even_when_errors_are_skipped(path):
    with pytest.raises(Exception, match="no_such_key"):
        column(path, dm.CustomField("/said", lambda message: message["no_such_key"], str), on_error="skip")
