import av
import numpy as np
import pytest
from av.video.reformatter import Interpolation

from daft_mcap.video.convert import PixelConverter
from daft_mcap.video.options import Framing

EXACT = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.BITEXACT | Interpolation.FULL_CHR_H_INT
EIGHT_BIT = [
    "yuv420p",
    "yuvj420p",
    "yuv422p",
    "yuvj422p",
    "yuv444p",
    "yuvj440p",
    "yuv411p",
    "yuyv422",
    "uyvy422",
    "nv12",
]
OTHERS = [
    "yuv420p10le",
    "gray",
    "ya8",
    "monob",
    "rgb24",
    "bgr24",
    "rgba",
    "bgra",
    "gbrp",
    "rgb48be",
    "rgba64be",
    "pal8",
]


def noise(chance, name, height, width):
    if name == "pal8":
        indexes, palette = (
            chance.integers(0, 256, (height, width), np.uint8),
            chance.integers(0, 256, (256, 4), np.uint8),
        )
        return av.VideoFrame.from_ndarray((indexes, palette), name)
    picture = av.VideoFrame.from_ndarray(chance.integers(0, 256, (height, width, 4), np.uint8), "rgba")
    picture = picture.reformat(format=name)
    if name in EIGHT_BIT:
        picture.colorspace, picture.color_range = int(chance.choice([1, 2, 5, 6, 9])), int(chance.integers(3))
        for plane in picture.planes:
            plane.update(chance.bytes(plane.buffer_size))
    return picture


@pytest.mark.parametrize("name", EIGHT_BIT + OTHERS)
def test_every_route_gives_the_pixels_of_one_pass_to_packed_rgb(name):
    chance, converter = np.random.default_rng(0), PixelConverter()
    for _ in range(60):
        size = tuple(chance.integers(1, 70, 2).tolist())
        ratio = chance.choice([0.5, 1, 1, 1.25, 1.5, 1.6, 1.875, 2, 3, chance.uniform(1, 6)])
        picture = noise(chance, name, *(max(round(side * ratio), 1) for side in size))
        how = None if (picture.height, picture.width) == size else EXACT
        expected = picture.reformat(*size[::-1], "rgb24", interpolation=how, threads=1).to_ndarray()
        for out in np.empty((*size, 3), np.uint8), np.empty((3, *size), np.uint8).transpose(1, 2, 0):
            converter.to_array(picture, Framing(size, "stretch").place((picture.height, picture.width)), out)
            assert np.array_equal(out, expected), (picture, size)


@pytest.mark.parametrize("fit", ["crop", "pad"])
def test_channels_first_are_cropped_and_padded_like_channels_last(fit):
    picture, placement = noise(np.random.default_rng(0), "yuv420p", 120, 200), Framing((40, 40), fit).place((120, 200))
    last, first = np.full((40, 40, 3), 7, np.uint8), np.full((3, 40, 40), 9, np.uint8).transpose(1, 2, 0)
    for out in last, first:
        PixelConverter().to_array(picture, placement, out)
    assert np.array_equal(last, first)
    assert last[0].any() == (fit == "crop")
