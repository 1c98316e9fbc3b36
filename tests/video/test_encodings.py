import cv2
import numpy as np
import pytest

import daft_mcap as dm
from tests.support.cameras import ros_compressed, ros_image
from tests.support.pictures import picture, still
from tests.support.reading import frames_of
from tests.support.recordings import CAMERA, T0
from tests.support.transports import assert_bars, bars, frames, raw

pytestmark = pytest.mark.filterwarnings("error::daft_mcap.McapWarning")
MATRICES = {"8U": "u1", "8S": "i1", "16U": "u2", "16S": "i2", "32S": "i4", "32F": "f4", "64F": "f8"}
DEPTHS = np.array([400, 500, 1500, 3000], np.uint16)


@pytest.mark.parametrize(
    "message",
    [
        raw("mono16", bars(values=DEPTHS)),
        ros_image("cdr", bars(values=DEPTHS).astype(">u2").tobytes(), "mono16", 32, 64, 128, big_endian=True),
        ros_compressed("cdr", still(bars(values=DEPTHS), "png"), "mono16; png compressed "),
        ros_compressed("cdr", bytes(12) + still(bars(values=DEPTHS), "png"), "mono16; compressedDepth png"),
    ],
    ids=["raw", "big-endian", "png", "compressedDepth"],
)
@pytest.mark.parametrize("topic", ["/depth/image", "/ir/image"])
def test_every_16_bit_grey_picture_keeps_its_values(tmp_path, message, topic):
    [frame] = frames(tmp_path, [message], topic)
    np.testing.assert_array_equal(frame, bars(values=DEPTHS)[..., None], strict=True)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("kind", MATRICES)
def test_every_matrix_type_keeps_its_values(tmp_path, kind, channels):
    values = np.random.default_rng(0).uniform(-100, 100, (6, 9, channels)).astype("i8" if "U" in kind else "f8")
    values = values.astype(MATRICES[kind])
    [frame] = frames(tmp_path, [raw(f"{kind}C{channels}", values)])
    if kind == "8U" and channels in (1, 3, 4):
        values = values[..., [0, 0, 0] if channels == 1 else [2, 1, 0]]
    else:
        [small] = frames_of(tmp_path / "x.mcap", video=dm.VideoOptions(resize=(2, 3))).values()
        np.testing.assert_array_equal(small, values[1::3, 1::3], strict=True)
    np.testing.assert_array_equal(frame, values, strict=True)


@pytest.mark.parametrize(("name", "dtype", "channels"), [("32FC3", "f4", 3), ("8UC2", "u1", 2), ("16SC1", "i2", 1)])
def test_a_matrix_is_the_same_on_every_route(tmp_path, name, dtype, channels):
    from daft_mcap.torch import McapMapDataset

    values = np.arange(6 * 8 * channels).reshape(6, 8, channels).astype(dtype)
    frames(tmp_path, [raw(name, values)] * 3)
    path, fields = str(tmp_path / "x.mcap"), {"x": dm.VideoField(CAMERA)}
    clips = dm.read(path, window=dm.WindowSpec(1), video=dm.VideoOptions())
    [row] = clips.with_column("clip", dm.decode_clip(path, T0, T0 + 1, CAMERA, dtype=dtype)["frames"]).to_pylist()
    found = [
        row["clip"][0],
        row[f"frames:{CAMERA}"][2],
        dm.read(path, video=dm.VideoOptions()).to_pydict()[f"frame:{CAMERA}"][1],
        dm.read_samples(path, fields, 30).to_pydict()["x"][0],
        McapMapDataset(path, fields, 30)[0]["x"].numpy().transpose(1, 2, 0),
    ]
    for frame in found:
        np.testing.assert_array_equal(frame, values, strict=True)


@pytest.mark.parametrize(("padding", "step"), [(0, 64), (8, 72), (0, 192)])
def test_nv24_gives_true_rgb(tmp_path, padding, step):
    yuv = cv2.cvtColor(bars(), cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]].astype(float)
    yuv = ((yuv - [0, 128, 128]) * [219, 224, 224] / 255 + [16, 128, 128]).round().astype(np.uint8)
    luma, chroma = (np.pad(planes, ((0, 0), (0, padding), (0, 0))) for planes in (yuv[..., :1], yuv[..., 1:]))
    [frame] = frames(tmp_path, [ros_image("cdr", luma.tobytes() + chroma.tobytes(), "nv24", 32, 64, step)])
    assert_bars(frame, 3)


