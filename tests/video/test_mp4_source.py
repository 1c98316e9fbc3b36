import io
import pickle
import struct

import av
import numpy as np
import pytest

from daft_mcap import Limits, McapError, McapWarning
from daft_mcap.errors import Warner
from daft_mcap.storage import StorageOptions, open_file
from daft_mcap.video.batches import read_images
from daft_mcap.video.mp4 import Mp4Video
from daft_mcap.video.options import Framing
from daft_mcap.work import measure
from tests.support.lerobot_sets import ENCODERS, numbered_mp4, plain_frames
from tests.support.pictures import numbers_of, picture
from tests.support.web_server import WebServer


def source(path, limits=None):
    return Mp4Video(open_file(str(path), StorageOptions()), "camera", Warner(), limits or Limits())


def saved(tmp_path, data):
    (tmp_path / "video.mp4").write_bytes(data)
    return tmp_path / "video.mp4"


def shown(video, indexes):
    return read_images(video.selections(video.index.shown[indexes], None), Framing())[1]


def assert_plays_like_ffmpeg(path):
    video, plain = source(path), plain_frames(path)
    assert video.index.shown_times / 1e9 == pytest.approx(list(plain), abs=1e-6)
    frames, count = list(plain.values()), len(plain)
    scattered = np.random.default_rng(0).permutation(count)[:7]
    for indexes in (np.arange(count), scattered, *np.arange(min(count, 20))[:, None]):
        assert np.array_equal(shown(video, indexes), [frames[index] for index in indexes])
    return frames


@pytest.mark.parametrize("codec", ENCODERS)
def test_any_frame_equals_a_plain_decode(tmp_path, codec):
    assert numbers_of(assert_plays_like_ffmpeg(saved(tmp_path, numbered_mp4(30, 0, codec, 8)))) == list(range(30))


@pytest.mark.parametrize("codec", ["h264", "h264 with B-frames", "av1"])
def test_frames_before_time_zero_are_decoded_but_not_shown(tmp_path, codec):
    frames = assert_plays_like_ffmpeg(saved(tmp_path, numbered_mp4(20, 0, codec, 8, first_pts=-3)))
    assert numbers_of(frames) == list(range(3, 20))


@pytest.mark.parametrize(
    "options",
    [
        {"first_pts": 6},
        {"use_editlist": "0"},
        {"movflags": "faststart+negative_cts_offsets"},
        {"movflags": "frag_keyframe+empty_moov"},
        {"video_track_timescale": "90000"},
    ],
    ids=str,
)
def test_every_layout_of_the_file_plays_as_in_ffmpeg(tmp_path, options):
    assert_plays_like_ffmpeg(saved(tmp_path, numbered_mp4(20, 0, "h264 with B-frames", 8, **options)))


def test_an_edit_that_starts_inside_a_frame_and_ends_early_plays_as_in_ffmpeg(tmp_path):
    data = bytearray(numbered_mp4(20, 0, "h264", 8))
    struct.pack_into(">Ii", data, data.index(b"elst") + 12, 300, 512 * 4 + 100)
    assert numbers_of(assert_plays_like_ffmpeg(saved(tmp_path, data))) == list(range(5, 14))


def test_sound_between_the_pictures_is_passed_over(tmp_path):
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        sound, video = container.add_stream("aac", 32000, layout="mono"), container.add_stream("mpeg4", 30)
        video.height, video.width, video.bit_rate = 64, 96, 2_000_000
        for number in range(20):
            noise = av.AudioFrame.from_ndarray(np.ones((1, 1024), np.float32), "fltp", "mono")
            noise.sample_rate, noise.pts = 32000, 1024 * number
            container.mux([*sound.encode(noise), *video.encode(av.VideoFrame.from_ndarray(picture(number), "rgb24"))])
        container.mux([*sound.encode(), *video.encode()])
    assert numbers_of(assert_plays_like_ffmpeg(saved(tmp_path, file.getvalue()))) == list(range(20))


@pytest.mark.parametrize("name", ["bottles_h264_bframes.mp4", "umi_gripper_fisheye_h264_444.mp4"])
def test_a_real_video_equals_a_plain_decode(shared_data, name):
    video, wanted = source(shared_data / "footage" / name), [0, 1, 17, 40]
    with av.open(video.path) as container:
        plain = [
            frame.to_ndarray(format="rgb24")
            for n, frame in zip(range(41), container.decode(video=0), strict=False)
            if n in wanted
        ]
    assert np.array_equal(shown(video, wanted), plain)


