import av
import numpy as np
import pytest
from av.video.reformatter import ColorRange

from daft_mcap.video import encode
from daft_mcap.video.scaler import BT601, EXACT, Scaler


@pytest.mark.parametrize("size", [(2, 2), (6, 10), (64, 94), (224, 226)])
def test_an_encoder_gets_what_ffmpegs_exact_conversion_gives(size, monkeypatch):
    frames = np.random.default_rng(0).integers(0, 256, (5, *size, 3), np.uint8)
    monkeypatch.setattr(encode, "_CONVERTED_BYTES", frames[:2].nbytes)
    planar = [Scaler().scale(av.VideoFrame.from_ndarray(pixels, "rgb24"), "gbrp") for pixels in frames]
    exact = [Scaler().scale(one, "yuv420p", None, EXACT, BT601, ColorRange.MPEG).to_ndarray() for one in planar]
    np.testing.assert_array_equal([one.to_ndarray() for one in list(encode.yuv_frames(frames))], exact)
