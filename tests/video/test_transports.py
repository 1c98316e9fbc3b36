import gzip
import io
import struct
import zlib

import av
import cv2
import numpy as np
import pytest
import zstandard
from PIL import Image

import daft_mcap as dm
from tests.support.cameras import ffmpeg_packet, ros_compressed
from tests.support.pictures import encode_frames, numbered, plain_decode
from tests.support.reading import assert_frames, frames_of
from tests.support.recordings import CAMERA, camera, time_of, write
from tests.support.transports import BARS, assert_bars, bars, compressed, frames, mosaic, named, rvl, theora, zstd

pytestmark = pytest.mark.filterwarnings("error::daft_mcap.McapWarning")
RANDOM = np.random.default_rng(0)
DEPTH = (RANDOM.integers(0, 1 << 16, (24, 36)) * (RANDOM.random((24, 36)) > 0.4)).astype(np.uint16)
BGR, BGRA = bars()[..., ::-1], np.dstack([bars()[..., ::-1], np.full((32, 64), 255, np.uint8)])


@pytest.mark.parametrize("depth", [DEPTH, 0 * DEPTH, DEPTH | 1, DEPTH[:1, :1], DEPTH // 9000], ids=range(5))
def test_rvl_gives_the_sensors_values(tmp_path, depth):
    [frame] = frames(tmp_path, [ros_compressed("cdr", bytes(12) + rvl(depth), "16UC1; compressedDepth rvl")])
    np.testing.assert_array_equal(frame, depth[..., None], strict=True)


def test_rvl_of_inverse_depth_gives_metres(tmp_path):
    data = struct.pack("<iff", 0, 10100, -1009) + rvl(DEPTH)
    [frame] = frames(tmp_path, [ros_compressed("cdr", data, "32FC1; compressedDepth rvl")])
    metres = np.where(DEPTH == 0, np.nan, np.float32(10100) / (DEPTH.astype(np.float32) + 1009)).astype(np.float32)
    np.testing.assert_array_equal(frame, metres[..., None], strict=True)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, zstandard.compress])
def test_the_zstd_transport_gives_the_raw_picture(tmp_path, compress):
    np.testing.assert_array_equal(frames(tmp_path, [zstd("bgr8", BGR, compress)])[0], bars())
    [depth] = frames(tmp_path, [zstd("16UC1", DEPTH.astype(">u2"), compress)], "/depth")
    np.testing.assert_array_equal(depth, DEPTH[..., None], strict=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda cut: ros_compressed("cdr", bytes(12) + rvl(DEPTH)[:cut], "16UC1; compressedDepth rvl"),
        lambda cut: zstd("16UC1", DEPTH, lambda data: gzip.compress(data)[:cut]),
        lambda cut: zstd("16UC1", DEPTH, lambda data: zstandard.compress(data)[:cut]),
        lambda cut: ros_compressed("cdr", cv2.imencode(".tiff", DEPTH)[1].tobytes()[:cut], "tiff"),
    ],
    ids=["rvl", "gzip", "zstd", "tiff"],
)
def test_a_picture_that_is_cut_short_is_left_out(tmp_path, make):
    with pytest.warns(dm.McapWarning, match="damaged"):
        found = frames(tmp_path, [make(None), make(-90), make(20), make(None)])
    assert len(found) == 2


