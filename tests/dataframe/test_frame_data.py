import numpy as np
import pytest
from daft import Series

import daft_mcap as dm
from daft_mcap.dataframe.frame_data import frame_rows, rgb_frames
from tests.support.clips import moving_clip, mp4_frames


@pytest.mark.parametrize(("pixel", "rgb"), [([9], [9, 9, 9]), ([9, 255], [9, 9, 9]), ([1, 2, 3, 255], [1, 2, 3])])
def test_grey_and_alpha_pictures_become_one_rgb_frame(pixel, rgb):
    assert rgb_frames(np.array([[pixel]], np.uint8)).tolist() == [[[rgb]]]


def test_frames_are_picked_from_an_mp4_with_b_frames_in_display_order(shared_data):
    mp4 = (shared_data / "footage/bottles_h264_bframes.mp4").read_bytes()
    frames = mp4_frames(mp4)
    expected = [frames[index].to_ndarray(format="rgb24") for index in (0, 594, 1188)]
    assert np.array_equal(rgb_frames(mp4, 3), expected)


@pytest.mark.parametrize("data", [b"", b"\xff\xd8\xff\xe0 JFIF", b"#EXTM3U\n#EXTINF:1,\nother.ts\n"])
def test_bytes_that_are_no_mp4_are_refused(data):
    with pytest.raises(dm.McapError, match="not a readable mp4"):
        rgb_frames(data)


def test_an_mp4_cut_short_is_refused():
    with pytest.raises(dm.McapError, match="mp4"):
        rgb_frames(dm.play(moving_clip(), 10).mp4[:-900])


def test_channels_first_is_refused_with_the_shape_that_is_needed():
    with pytest.raises(ValueError, match=r"\(n, height, width, 3\).*not \(2, 3, 8, 8\)"):
        rgb_frames(np.zeros((2, 3, 8, 8), np.uint8))


def test_a_column_of_paths_is_refused_by_name():
    with pytest.raises(TypeError, match="'path' must hold frames"):
        frame_rows(Series.from_pylist(["a.mp4"], name="path"))
