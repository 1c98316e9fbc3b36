import io
import struct

import av
import numpy as np
import pytest
from mcap.reader import make_reader
from PIL import Image

import daft_mcap as dm
from tests.support.cameras import FIELDS, ffmpeg_packet, foxglove, ros_compressed, ros_image, topic_of
from tests.support.pictures import encode_frames, numbered, picture, plain_decode, still
from tests.support.reading import assert_frames, frames_of
from tests.support.recordings import CAMERA, T0, Topic, camera, cdr, proto, time_of, write
from tests.support.transports import mosaic

pytestmark = pytest.mark.filterwarnings("error::daft_mcap.McapWarning")
PATCHES = np.array([[(200, 30, 40), (30, 190, 50)], [(40, 50, 210), (230, 220, 60)]], np.uint8)


def patches(height=64, width=96):
    return PATCHES[np.arange(height) * 2 // height][:, np.arange(width) * 2 // width]


def assert_patches(frame, tolerance):
    height, width = frame.shape[:2]
    centres = frame[[height // 4, 3 * height // 4]][:, [width // 4, 3 * width // 4]]
    assert np.abs(centres.astype(int) - PATCHES).max() <= tolerance


def only_frame(tmp_path, message, encoding="cdr", **options):
    [frame] = frames_of(
        write(tmp_path / "x.mcap", topic_of(encoding, [message])), video=dm.VideoOptions(**options)
    ).values()
    return frame


@pytest.mark.parametrize("encoding", ["protobuf", "cdr", "ros1", "flatbuffer", "json"])
@pytest.mark.parametrize("kind", FIELDS)
def test_foxglove_types_are_found_by_name_in_every_encoding(tmp_path, kind, encoding):
    codec = "h264" if kind == "CompressedVideo" else "png"
    packets = numbered(codec, 12)
    expected = plain_decode(codec, packets)
    if kind == "RawImage":
        fields = [
            {"width": 96, "height": 64, "encoding": "rgb8", "step": 288, "data": one.tobytes()} for one in expected
        ]
    else:
        fields = [{"data": data, "format": codec} for _, data in packets]
    path = write(tmp_path / "x.mcap", topic_of(encoding, [foxglove(kind, encoding, **one) for one in fields]))
    assert dm.list_topics(path).to_pydict()["is_video"] == [True]
    assert_frames(frames_of(path), expected)


@pytest.mark.parametrize("encoding", ["cdr", "ros1"])
@pytest.mark.parametrize(
    ("make", "codec", "name"),
    [
        *((ros_compressed, "jpeg", name) for name in ("jpg", "JPEG", "bgr8; jpeg compressed bgr8", "", "png")),
        (ros_compressed, "h264", "h264"),
        (ros_compressed, "h265", "jpeg"),
        (ffmpeg_packet, "h264", "h264_nvenc"),
        (ffmpeg_packet, "h265", "hevc"),
        (ffmpeg_packet, "av1", "libx264"),
    ],
)
def test_the_bytes_decide_the_codec(tmp_path, make, codec, name, encoding):
    packets = numbered(codec, 12)
    path = write(tmp_path / "x.mcap", topic_of(encoding, [make(encoding, data, name) for _, data in packets]))
    assert_frames(frames_of(path), plain_decode(codec, packets))


@pytest.mark.parametrize(
    ("topic", "wrap"),
    [
        (Topic(CAMERA, [], None, "h264"), lambda data: data),
        (Topic(CAMERA, [], "acme.Frame", "protobuf"), lambda data: proto(1, 7) + proto(2, b"id") + proto(9, data)),
        (
            Topic(CAMERA, [], "acme/msg/Frame", "cdr", b"string id\nuint8[] bits\n", "ros2msg"),
            lambda data: cdr("id", data),
        ),
    ],
    ids=["bare", "protobuf", "cdr"],
)
def test_video_topics_names_cameras_of_unknown_types(tmp_path, topic, wrap):
    packets = numbered("h264", 12)
    topic.messages = [(time_of(n), wrap(data)) for n, data in packets]
    path = write(tmp_path / "x.mcap", topic)
    assert f"frames:{CAMERA}" not in dm.read(path, window=dm.WindowSpec(1), video=dm.VideoOptions()).column_names
    assert_frames(frames_of(path, video_topics=[CAMERA]), plain_decode("h264", packets))


def _yuv(rgb):
    """BT.601, limited range."""
    matrix = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]])
    return np.moveaxis((rgb / 255 @ matrix.T + [16, 128, 128]).round().astype(np.uint8), -1, 0)


