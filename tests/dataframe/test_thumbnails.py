import numpy as np
import pytest
from daft import DataType, col

import daft_mcap as dm
from tests.support.clips import CLIP, counting_clip, number_of, results, table


def numbers(strip):
    return [number_of(frame) for frame in np.split(strip, strip.shape[1] // 64, axis=1)]


def test_a_strip_spreads_over_the_clip_and_is_null_without_frames():
    clips = [counting_clip(31), counting_clip(2), counting_clip(0), None]
    long, short, *nothing = results(dm.thumbnail(col("x")), x=(clips, CLIP))
    assert (numbers(long), numbers(short), nothing) == ([0, 10, 20, 30], [0, 1], [None, None])
    assert table(x=(clips, CLIP)).select(dm.thumbnail(col("x"))).schema()["x"].dtype == DataType.image("RGB")


def test_a_count_of_one_is_the_middle_frame_of_an_mp4_too():
    (strip,) = results(dm.thumbnail(dm.encode_mp4(col("x"), 10), count=1), x=([counting_clip(31)], CLIP))
    assert numbers(strip) == [15]


def test_depth_is_drawn_in_grey_with_unknown_values_black():
    depth = np.array([0, 1, 5, np.nan, np.inf], np.float32).reshape(1, 1, 5, 1)
    (strip,) = results(dm.thumbnail(col("x")), x=([depth], DataType.tensor(DataType.float32())))
    assert strip.tolist() == [[[level] * 3 for level in (0, 51, 255, 0, 0)]]


def test_a_count_of_zero_is_refused():
    with pytest.raises(ValueError, match="count"):
        dm.thumbnail(col("x"), count=0)