@pytest.mark.parametrize(
    ("message", "tolerance"),
    [
        (compressed("rgb8", BGR, "jpeg", "bgr8"), 4),
        (compressed("rgba8", BGRA, "png", "bgra8"), 0),
        (compressed("rgb16", BGR.astype(np.uint16) * 257, "png", "bgr16"), 1),
        (compressed("8UC3", BGR, "png"), 0),
        (compressed("bayer_bggr8", mosaic(bars(), "bggr"), "png"), 0),
        (compressed("bayer_bggr16", mosaic(bars(), "bggr").astype(np.uint16) * 257, "png"), 0),
        (compressed("bgr8", BGR, "tiff"), 0),
        (compressed("rgb8", bars(), "tiff"), 0),
        (compressed("bgra8", BGRA, "tiff"), 0),
        (compressed("rgb16", bars().astype(np.uint16) * 257, "tiff"), 0),
        (compressed("bayer_grbg8", mosaic(bars(), "grbg"), "tiff"), 0),
    ],
    ids=range(11),
)
def test_the_compressed_transport_gives_true_rgb(tmp_path, message, tolerance):
    assert_bars(frames(tmp_path, [message])[0], tolerance)


def test_bayer_that_was_made_grey_before_its_jpeg_stays_as_it_is(tmp_path):
    grey = np.tile(np.array([[40, 200]], np.uint8), (16, 8))
    message = compressed("bayer_rggb8", grey, "jpeg", "mono8", (cv2.IMWRITE_JPEG_QUALITY, 100))
    assert np.abs(frames(tmp_path, [message])[0] - grey[..., None].astype(int)).max() <= 2


@pytest.mark.parametrize(
    ("codec", "name", "dtype", "options"),
    [
        *(("tiff", name, dtype, ()) for name, dtype in [("8SC1", "i1"), ("16UC1", "u2"), ("16SC3", "i2")]),
        *(("tiff", name, dtype, ()) for name, dtype in [("32SC1", "i4"), ("32FC1", "f4"), ("32FC4", "f4")]),
        ("tiff", "32FC3", "f4", (cv2.IMWRITE_TIFF_COMPRESSION, 1)),
        ("tiff", "16UC4", "u2", (cv2.IMWRITE_TIFF_COMPRESSION, 8, cv2.IMWRITE_TIFF_ROWSPERSTRIP, 5)),
        ("png", "16UC3", "u2", ()),
        ("png", "16UC4", "u2", ()),
    ],
)
def test_a_compressed_matrix_keeps_its_values(tmp_path, codec, name, dtype, options):
    values = (np.random.default_rng(1).normal(size=(24, 36, int(name[-1]))) * 9000).astype("i8").astype(dtype)
    [frame] = frames(tmp_path, [compressed(name, values, codec, options=options)])
    np.testing.assert_array_equal(frame, values, strict=True)


def test_a_tiff_of_differenced_floats_keeps_its_values(tmp_path):
    values, file = (DEPTH / 7).astype(np.float32), io.BytesIO()
    Image.fromarray(values).save(file, "tiff", compression="tiff_lzw", tiffinfo={317: 3})
    [frame] = frames(tmp_path, [ros_compressed("cdr", file.getvalue(), "32FC1; tiff compressed ")])
    np.testing.assert_array_equal(frame[..., 0], values, strict=True)


def _in_luma(luma, name, codec="h264", pixel_format="yuv420p"):
    """The encoder's source leaves the chroma at zero."""
    frame = av.VideoFrame(luma.shape[1], luma.shape[0], pixel_format)
    for number, plane in enumerate(frame.planes):
        rows = np.frombuffer(plane, luma.dtype).reshape(plane.height, -1)
        rows[:, : plane.width] = 0 if number else luma
    lossless = {"h264": "qp=0", "h265": "lossless=1"}[codec]
    packets = encode_frames(codec, [frame] * 3, params=lossless, pixel_format=pixel_format)
    return [ffmpeg_packet("cdr", data, name) for _, data in packets]


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
@pytest.mark.parametrize("name", ["h264;yuv420p;bayer_{0}8;bayer_{0}8", "h264;nv12;mono8;bayer_{0}8"])
def test_bayer_in_a_videos_luma_gives_true_rgb(tmp_path, pattern, name):
    found = frames(tmp_path, _in_luma(mosaic(bars(), pattern), name.format(pattern)))
    assert len(found) == 3
    assert_bars(found[2])
    assert_bars(frames_of(tmp_path / "x.mcap", video=dm.VideoOptions(resize=(16, 32)))[time_of(1)], 2)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "gray"])
