import io

import numpy as np
import pytest
from daft import col
from PIL import Image, ImageFilter

import daft_mcap as dm
from daft_mcap.annotate.quality.enlargement import source_length
from tests.support.pictures import picture, still
from tests.support.recordings import CAMERA, time_of, video_topic, write


def problems(tmp_path, pixels, fit):
    path = write(tmp_path / "a.mcap", video_topic((time_of(n), still(pixels, "jpeg", quality=95)) for n in range(4)))
    field = dm.VideoField(CAMERA, resize=(384, 384), fit=fit)
    clips = dm.read_samples(path, {"x": field}, rate_hz=10, window=dm.WindowSpec(0.1))
    return clips.select(dm.video_quality(col("x"), col("mask:x"), max_frozen=1)).to_pylist()[0]["x"]["problems"]


def blurred(pixels, sigma):
    return np.array(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(sigma)))


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_a_sharp_picture_that_resize_enlarged_is_not_blurred_but_a_blurred_one_is(tmp_path, fit):
    sharp = picture(0b010101010101, (48, 64))
    assert problems(tmp_path, sharp, fit) == []
    assert problems(tmp_path, blurred(sharp, 3), fit) == ["blurred"]


@pytest.mark.parametrize("quality", [10, 30, 90])
@pytest.mark.parametrize("sigma", [0, 2, 6])
def test_blur_and_a_codecs_blocks_are_not_taken_for_enlargement(sigma, quality):
    data = still(blurred(picture(1365, (256, 256)), sigma), "jpeg", quality=quality)
    assert source_length(np.array(Image.open(io.BytesIO(data)))[::8]) == 256