def test_a_cluster_costs_one_seek_and_a_far_target_only_its_own_gop(tmp_path):
    data = numbered_mp4(400, 0, "h264", 10, movflags="faststart")
    saved(tmp_path, data)
    with WebServer(tmp_path) as server, measure() as work:
        video = source(f"{server.url}/video.mp4")
        assert numbers_of(shown(video, [*range(5, 25), 392])) == [*range(5, 25), 392]
        assert numbers_of(shown(video, [1])) == [1]
    # The first cluster is divided at a keyframe, for two threads, which costs no packet.
    assert (work["seeks"], work["packets"]) == (4, 25 + 3 + 2)
    assert len(server.requests) == 1 + 3
    assert sum(request.sent for request in server.requests[1:]) < len(data) / 8


def test_a_selection_decodes_in_another_process(tmp_path):
    video = source(saved(tmp_path, numbered_mp4(30, 0, "h264 with open GOPs", 8)))
    selections = pickle.loads(pickle.dumps(video.selections(video.index.shown[[29, 7, 15]], None)))
    assert numbers_of(read_images(selections, Framing())[1]) == [29, 7, 15]


def remuxed(data, lose, close_up):
    """Without the packet `lose`, in decode order. With `close_up`, no gap in the times shows it."""
    with av.open(io.BytesIO(data)) as whole, av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream_from_template(whole.streams.video[0], opaque=True)
        for number, packet in enumerate(packet for packet in whole.demux(video=0) if packet.size):
            shift = packet.duration * (close_up and number > lose)
            packet.stream, packet.pts, packet.dts = stream, packet.pts - shift, packet.dts - shift
            container.mux([] if number == lose else [packet])
    return file.getvalue()


def assert_right_or_left_out(path, whole, sound):
    """`sound` frames come out, and no other but those of `whole`, whether they are read together or one by one."""
    video, count = source(path), len(source(path).index.shown)
    with pytest.warns(McapWarning, match="damaged"):
        together = shown(video, np.arange(count))
    alone = [shown(video, [index])[0] for index in range(count)]
    for frames in together, alone:
        frames = [frame for frame in frames if frame is not None]
        assert set(sound) <= set(numbers_of(frames))
        assert np.array_equal(frames, [whole[number] for number in numbers_of(frames)])
    assert [frame is None for frame in together] == [frame is None for frame in alone]


@pytest.mark.parametrize("keyframe", [False, True])
@pytest.mark.parametrize(
    ("codec", "close_up"), [*((codec, False) for codec in ENCODERS), ("h264", True), ("h265", True), ("av1", True)]
)
def test_a_packet_that_was_lost_before_muxing_gives_no_wrong_picture(tmp_path, codec, close_up, keyframe):
    data = numbered_mp4(30, 0, codec, 8)
    whole = list(plain_frames(path := saved(tmp_path, data)).values())
    index = source(path).index
    second_key = np.unique(index.entries)[1]
    # The first picture that is shown after a keyframe is one that others refer to.
    lose = second_key if keyframe else np.flatnonzero(index.media_times > index.media_times[second_key])[0]
    assert_right_or_left_out(saved(tmp_path, remuxed(data, lose, close_up)), whole, [*range(5), *range(25, 30)])


@pytest.mark.parametrize("codec", ["h264", "h265", "av1"])
def test_a_sample_whose_framing_is_broken_gives_no_wrong_picture(tmp_path, codec):
    data = bytearray(numbered_mp4(30, 0, codec, 8))
    whole = list(plain_frames(path := saved(tmp_path, data)).values())
    # The length of the first NAL unit or OBU.
    data[source(path).index.offsets[9] + (1 if codec == "av1" else 3)] ^= 8
    assert_right_or_left_out(saved(tmp_path, data), whole, [*range(9), *range(16, 30)])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "not an MP4"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: data[: data.index(b"moov") - 4], "no index"),
        (lambda data: data.replace(b"avc1\0", b"apch\0"), "'apch'.* not supported"),
        (lambda data: data.replace(b"stco", b"none"), "index is damaged"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, spoil, cause):
    with pytest.raises(McapError, match=f"video.mp4: .*{cause}"):
        shown(source(saved(tmp_path, spoil(numbered_mp4(8)))), [0])


def test_a_picture_over_the_limit_is_refused(tmp_path):
    with pytest.raises(McapError, match="max_picture_pixels"):
        shown(source(saved(tmp_path, numbered_mp4(8)), Limits(max_picture_pixels=100)), [0])


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_a_damaged_index_gives_only_our_errors(tmp_path):
    data, random, refused = numbered_mp4(20, 0, "h264 with B-frames", 8), np.random.default_rng(0), 0
    for _ in range(400):
        spoilt = bytearray(data)
        for at in random.integers(data.index(b"moov"), len(data), 3):
            spoilt[at] = random.choice([0, 1, 127, 255])
        video = source(saved(tmp_path, spoilt))
        try:
            video.selections(video.index.shown[::3], None)
        except McapError:
            refused += 1
    assert 0 < refused < 400
