import json

import numpy as np
import pytest
from daft import DataType, col
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageFilter

import daft_mcap as dm
from daft_mcap.annotate.quality.signal import SignalThresholds, check_signal
from tests.support.clips import CLIP, MASK, moving_clip, real_clip, results

SIGNAL = DataType.tensor(DataType.float32())


def video(clip, mask=None, **thresholds):
    return results(dm.video_quality(col("x"), col("m"), **thresholds), x=([clip], CLIP), m=([mask], MASK))[0]


def signal(values, mask=None, **thresholds):
    expression = dm.signal_quality(col("x"), col("m"), **thresholds)
    return results(expression, x=([values], SIGNAL), m=([mask], MASK))[0]


def blur(clip, sigma):
    return np.stack([np.array(Image.fromarray(frame).filter(ImageFilter.GaussianBlur(sigma))) for frame in clip])


def overexpose(clip):
    clip = clip.copy()
    clip[:, :, 32:] = 255
    return clip


def reach(ticks=32):
    return np.linspace([0, 1, -1], [0.62, 1, -0.69], ticks, dtype=np.float32)


def test_a_sound_clip_has_its_metrics_and_no_problem():
    clip = moving_clip()
    brightness = pytest.approx(clip.mean() / 255, abs=0.01)
    expected = {"missing": 0, "frozen": 0, "brightness": brightness, "overexposed": 0, "sharpness": 1, "problems": []}
    assert video(clip) == expected


