import io
import re

import numpy as np
import pytest
from PIL import Image

import daft_mcap as dm
from tests.support.cameras import ros_compressed, topic_of
from tests.support.pictures import picture
from tests.support.recordings import frames_by_time, time_of, write

SIZE = (64, 96)
DHT, DQT = 0xC4, 0xDB


def jpeg(number, **options):
    Image.fromarray(picture(number, SIZE)).save(buffer := io.BytesIO(), "jpeg", **options)
    return buffer.getvalue()


def without(marker, data):
    while (at := data.find(bytes([0xFF, marker]))) >= 0:
        data = data[:at] + data[at + 2 + int.from_bytes(data[at + 2 : at + 4]) :]
    return data


def decoded(path, pictures, window_s):
    write(path, topic_of("cdr", [ros_compressed("cdr", one, "jpeg") for one in pictures]))
    return frames_by_time(dm.iter_windows(path, window=dm.WindowSpec(window_s), video=dm.VideoOptions()))


@pytest.mark.parametrize("window_s", [0.01, 100])
@pytest.mark.parametrize("options", [{"optimize": True}, {"progressive": True}, {"comment": "CS=ITU601"}], ids=str)
def test_a_jpeg_takes_nothing_from_the_one_before(tmp_path, options, window_s):
    # Webcams leave out the standard Huffman tables.
    pictures = [without(DHT, jpeg(n)) if n % 2 else jpeg(n, **options) for n in range(8)]
    frames = decoded(tmp_path / "a.mcap", pictures, window_s)
    whole = decoded(tmp_path / "b.mcap", [jpeg(n) for n in range(8)], window_s)
    assert list(frames) == list(whole)
    for number in (1, 3, 5, 7):
        np.testing.assert_array_equal(frames[time_of(number)], whole[time_of(number)])


@pytest.mark.parametrize("window_s", [0.01, 100])
@pytest.mark.parametrize(
    ("broken", "cause"),
    [(without(DQT, jpeg(1)), "quantisation"), (re.sub(b"(?s)\xff\xda.*", b"\xff\xd9", jpeg(1)), "cut short")],
    ids=["no tables", "no scan"],
)
def test_a_jpeg_that_needs_another_is_left_out(tmp_path, broken, cause, window_s):
    with pytest.warns(dm.McapWarning, match=cause):
        frames = decoded(tmp_path / "a.mcap", [jpeg(0, quality=20), broken, jpeg(2), *[jpeg(3)] * 5], window_s)
    assert list(frames) == [time_of(n) for n in (0, *range(2, 8))]
