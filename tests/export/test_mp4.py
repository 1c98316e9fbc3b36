import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from av.video.frame import PictureType
from daft import DataType, col

import daft_mcap as dm
from daft_mcap.export.mp4 import Mp4Options, encode_clip
from tests.support.clips import CLIP, counting_clip, moving_clip, mp4_frames, number_of, real_clip, results, table


@pytest.mark.parametrize(
    ("fps", "rate"), [(10, 10), (29.97, Fraction(2997, 100)), (30000 / 1001, Fraction(30000, 1001)), (0.5, 0.5)]
)
def test_frame_k_is_shown_at_k_over_fps_also_where_frames_repeat(fps, rate):
    numbers = [0, 1, 1, 1, 4, 30, 6, 7, 7]
    (mp4,) = results(dm.encode_mp4(col("x"), fps), x=([counting_clip(32)[numbers]], CLIP))
    frames = mp4_frames(mp4)
    assert [number_of(frame.to_ndarray(format="rgb24")) for frame in frames] == numbers
    assert [frame.pts * frame.time_base * rate for frame in frames] == list(range(9))


def test_it_starts_with_a_keyframe_and_has_no_b_frames():
    frames = mp4_frames(encode_clip(moving_clip(32), Mp4Options(10)))
    assert frames[0].key_frame
    assert {frame.pict_type for frame in frames} == {PictureType.I, PictureType.P}
    assert frames[0].format.name == "yuv420p"


def digests():
    sizes = [(256, 256), (224, 224), (90, 150), (37, 51), (120, 424)]
    noise = np.random.default_rng(1)
    clips = [moving_clip(14, *size) + noise.integers(0, 12, (14, *size, 3), np.uint8) for size in sizes]
    return [hashlib.sha256(encode_clip(clip, Mp4Options(10))).hexdigest() for clip in clips]


def test_the_bytes_are_the_same_on_every_thread_and_whatever_the_heap_held():
    with ThreadPoolExecutor(3) as pool:
        runs = [future.result() for future in [pool.submit(digests) for _ in range(3)]]
    other = subprocess.check_output(
        [sys.executable, "-c", "from tests.export.test_mp4 import digests; print(*digests())"],
        env=os.environ | {"MALLOC_PERTURB_": "90"},
        text=True,
    )
    assert runs == [other.split()] * 3


def test_real_footage_is_small_and_close_to_its_source(shared_data):
    clip = real_clip(shared_data / "footage/umi_gripper_fisheye_h264_444.mp4", range(32))
    mp4 = encode_clip(clip, Mp4Options(10))
    decoded = np.stack([frame.to_ndarray(format="rgb24") for frame in mp4_frames(mp4)])
    assert len(mp4) < 80_000
    assert np.abs(decoded.astype(int) - clip).mean() < 3.5
    assert len(encode_clip(clip, Mp4Options(10, crf=35))) < len(mp4) / 2


def test_an_odd_size_grows_by_a_pixel_and_is_not_rescaled():
    clip = np.full((2, 33, 47, 3), 40, np.uint8)
    clip[:, :, 40:] = 200
    picture = mp4_frames(encode_clip(clip, Mp4Options(10, crf=1)))[0].to_ndarray(format="rgb24")
    assert picture.shape == (34, 48, 3)
    assert picture[33, [39, 40, 47], 0] == pytest.approx([40, 200, 200], abs=3)


def test_null_and_empty_clips_give_null_and_no_rows_give_none():
    clips = [None, counting_clip(0), counting_clip(1)]
    mp4s = results(dm.encode_mp4(col("x"), 10), x=(clips, CLIP))
    assert mp4s[:2] == [None, None]
    assert len(mp4_frames(mp4s[2])) == 1
    assert results(dm.encode_mp4(col("x"), 10), x=([], CLIP)) == []


def test_fixed_shape_and_variable_shape_columns_give_the_same_bytes():
    clip = moving_clip(4)
    fixed = results(dm.encode_mp4(col("x"), 10), x=([clip], DataType.tensor(DataType.uint8(), clip.shape)))
    assert fixed == results(dm.encode_mp4(col("x"), 10), x=([clip], CLIP))


def test_depth_in_metres_is_refused_rather_than_rounded():
    depth = table(x=([np.zeros((2, 8, 8, 1), np.float32)], DataType.tensor(DataType.float32())))
    with pytest.raises(TypeError, match="not float32"):
        depth.select(dm.encode_mp4(col("x"), 10)).collect()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("x", 10), r"daft.col\('x'\)"),
        ((col("x"), 0), "fps"),
        ((col("x"), float("nan")), "fps"),
        ((col("x"), "10"), "fps"),
        ((col("x"), 10, 0), "crf must be from 1 to 51"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dm.encode_mp4(*arguments)