def _raw_rows(name, rgb):
    (y, u, v), alpha = _yuv(rgb), np.full((*rgb.shape[:2], 1), 9, np.uint8)
    if name.startswith("bayer"):
        values = mosaic(rgb, name[6:10])
        return values if name.endswith("8") else values.astype(np.uint16) * 257
    return {
        "rgb8": rgb,
        "bgr8": rgb[..., ::-1],
        "8UC3": rgb[..., ::-1],
        "rgba8": np.dstack([rgb, alpha]),
        "bgra8": np.dstack([rgb[..., ::-1], alpha]),
        "bgr16": rgb[..., ::-1].astype(np.uint16) * 256 + 3,
        "yuyv": np.stack([y[:, ::2], u[:, ::2], y[:, 1::2], v[:, ::2]], -1),
        "yuv422_yuy2": np.stack([y[:, ::2], u[:, ::2], y[:, 1::2], v[:, ::2]], -1),
        "uyvy": np.stack([u[:, ::2], y[:, ::2], v[:, ::2], y[:, 1::2]], -1),
        "yuv422": np.stack([u[:, ::2], y[:, ::2], v[:, ::2], y[:, 1::2]], -1),
        "nv12": np.vstack([y, np.stack([u[::2, ::2], v[::2, ::2]], -1).reshape(len(y) // 2, -1)]),
    }[name]


def raw_message(name, values, size, padding=0, big_endian=False):
    rows = np.ascontiguousarray(values, values.dtype.newbyteorder(">" if big_endian else "<")).reshape(len(values), -1)
    rows = np.pad(rows.view(np.uint8), ((0, 0), (0, padding)), constant_values=77)
    return ros_image("cdr", rows.tobytes(), name, *size, rows.shape[1], big_endian)


@pytest.mark.parametrize(("padding", "big_endian"), [(0, False), (13, True)])
@pytest.mark.parametrize(
    "name",
    [
        *["rgb8", "bgr8", "8UC3", "rgba8", "bgra8", "bgr16", "yuyv", "yuv422_yuy2", "uyvy", "yuv422", "nv12"],
        *["bayer_rggb8", "bayer_bggr8", "bayer_gbrg8", "bayer_grbg8", "bayer_grbg16"],
    ],
)
def test_raw_pictures_give_true_rgb(tmp_path, name, padding, big_endian):
    message = raw_message(name, _raw_rows(name, patches()), (64, 96), padding, big_endian)
    assert_patches(only_frame(tmp_path, message), 3 if "yv" in name or "yu" in name or "nv" in name else 0)
    assert_patches(only_frame(tmp_path, message, resize=(20, 20)), 3)


@pytest.mark.parametrize("name", ["mono8", "8UC1", "8UC"])
def test_grey_pictures_keep_their_levels(tmp_path, name):
    grey = np.arange(17 * 15, dtype=np.uint8).reshape(17, 15)
    assert np.array_equal(only_frame(tmp_path, raw_message(name, grey, (17, 15), 3, True)), np.dstack([grey] * 3))


def test_bayer_inside_a_jpeg_gives_true_rgb(tmp_path):
    data = still(mosaic(patches(63, 95), "gbrg"), "jpeg", quality=100)
    message = ros_compressed("cdr", data, "bayer_gbrg8; jpeg compressed bayer_gbrg8", big=True)
    assert_patches(only_frame(tmp_path, message), 3)
    assert_patches(only_frame(tmp_path, message, resize=(8, 8)), 4)


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("webp", {"lossless": True}),
        ("webp", {}),
        ("jpeg", {"progressive": True}),
        ("jpeg", {"subsampling": 0}),
        ("jpeg", {"subsampling": 1}),
    ],
)
def test_other_stills_give_true_rgb(tmp_path, codec, options):
    message = ros_compressed("cdr", still(patches(), codec, quality=95, **options), codec)
    assert_patches(only_frame(tmp_path, message), 5)
    assert_patches(only_frame(tmp_path, message, resize=(16, 24)), 5)


def test_raw_data_shorter_than_stated_is_left_out(tmp_path):
    whole, short = (ros_image("cdr", picture(0).tobytes()[:size], "rgb8", 64, 96, 288) for size in (None, -1))
    with pytest.warns(dm.McapWarning, match="too few for 64×96 rgb8"):
        found = frames_of(write(tmp_path / "x.mcap", topic_of("cdr", [short, whole, short, whole])))
    assert list(found) == [time_of(1), time_of(3)]


DEPTH = np.random.default_rng(0).integers(0, 60_000, (24, 36)).astype(np.uint16)
METRES = np.where(DEPTH < 5000, np.nan, DEPTH / 1000).astype(np.float32)
INVERSE = np.where(DEPTH < 5000, 0, DEPTH).astype(np.uint16)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (raw_message("16UC1", DEPTH, (24, 36), 2, True), DEPTH),
        (raw_message("32FC1", METRES, (24, 36)), METRES),
        (ros_compressed("cdr", bytes(12) + still(DEPTH, "png"), "16UC1; compressedDepth png"), DEPTH),
        (
            ros_compressed(
                "cdr", struct.pack("<iff", 0, 10100, -1009) + still(INVERSE, "png"), "32FC1; compressedDepth"
            ),
            np.where(INVERSE == 0, np.nan, np.float32(10100) / (INVERSE.astype(np.float32) + 1009)).astype(np.float32),
        ),
    ],
    ids=["16UC1", "32FC1", "compressedDepth", "inverse compressedDepth"],
)
def test_depth_keeps_the_sensors_values(tmp_path, message, expected):
    np.testing.assert_array_equal(only_frame(tmp_path, message), expected[..., None], strict=True)
    np.testing.assert_array_equal(only_frame(tmp_path, message, resize=(8, 12))[..., 0], expected[1::3, 1::3])
    clips = dm.read(tmp_path / "x.mcap", window=dm.WindowSpec(1), video=dm.VideoOptions())
    clip = dm.decode_clip(clips["path"], clips["window_start"], clips["window_end"], CAMERA, dtype=expected.dtype)
    [row] = clips.with_column("clip", clip["frames"]).to_pylist()
    for frames in (row["clip"], row[f"frames:{CAMERA}"]):
        np.testing.assert_array_equal(frames, expected[None, ..., None], strict=True)
    messages = dm.read(tmp_path / "x.mcap", video=dm.VideoOptions()).to_pylist()
    for row in (*messages, *dm.iter_windows(tmp_path / "x.mcap", video=dm.VideoOptions())):
        assert row["frame"] is None
        np.testing.assert_array_equal(row[f"frame:{CAMERA}"], expected[..., None], strict=True)