@pytest.mark.parametrize("codec", ["avif", "bmp", "tiff"])
def test_more_stills_give_true_rgb(tmp_path, codec):
    [frame] = frames(tmp_path, [ros_compressed("cdr", still(bars(), codec), codec)])
    assert_bars(frame, 3 if codec == "avif" else 0)


def _laid_out(pixels, stride, surplus=0):
    rows = pixels.reshape(len(pixels), -1)
    data = np.pad(rows, ((0, 0), (0, stride - rows.shape[1]))).tobytes()
    return data + bytes(surplus) if surplus >= 0 else data[:surplus]


NOISE = np.random.default_rng(0).integers(0, 256, (48, 52, 3), np.uint8)


@pytest.mark.parametrize(
    ("pixels", "stride", "step", "surplus"),
    [
        (bars(32, 52), 192, 156, 0),
        (bars(32, 52), 192, 0, 0),
        (NOISE[:32], 170, 156, 0),
        (bars(32, 52), 170, 156, -14),
        (bars(32, 52), 192, 156, 100),
        (picture(1, (48, 48)), 192, 144, 0),
        (picture(1, (48, 48)), 144, 144, 16 * 144),
        (picture(1, (64, 50)), 150, 150, 4096 * 3 - 64 * 150),
        (NOISE, 156, 156, 7),
        (NOISE, 156, 208, 0),
    ],
    ids=[
        "understated",
        "zero",
        "noise",
        "last row unpadded",
        "understated with a tail",
        "as long as more rows",
        "more rows",
        "a whole page",
        "a short tail",
        "overstated",
    ],
)
def test_a_misstated_step_gives_the_true_picture(tmp_path, pixels, stride, step, surplus):
    [frame] = frames(tmp_path, [ros_image("cdr", _laid_out(pixels, stride, surplus), "rgb8", *pixels.shape[:2], step)])
    np.testing.assert_array_equal(frame, pixels)


@pytest.mark.parametrize("surplus", [250, 4096, 48 * 156])
def test_zeros_after_a_sound_picture_change_nothing(tmp_path, surplus):
    [frame] = frames(tmp_path, [ros_image("cdr", _laid_out(NOISE, 156, surplus), "rgb8", 48, 52, 156)])
    np.testing.assert_array_equal(frame, NOISE)


def test_nv12_whose_planes_have_whole_blocks_of_rows_keeps_its_colours(tmp_path):
    luma, chroma = np.full((24, 64), 120, np.uint8), np.arange(80, 176, 8, np.uint8).repeat(64).reshape(12, 64)
    tall = np.pad(luma, ((0, 8), (0, 0))), np.pad(chroma, ((0, 4), (0, 0)))
    messages = [ros_image("cdr", np.vstack(planes).tobytes(), "nv12", 24, 64, 64) for planes in ((luma, chroma), tall)]
    np.testing.assert_array_equal(*frames(tmp_path, messages))


def test_a_stride_that_the_data_does_not_show_is_an_error(tmp_path):
    sheared, sound = ros_image("cdr", _laid_out(NOISE, 171, 5), "rgb8", 48, 52, 156), raw("rgb8", NOISE)
    with pytest.raises(dm.McapError, match="do not show the true step") as caught:
        frames(tmp_path, [sound, sheared])
    assert caught.value.path == str(tmp_path / "x.mcap")
    with pytest.warns(dm.McapWarning, match="true step"):
        assert len(frames_of(tmp_path / "x.mcap", on_error="skip")) == 1


@pytest.mark.parametrize(
    ("case", "topic", "values", "tolerance"),
    [
        ("depth_mono16", "/camera/depth/image", DEPTHS, 0),
        ("step_understated", "/cam", None, 0),
        ("ffmpeg_bayer_in_luma", "/cam/ffmpeg", None, 3),
        ("record_all_transports", "/image_raw/zstd", None, 0),
        ("depth_as_jpeg", "/camera/color/image_raw/compressed", None, 6),
    ],
)
def test_the_reported_cases_give_their_true_values(shared_data, case, topic, values, tolerance):
    found = frames_of(shared_data / "cases" / case, topic)
    assert found
    for frame in found.values():
        assert_bars(frame, tolerance, *[values] * (values is not None))