@pytest.mark.parametrize(
    ("problem", "spoil", "metric", "value", "lenient"),
    [
        ("frozen", lambda clip: clip[np.minimum(np.arange(16), 3)], "frozen", 0.75, {"max_frozen": 0.75}),
        ("dark", lambda clip: clip // 12, "brightness", 0.04, {"min_brightness": 0.02}),
        ("overexposed", overexpose, "overexposed", 0.75, {"max_overexposed": 0.8}),
        ("blurred", lambda clip: blur(clip, 3), "sharpness", 0.27, {"min_sharpness": 0.2}),
    ],
)
def test_each_camera_fault_is_found_alone_with_its_metric_and_threshold(problem, spoil, metric, value, lenient):
    clip = spoil(moving_clip())
    quality = video(clip)
    assert (quality["problems"], quality[metric]) == ([problem], pytest.approx(value, rel=0.1))
    assert video(clip, **lenient) == quality | {"problems": []}


def test_frames_that_fill_a_gap_count_as_missing_and_not_as_frozen():
    clip, mask = moving_clip()[np.minimum(np.arange(16), 3)], np.arange(16) < 4
    quality = video(clip, mask)
    assert (quality["missing"], quality["frozen"], quality["problems"]) == (0.75, 0, ["missing_frames"])
    assert video(clip, mask, max_missing=0.75)["problems"] == []


def test_a_dead_camera_is_all_missing_however_it_is_written():
    dead = dict.fromkeys(["frozen", "brightness", "overexposed", "sharpness"])
    dead |= {"missing": 1, "problems": ["missing_frames"]}
    assert video(None) == video(moving_clip()[:0]) == video(moving_clip(), np.zeros(16, bool)) == dead


def test_a_frozen_camera_is_found_through_a_lossy_codec():
    expression = dm.video_quality(dm.encode_mp4(col("x"), 10, crf=28))
    (quality,) = results(expression, x=([moving_clip()[[0] * 32]], CLIP))
    assert quality["problems"] == ["frozen"]


@pytest.mark.parametrize("bars", [((24, 25), (0, 0)), ((0, 0), (40, 40))])
def test_the_bars_of_padding_change_no_metric(bars):
    clip = blur(moving_clip(), 3)
    assert video(np.pad(clip, ((0, 0), *bars, (0, 0)))) == video(clip)


def test_a_black_clip_with_one_light_is_dark():
    clip = np.zeros((1, 64, 64, 3), np.uint8)
    clip[:, 30:34, 30:34] = 200
    assert video(clip)["problems"] == ["dark"]


@pytest.mark.parametrize("shape", [(1, 1, 1, 3), (2, 2, 40, 3), (3, 17, 3, 1)])
def test_tiny_pictures_give_metrics_that_are_valid_json(shape):
    assert "NaN" not in json.dumps(video(np.random.default_rng(0).integers(0, 255, shape, np.uint8)))


def test_real_videos_pass_where_they_are_sound_and_are_caught_where_they_are_not(shared_data):
    videos = shared_data / "footage"
    still_life = real_clip(videos / "bottles_h264_bframes.mp4", range(0, 96, 3))
    fisheye = real_clip(videos / "umi_gripper_fisheye_h264_444.mp4", range(32))
    settling = real_clip(videos / "oak_hardware_annexb.h265", range(50))
    assert video(still_life)["problems"] == video(fisheye)["problems"] == video(settling[40:])["problems"] == []
    assert video(settling[20:34])["problems"] == ["blurred"]
    assert "overexposed" in video(settling[10:14])["problems"]
    noise = np.random.default_rng(0).normal(0, 2, (4, 256, 256, 3))
    assert video((blur(still_life[:4], 3) + noise).clip(0, 255).astype(np.uint8))["problems"] == ["blurred"]


def test_an_image_with_a_boolean_mask_is_a_clip_of_one_frame():
    image = moving_clip()[0]
    columns = {"x": ([image, image], DataType.image("RGB")), "m": ([True, False], DataType.bool())}
    qualities = results(dm.video_quality(col("x"), col("m")), **columns)
    assert [quality["problems"] for quality in qualities] == [[], ["missing_frames"]]


def test_a_sound_signal_has_its_metrics_and_no_problem():
    assert signal(reach()) == {"missing": 0, "nan": 0, "jump": 0.02, "motion": 0.62, "problems": []}


@pytest.mark.parametrize(
    ("problem", "where", "written", "metric", "value", "lenient"),
    [
        ("nan", np.s_[4:7, 1], [np.nan, np.inf, np.nan], "nan", 3 / 96, {"max_nan": 0.05}),
        ("jumps", np.s_[9:, 1], 3.5, "jump", 2.5, {"max_jump": 2.5}),
        ("idle", np.s_[:], reach() / 100, "motion", 0.0062, {"min_motion": 0.005}),
    ],
)
def test_each_signal_fault_is_found_alone_with_its_metric_and_threshold(
    problem, where, written, metric, value, lenient
):
    values = reach()
    values[where] = written
    quality = signal(values)
    assert (quality["problems"], quality[metric]) == ([problem], pytest.approx(value))
    assert signal(values, **lenient) == quality | {"problems": []}


def test_the_catching_up_after_a_gap_is_no_jump():
    values, mask = reach() * 10, np.ones(32, bool)
    values[8:16], mask[8:16] = values[7], False
    assert signal(values, mask) == {"missing": 0.25, "nan": 0, "jump": 0.2, "motion": 6.2, "problems": ["gaps"]}


def test_action_chunks_are_checked_along_time_with_a_mask_per_offset():
    chunks, mask = np.stack([reach(), reach() + 5], axis=1), np.ones((32, 2), bool)
    chunks[-1, 1], mask[-1, 1] = 100, False
    assert signal(chunks, mask) == signal(reach()) | {"missing": 1 / 64}


def test_a_signal_may_be_a_list_or_null():
    lists = ([reach().tolist(), None], DataType.list(DataType.list(DataType.float32())))
    absent = {"missing": 1, "nan": None, "jump": None, "motion": None, "problems": ["gaps"]}
    assert results(dm.signal_quality(col("x")), x=lists) == [signal(reach()), absent]


@settings(max_examples=60)
@given(arrays(float, (7, 2), elements=st.sampled_from([0, 1, -3, 8.5, np.nan])), arrays(bool, 7))
def test_the_jump_is_the_steepest_line_between_neighbouring_real_values(values, mask):
    slopes = []
    for column in values.T:
        points = [(tick, value) for tick, value in enumerate(column) if mask[tick] and not np.isnan(value)]
        slopes += [abs(b[1] - a[1]) / (b[0] - a[0]) for a in points for b in points if b[0] > a[0]]
    expected = pytest.approx(max(slopes), rel=1e-4) if slopes else None
    assert check_signal(values, mask, SignalThresholds()).jump == expected


def test_no_rows_give_no_rows():
    assert results(dm.video_quality(col("x")), x=([], CLIP)) == []
    assert results(dm.signal_quality(col("x")), x=([], SIGNAL)) == []


@pytest.mark.parametrize(("check", "values"), [(video, moving_clip()), (signal, reach())])
def test_a_mask_of_another_length_is_refused(check, values):
    with pytest.raises(ValueError, match=r"The mask has shape \(5,\)"):
        check(values, np.ones(5, bool))


def test_a_bad_threshold_is_refused_at_the_call():
    with pytest.raises(ValueError, match="min_brightness must be from 0 to 1, not 20"):
        dm.video_quality(col("x"), min_brightness=20)
    with pytest.raises(TypeError, match="max_jump must be a number"):
        dm.signal_quality(col("x"), max_jump="1")