def test_depth_in_a_colour_column_is_an_error_that_names_the_dtype(tmp_path):
    path = write(tmp_path / "x.mcap", topic_of("cdr", [raw_message("16UC1", DEPTH, (24, 36))]))
    with pytest.raises(Exception, match='dtype="uint16"'):
        dm.read(path).select(dm.decode_clip(path, T0, T0 + 1, CAMERA)).collect()


def _pixels_by_hand(payload, message):
    for magic in (b"\xff\xd8\xff", b"\x89PNG"):
        if "Compressed" in message and magic in payload[:200]:
            return np.asarray(Image.open(io.BytesIO(payload[payload.index(magic) :])))
    return None


@pytest.mark.parametrize(
    "name",
    [
        "ctu_spot_raw.rewrapped",
        "ctu_spot_compressed.rewrapped",
        "ctu_spot_compressedDepth.rewrapped",
        "rerun_ros2_sensor_msgs",
    ],
)
def test_real_cameras_equal_an_independent_decode(shared_data, name):
    path = shared_data / f"recordings/{name}.mcap"
    with open(path, "rb") as stream:
        cameras = [found for found in make_reader(stream).iter_messages() if found[0].name.endswith("Image")]
    assert cameras
    for schema, channel, message in cameras:
        frame = frames_of(path, channel.topic)[message.log_time]
        if (expected := _pixels_by_hand(message.data, schema.name)) is None:
            size = frame.nbytes if b"mono8" not in message.data[:99] else frame.nbytes // 3
            start = message.data.index(struct.pack("<I", size)) + 4
            expected = np.frombuffer(message.data[start : start + size], frame.dtype)
        difference = np.abs(frame.astype(int) - expected.reshape(*frame.shape[:2], -1))
        if b"jpeg" in message.data[:99]:
            # Two JPEG decoders interpolate chroma differently, which shows most on this file's pure noise.
            assert difference.mean() < (16 if "rerun" in name else 1.5)
        else:
            assert not difference.any()


