import itertools
import warnings

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import daft_mcap as dm
from daft_mcap.container import Settings, locate, open_recording
from daft_mcap.video.camera import Camera
from tests.support.pictures import numbered, plain_decode, still
from tests.support.reading import assert_frames, frames_of
from tests.support.recordings import SECOND, Topic, camera, compressed_video, time_of, video_topic, write

COUNT = 130
STREAMS = [
    *((codec, gop, 0, "") for codec in ("h264", "h265", "av1") for gop in (8, 16, 17, 30, 60)),
    *((codec, gop, bframes, "") for codec in ("h264", "h265") for gop, bframes in ((16, 3), (30, 1), (33, 2))),
    *((codec, 14, bframes, "open-gop=1") for codec in ("h264", "h265") for bframes in (1, 3)),
    ("av1", 32, 3, ""),
]
BREAKS = {
    "zeroed start": lambda data: b"\x55" * 5 + data[5:],
    "no start": lambda data: data[5:],
    "empty": lambda data: b"",
}
HARMS = ["drop 1", "drop 16", "drop 32", "repeat", "repeat later", "envelope", *BREAKS]


def harmed(timed, harm, at):
    """The messages, and the places in decode order that were touched."""
    messages = [[time, compressed_video(data), sequence] for time, data, sequence in timed]
    count = int(harm.split()[1]) if harm.startswith("drop") else 1
    if harm.startswith("drop"):
        del messages[at : at + count]
    elif harm.startswith("repeat"):
        messages.insert(at + 1, [messages[at][0] + (SECOND // 100 if "later" in harm else 0), *messages[at][1:]])
    else:
        messages[at][1] = messages[at][1][:-12] if harm == "envelope" else compressed_video(BREAKS[harm](timed[at][1]))
    return messages, range(at, at + count)


def check_harm(folder, stream, harm, at, stamps, with_sequence):
    codec, gop, _, params = stream
    packets = numbered(codec, COUNT, *stream[1:])
    expected = {time_of(n): frame for n, frame in enumerate(plain_decode(codec, packets))}
    timed = [
        (time_of(n if stamps == "display" else k), data, (k + 1) * with_sequence) for k, (n, data) in enumerate(packets)
    ]
    messages, touched = harmed(timed, harm, at)
    path = write(folder / "x.mcap", Topic("/camera", messages, "foxglove.CompressedVideo", "protobuf"), chunk_size=1000)

    results = []
    for task_bytes in (1500, 7000, None):
        with warnings.catch_warnings(record=True, action="always") as caught:
            results.append(frames_of(path, task_bytes=task_bytes))
        assert len(caught) <= 1
        assert [time for time, frame in results[-1].items() if not np.array_equal(frame, expected.get(time))] == []
        assert list(results[-1]) == list(results[0])

    gop_of = np.cumsum([n % gop == 0 for n, _ in packets])
    spoiled = {gop_of[place] for place in touched if place < COUNT}
    keys = {gop_of[place]: n for place, (n, _) in enumerate(packets) if n % gop == 0}
    for place, (n, _) in enumerate(packets):
        needs_earlier = "open" in params and n < keys[gop_of[place]] and gop_of[place] - 1 in spoiled
        assert gop_of[place] in spoiled or needs_earlier or time_of(n) in results[0]


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
@pytest.mark.parametrize("stamps", ["decode", "display"])
@pytest.mark.parametrize("stream", [("h264", 16, 0, ""), ("h265", 16, 3, ""), ("av1", 16, 0, "")], ids=str)
def test_a_span_from_a_keyframe_has_the_whole_streams_frames_without_the_gop_before(tmp_path, stream, stamps):
    packets = enumerate(numbered(stream[0], COUNT, *stream[1:]))
    timed = [(time_of(n if stamps == "display" else k), data, 0) for k, (n, data) in packets][:64]

    def tracks(messages, starts):
        topic = Topic("/camera", messages, "foxglove.CompressedVideo", "protobuf")
        (location,) = locate(write(tmp_path / f"{next(names)}.mcap", topic, chunk_size=1000), Settings())
        return [
            Camera(open_recording(location, Settings()), "/camera", 10 * SECOND).track(a, time_of(60)) for a in starts
        ]

    def frames(track, start):
        return [frame for frame in zip(track.times, track.positions, track.exact, strict=True) if frame[0] >= start]

    names, sound = itertools.count(), harmed(timed, "drop 0", 0)[0]
    assert tracks(sound, [time_of(32)])[0].pictures[0].packet.log_time == time_of(32)
    cases = [
        harmed(timed, harm, at)[0] for harm in ("drop 1", "repeat", "repeat later", "empty") for at in (31, 32, 33)
    ]
    cases.append([*sound[:33], [time_of(32) + SECOND // 40, *sound[32][1:]], *sound[33:]])
    starts = [0, time_of(31) + 1, time_of(32), time_of(32) + 1, time_of(33)]
    for whole, *parts in (tracks(messages, starts) for messages in cases):
        assert [frames(one, 0) for one in parts] == [frames(whole, start) for start in starts[1:]]


@settings(max_examples=120)
@example(("h265", 16, 3, ""), "drop 16", 22, "display", False)
@example(("av1", 32, 3, ""), "drop 1", 33, "decode", False)
@example(("av1", 60, 0, ""), "no start", 128, "display", True)
@given(
    st.sampled_from(STREAMS),
    st.sampled_from(HARMS),
    st.integers(0, COUNT - 1),
    st.sampled_from(["decode", "display"]),
    st.booleans(),
)
def test_no_harm_gives_a_wrong_frame_or_costs_another_gop(tmp_path_factory, stream, harm, at, stamps, with_sequence):
    check_harm(tmp_path_factory.mktemp("harm"), stream, harm, at, stamps, with_sequence)


@pytest.mark.parametrize(
    ("codec", "gop", "lost", "with_sequence", "kept"),
    [
        ("h264", 10, [23], False, [*range(23), *range(30, 60)]),
        ("h265", 10, [20], False, [*range(20), *range(30, 60)]),
        ("av1", 10, [20], False, [*range(20), *range(30, 60)]),
        ("h264", 17, [34], False, [*range(34), *range(51, 60)]),
        ("vp9", 10, [23], True, [*range(23), *range(30, 60)]),
        ("vp9", 30, range(5, 13), False, [*range(5), *range(30, 60)]),
    ],
    ids=["frame_num", "references", "order hint", "a keyframe that frame_num hides", "sequence", "silence"],
)
def test_a_loss_costs_the_rest_of_its_gop_and_warns_once(tmp_path, codec, gop, lost, with_sequence, kept):
    packets = numbered(codec, 60, gop)
    topic = camera(packets, numbered=with_sequence)
    topic.messages = [message for n, message in enumerate(topic.messages) if n not in lost]
    with pytest.warns(dm.McapWarning, match="x.mcap: /camera is damaged.*next keyframe") as caught:
        found = frames_of(write(tmp_path / "x.mcap", topic, chunk_size=500), task_bytes=1000)
    assert_frames(found, plain_decode(codec, packets), kept)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("codec", "lengths", "lost"),
    [
        ("h264", (40, 33, 20), range(73, 74)),
        ("h265", (16, 16, 16), range(5, 21)),
        ("h265", (30, 30, 16, 30), range(65, 81)),
    ],
)
def test_a_lost_keyframe_is_found_where_gops_are_irregular(tmp_path, codec, lengths, lost):
    firsts = np.cumsum([0, *lengths]).tolist()
    packets = [
        one for length, first in zip(lengths, firsts, strict=False) for one in numbered(codec, length, 99, first=first)
    ]
    topic = camera(packets)
    del topic.messages[lost.start : lost.stop]
    resumes = min(first for first in firsts if first >= lost.stop)
    with pytest.warns(dm.McapWarning, match="damaged"):
        found = frames_of(write(tmp_path / "x.mcap", topic))
    assert_frames(found, plain_decode(codec, packets), [*range(lost.start), *range(resumes, len(packets))])


@pytest.mark.filterwarnings("error::daft_mcap.McapWarning")
def test_numbers_shared_by_all_channels_are_no_sign_of_loss(tmp_path):
    packets = numbered("vp9", 60)
    other = Topic("/other", [(time_of(n) + 1, b"") for n in range(3, 60, 7)])
    path = write(
        tmp_path / "x.mcap",
        camera(packets),
        other,
        order=lambda entries: [
            (when, topic, (*message[:2], n + 1)) for n, (when, topic, message) in enumerate(entries)
        ],
    )
    assert_frames(frames_of(path, task_bytes=1500), plain_decode("vp9", packets))


@pytest.mark.filterwarnings("error::daft_mcap.McapWarning")
def test_a_pause_that_the_counter_vouches_for_loses_nothing(tmp_path):
    packets = numbered("h265", 130, 60)
    timed = [(time_of(n + 12 * (n >= 80)), data) for n, data in packets]
    assert np.array_equal(
        list(frames_of(write(tmp_path / "x.mcap", video_topic(timed))).values()), plain_decode("h265", packets)
    )


def test_a_packet_that_the_decoder_refuses_costs_the_rest_of_its_gop(tmp_path):
    packets = list(numbered("h264", 60))
    expected = plain_decode("h264", packets)
    packets[23] = 23, packets[23][1][: len(packets[23][1]) // 2]
    path = write(tmp_path / "x.mcap", camera(packets), chunk_size=500)
    for task_bytes in (1000, None):
        with pytest.warns(dm.McapWarning, match="the decoder refuses a packet"):
            assert_frames(frames_of(path, task_bytes=task_bytes), expected, [*range(23), *range(30, 60)])


@pytest.mark.parametrize("resize", [None, (16, 24)])
@pytest.mark.parametrize("codec", ["jpeg", "png"])
def test_a_still_that_is_cut_short_is_the_only_loss(tmp_path, codec, resize):
    data = still(np.random.default_rng(0).integers(0, 255, (64, 96, 3), np.uint8), codec)
    cuts = [data[:size] for size in range(3, len(data) - 20, len(data) // 40)]
    path = write(tmp_path / "x.mcap", camera([(0, one) for cut in cuts for one in (cut, data)]))
    with pytest.warns(dm.McapWarning, match="damaged"):
        found = frames_of(path, video=dm.VideoOptions(resize=resize))
    assert list(found) == [time_of(n) for n in range(1, 2 * len(cuts), 2)]
    assert all(np.array_equal(frame, found[time_of(1)]) for frame in found.values())
