import daft
import numpy as np
import pyarrow.parquet as pq
import pytest
from daft import DataType, col

import daft_mcap as dm
from tests.support.shards import contents
from tests.support.writer_jobs import row_id, rows, write


def test_nested_and_tensor_columns_come_back_as_they_were(tmp_path):
    df = daft.from_pydict(
        {
            "row_id": ["c", "a", "b"],
            "caption": [{"summary": "x", "objects": ["cube"]}, None, {"summary": None, "objects": []}],
            "pose": [np.full((2, 3), row, np.float32) for row in range(3)],
        }
    )
    dm.write_annotations(df.into_batches(2), tmp_path)
    back = daft.read_parquet(f"{tmp_path}/*.parquet")
    assert back.schema() == df.schema()
    found = back.to_pydict()
    assert found["row_id"] == ["a", "b", "c"]
    assert found["caption"] == [None, {"summary": None, "objects": []}, {"summary": "x", "objects": ["cube"]}]
    assert [pose.tolist() for pose in found["pose"]] == [[[row] * 3] * 2 for row in (1, 2, 0)]


def test_files_are_the_same_however_the_rows_arrive(tmp_path):
    shuffled = np.random.default_rng(0).permutation(2500).tolist()
    dm.write_annotations(rows(range(2500), batch=2500), tmp_path / "a", rows_per_file=1000)
    dm.write_annotations(rows(shuffled, batch=99), tmp_path / "b", rows_per_file=1000)
    table = pq.read_table(tmp_path / "a")
    assert table["number"].to_pylist() == sorted(range(2500), key=row_id)
    assert table["blob"].to_pylist() == [bytes([n % 256]) * (100 + n) for n in table["number"].to_pylist()]
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_other_columns_are_refused_by_name(tmp_path):
    write(rows(range(3)), tmp_path, "annotations")
    with pytest.raises(dm.McapError, match='column \'number\' was "int64" and is now "string"'):
        write(rows(range(3)).with_column("number", col("number").cast(DataType.string())), tmp_path, "annotations")
    with pytest.raises(dm.McapError, match="made by write_annotations, not write_webdataset"):
        write(rows(range(3)), tmp_path)
    with pytest.raises(TypeError, match="'thing' holds Python objects"):
        dm.write_annotations(daft.from_pydict({"row_id": ["a"], "thing": [object()]}), tmp_path / "other")