def test_grey_in_a_videos_luma_keeps_its_levels(tmp_path, pixel_format):
    grey = np.arange(32 * 64).reshape(32, 64).astype(np.uint8)
    found = frames(tmp_path, _in_luma(grey, f"h264;{pixel_format};mono8;mono8", pixel_format=pixel_format))
    np.testing.assert_array_equal(found[1], np.dstack([grey] * 3))


def test_16_bit_grey_in_a_deep_video_keeps_its_scale(tmp_path):
    depth = bars(64, 64, np.array([400, 496, 1504, 60000], np.uint16))
    found = frames(tmp_path, _in_luma(depth >> 4, "hevc;gray12le;mono16;mono16", "h265", "gray12le"))
    np.testing.assert_array_equal(found[1], depth[..., None], strict=True)


def test_a_video_that_kept_half_of_each_row_gives_no_frame(tmp_path):
    halves = bars(values=np.array([1, 2, 3, 4], np.uint16)).view(np.uint8)[:, :64]
    with pytest.warns(dm.McapWarning, match="only a part of each row"):
        assert frames(tmp_path, _in_luma(halves, "h264;yuv420p;mono16;mono16")) == []


@pytest.mark.parametrize(
    "name",
    ["h264;yuv420p;bgr8;bayer_rggb8", "h264;yuv444p;bayer_rggb8;bayer_rggb8", "h264;nv12", "h264;nv12;nv12;nv12"],
)
def test_a_video_that_was_converted_properly_is_left_alone(tmp_path, name):
    packets = numbered("h264", 4)
    path = write(tmp_path / "x.mcap", named(CAMERA, [ffmpeg_packet("cdr", data, name) for _, data in packets]))
    assert_frames(frames_of(path), plain_decode("h264", packets))


def test_vp8_equals_a_plain_decode(tmp_path):
    packets = numbered("vp8", 25)
    assert_frames(frames_of(write(tmp_path / "x.mcap", camera(packets))), plain_decode("vp8", packets))


@pytest.mark.parametrize("codec", ["vp8", "vp9"])
def test_a_gap_in_pts_shows_a_loss_that_the_codec_cannot(tmp_path, codec):
    packets = numbered(codec, 20)
    topic = named(CAMERA, [ffmpeg_packet("cdr", data, codec, number) for number, data in packets])
    del topic.messages[4]
    with pytest.warns(dm.McapWarning, match="damaged"):
        found = frames_of(write(tmp_path / "x.mcap", topic))
    assert_frames(found, plain_decode(codec, packets), [*range(4), *range(10, 20)])


@pytest.mark.parametrize("task_bytes", [None, 300])
def test_theora_gives_true_rgb(tmp_path, task_bytes):
    path = write(tmp_path / "x.mcap", named(CAMERA, theora()), chunk_size=256)
    found = frames_of(path, task_bytes=task_bytes)
    assert list(found) == [time_of(number) for number in range(3, 19)]
    for frame, number in zip(found.values(), [0, 1, 2, 3, *range(3, 15)], strict=True):
        assert frame.shape == (40, 72, 3) and np.allclose(frame[:12], 10 + 15 * number, atol=4)
        assert_bars(frame, 8, BARS)
    late = frames_of(path, time_range=(time_of(16), None))
    assert len(late) == 3 and all(np.array_equal(frame, found[time]) for time, frame in late.items())


def test_a_lost_theora_packet_takes_the_rest_of_its_gop(tmp_path):
    messages = theora()
    del messages[5]
    with pytest.warns(dm.McapWarning, match="damaged"):
        found = frames(tmp_path, messages)
    assert [round((frame[:12].mean() - 10) / 15) for frame in found] == [0, 1, *range(7, 15)]
