import pickle

import daft
import numpy as np
import pytest
from daft import DataType, Series

from daft_mcap.dataframe.tensors import array_views, flatten, image_series, tensor_series


def pictures(*shapes, dtype=np.uint8):
    random = np.random.default_rng(0)
    high = 2 if dtype is bool else 200
    return [None if shape is None else random.integers(0, high, shape).astype(dtype) for shape in shapes]


def plain(arrays):
    return [None if array is None else (array.dtype, array.shape, array.tolist()) for array in arrays]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int64, np.float32, np.float64, bool])
def test_tensors_come_back_through_daft_as_they_went_in(dtype):
    arrays = pictures((2, 3, 4, 3), None, (0, 3, 4, 3), (5,), None, (1, 7), dtype=dtype)
    series = tensor_series(*flatten(arrays, dtype))
    assert plain(daft.from_pydict({"x": series}).to_pydict()["x"]) == plain(arrays)
    assert plain(array_views(series)) == plain(arrays)


def test_images_come_back_through_daft_as_they_went_in():
    arrays = pictures(None, (3, 4, 3), (5, 2, 3), None)
    series = image_series(*flatten(arrays, np.uint8))
    assert series.datatype() == DataType.image("RGB")
    frame = daft.from_pydict({"x": series})
    assert plain(frame.to_pydict()["x"]) == plain(arrays)
    through_png = frame.select(daft.col("x").encode_image("PNG").decode_image())
    assert plain(through_png.to_pydict()["x"]) == plain(arrays)


@pytest.mark.parametrize("build", [tensor_series, image_series])
def test_pixels_are_not_copied_in_either_direction(build):
    flat = np.arange(100, dtype=np.uint8)
    views = array_views(build(flat, [(2, 2, 3), None, (3, 2, 3)]))
    assert views[0].ctypes.data == flat.ctypes.data
    assert views[2].ctypes.data == flat.ctypes.data + 12


@pytest.mark.parametrize("build", [tensor_series, image_series])
@pytest.mark.parametrize("shapes", [[], [None], [None, None]])
def test_a_batch_may_be_empty_or_all_null(build, shapes):
    series = build(np.empty(0, np.uint8), shapes)
    assert array_views(series) == series.to_pylist() == shapes


@pytest.mark.parametrize(
    "dtype",
    [
        DataType.tensor(DataType.uint8()),
        DataType.tensor(DataType.uint8(), (2, 4, 3)),
        DataType.image(),
        DataType.image("RGB"),
        DataType.image("RGB", 2, 4),
    ],
    ids=str,
)
def test_every_kind_of_column_is_read_also_when_sliced_or_sent_to_another_process(dtype):
    arrays = pictures((2, 4, 3), None, (2, 4, 3), (2, 4, 3))
    series = Series.from_pylist(arrays, dtype=dtype)
    assert plain(array_views(series)) == plain(arrays)
    assert plain(array_views(series.slice(1, 3))) == plain(arrays[1:3])
    assert plain(array_views(pickle.loads(pickle.dumps(series.slice(2, 4))))) == plain(arrays[2:])
    assert array_views(series.slice(0, 0)) == []


def test_rows_are_copied_only_where_they_do_not_lie_end_to_end():
    block = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
    flat, shapes = flatten([block[1], None, block[:0], block[2], block[3]], np.uint8)
    assert np.shares_memory(flat, block)
    assert (flat.tolist(), shapes) == (list(range(6, 24)), [(2, 3), None, (0, 2, 3), (2, 3), (2, 3)])
    for rows in [block[1], block[0]], [block[0], block[2]], [block[0], block[1].T], [block[0, :, 0], block[0, :, 2]]:
        assert flatten(rows, np.uint8)[0].tolist() == [value for row in rows for value in row.flat]


def test_another_kind_of_column_is_refused_by_name():
    with pytest.raises(TypeError, match="'task' must hold tensors or images, not String"):
        array_views(Series.from_pylist(["a"], name="task"))


def test_shapes_that_need_more_than_the_array_holds_are_refused():
    with pytest.raises(ValueError, match="take 12 values"):
        tensor_series(np.zeros(5), [(3, 4)])