@pytest.mark.parametrize("resize", [None, (24, 24)])
@pytest.mark.parametrize(
    ("codec", "pixel_format", "size"),
    [
        ("h264", "yuv420p", (64, 96)),
        ("h264", "yuv444p", (63, 95)),
        ("h265", "yuv420p10le", (66, 98)),
        ("vp9", "yuv420p", (63, 95)),
        ("av1", "yuv420p10le", (64, 96)),
    ],
)
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("matrix", "red", "blue"), [(6, 0.299, 0.114), (1, 0.2126, 0.0722)], ids=["BT.601", "BT.709"])
def test_range_matrix_depth_and_odd_sizes_give_the_right_colours(
    tmp_path, codec, pixel_format, size, full_range, matrix, red, blue, resize
):
    rgb = patches(*size) / 255
    y = rgb @ [red, 1 - red - blue, blue]
    u, v = (rgb[..., 2] - y) / (2 - 2 * blue), (rgb[..., 0] - y) / (2 - 2 * red)
    planes = [255 * y, 128 + 255 * u, 128 + 255 * v] if full_range else [16 + 219 * y, 128 + 224 * u, 128 + 224 * v]
    frame = av.VideoFrame(size[1], size[0], pixel_format)
    for plane, values in zip(frame.planes, planes, strict=True):
        step, kind = round(size[0] / plane.height), np.uint16 if "10" in pixel_format else np.uint8
        target = np.frombuffer(plane, kind).reshape(plane.height, -1)
        target[:, : plane.width] = (values[::step, ::step] * (4 if "10" in pixel_format else 1)).round()
    tags = {"colorspace": matrix, "color_range": 1 + full_range}
    frame.colorspace, frame.color_range = tags.values()
    path = write(tmp_path / "x.mcap", camera(encode_frames(codec, [frame], pixel_format=pixel_format, **tags)))
    [found] = frames_of(path, video=dm.VideoOptions(resize=resize)).values()
    assert found.shape == (*(resize or size), 3)
    # The wrong matrix or range is off by 14 or more.
    assert_patches(found, 8)


@pytest.mark.parametrize("codec", ["jpeg", "png", "h264"])
def test_fit_stretches_crops_or_pads(tmp_path, codec):
    pixels = np.full((128, 256, 3), 200, np.uint8)
    pixels[:, :64] = 60
    path = write(tmp_path / "x.mcap", camera(encode_frames(codec, [pixels])))
    found = {
        fit: frames_of(path, video=dm.VideoOptions(resize=(32, 32), fit=fit))[T0][..., 0]
        for fit in ("stretch", "crop", "pad")
    }
    assert np.allclose(found["stretch"][:, [3, 12, 30]], [60, 200, 200], atol=4)
    assert np.allclose(found["crop"][:, 2:], 200, atol=4)
    assert not found["pad"][:8].any() and not found["pad"][24:].any()
    assert np.allclose(found["pad"][8:24, [3, 12, 30]], [60, 200, 200], atol=4)
