import io
import json
from datetime import UTC, datetime
from hashlib import sha256

import daft
import numpy as np
import pyarrow as pa
import pytest
import webdataset
from daft import DataType, col

import daft_mcap as dm
from tests.support.shards import contents, read_samples, row_ids
from tests.support.writer_jobs import row_id, rows, write


def npy(data):
    return np.load(io.BytesIO(data))


def test_the_webdataset_package_reads_every_kind_of_member(tmp_path):
    state = [np.arange(6, dtype=np.float32).reshape(3, 2) + row for row in range(2)]
    df = daft.from_pydict(
        {
            "row_id": ["a.b.mcap#[0,1)@x", "ü/b.mcap#[1,2)@x"],
            "mp4": [b"\0one", b"two"],
            "state": state,
            "left": [[True, False], [True, True]],
            "right": [[False, False], [False, True]],
            "small": pa.array([[1, 2], [3, 4]], pa.list_(pa.int16())),
            "task": ['say "hi"\n', "öffnen"],
            "label": [3, 4],
        }
    )
    members = {"front.mp4": "mp4", "state.npy": "state", "mask.npy": ["left", "right"], "small.npy": "small"}
    members |= {"json": ["task", "label"], "txt": "task", "cls": "label"}
    shards = dm.write_webdataset(df, tmp_path, members).to_pydict()

    assert shards["rows"] == [2]
    assert shards["size_bytes"] == [(tmp_path / "shard-000000.tar").stat().st_size]
    first, second = webdataset.WebDataset(shards["path"], shardshuffle=False).decode()
    assert first["__key__"] == sha256(b"a.b.mcap#[0,1)@x").hexdigest()[:32]
    assert second["row_id"].decode() == "ü/b.mcap#[1,2)@x"
    assert (first["front.mp4"], first["txt"], first["cls"]) == (b"\0one", 'say "hi"\n', 3)
    assert second["json"] == {"task": "öffnen", "label": 4}
    np.testing.assert_array_equal(second["state.npy"], state[1], strict=True)
    np.testing.assert_array_equal(second["mask.npy"], np.array([[True, False], [True, True]]), strict=True)
    np.testing.assert_array_equal(first["small.npy"], np.array([1, 2], np.int16), strict=True)


def test_json_is_strict_and_keeps_nanoseconds(tmp_path):
    df = daft.from_pydict(
        {
            "row_id": ["a"],
            "time": [1_700_000_000_000_000_001],
            "quality": [{"jump": float("nan"), "problems": ["nan"]}],
            "pose": [np.array([0.1, np.inf], np.float32)],
            "ragged": [[[1], [2, None]]],
            "day": [datetime(2025, 1, 2, tzinfo=UTC)],
        }
    )
    dm.write_webdataset(df, tmp_path, {"json": df.column_names[1:]})
    assert json.loads(read_samples(tmp_path)[0]["json"], parse_constant=pytest.fail) == {
        "time": 1_700_000_000_000_000_001,
        "quality": {"jump": None, "problems": ["nan"]},
        "pose": [0.1, None],
        "ragged": [[1], [2, None]],
        "day": "2025-01-02T00:00:00+00:00",
    }


def test_a_null_leaves_its_member_out_and_a_null_mask_is_false(tmp_path):
    df = daft.from_pydict({"row_id": ["a", "b"], "mp4": [b"x", None], "on": [[True]] * 2, "off": [[True], None]})
    dm.write_webdataset(df, tmp_path, {"mp4": "mp4", "mask.npy": ["on", "off"]})
    _, second = read_samples(tmp_path)
    assert set(second) == {"mask.npy", "row_id"}
    assert npy(second["mask.npy"]).tolist() == [[True, False]]


def test_shards_are_in_row_id_order_however_the_rows_arrive(tmp_path):
    assert write(rows(range(25)), tmp_path / "a").to_pydict()["rows"] == [10, 10, 5]
    write(rows(np.random.default_rng(0).permutation(25).tolist(), batch=7), tmp_path / "b")
    assert row_ids(tmp_path / "a") == sorted(map(row_id, range(25)))
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize("paths", [["/a/x.mcap", "/b/x.mcap"], ["/b/x.mcap", "/a/x.mcap"]])
def test_of_a_recording_and_its_copy_the_same_one_is_always_written(tmp_path, paths):
    with pytest.warns(dm.McapWarning, match="1 rows repeat"):
        dm.write_webdataset(daft.from_pydict({"row_id": ["x", "x"], "path": paths}), tmp_path, {"txt": "path"})
    assert read_samples(tmp_path) == [{"row_id": b"x", "txt": b"/a/x.mcap"}]


def test_no_rows_make_no_shards(tmp_path):
    assert write(rows(range(4)).where(col("number") > 9), tmp_path).count_rows() == 0
    assert not list(tmp_path.glob("*.tar"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"members": ["blob"]}, "members must map"),
        ({"members": {"../x": "blob"}}, "member name '../x'"),
        ({"members": {"a": "blob", "A": "blob"}}, "given twice"),
        ({"members": {"a": "blobs"}}, "needs column 'blobs'"),
        ({"members": {"a.mp4": ["blob", "path"]}}, "only .npy and json"),
        ({"members": {"a.mp4": "frames"}}, "Encode it first"),
        ({"members": {"a.npy": "path"}}, "takes numbers"),
        ({"members": {"json": ["blob"]}}, "without bytes"),
        ({"members": {"row_id": "path"}}, "always holds"),
        ({"samples_per_shard": 0}, "at least 1"),
        ({"keep": True}, "keep must be an expression"),
        ({"retry": col("number")}, "retry must be true or false"),
        ({"version": 1.5}, "version must be"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_written(tmp_path, arguments, message):
    df = rows(range(2)).with_column("frames", daft.lit(None).cast(DataType.tensor(DataType.uint8())))
    with pytest.raises((TypeError, ValueError), match=message):
        dm.write_webdataset(df, tmp_path / "out", **{"members": {}, **arguments})
    assert not (tmp_path / "out").exists()


def test_a_row_that_cannot_be_written_is_named(tmp_path):
    df = daft.from_pydict({"row_id": ["odd"], "a": [[1]], "b": [[1, 2]]})
    with pytest.raises(dm.McapError, match=r"odd: member 'x.npy' cannot be made of a, b"):
        dm.write_webdataset(df, tmp_path, {"x.npy": ["a", "b"]})
    with pytest.raises(dm.McapError, match="row_id is null"):
        dm.write_webdataset(daft.from_pydict({"row_id": ["a", None]}), tmp_path, {})
    with pytest.raises(ValueError, match="needs a row_id column"):
        dm.write_webdataset(df.exclude("row_id"), tmp_path, {})
