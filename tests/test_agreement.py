"""Every route chooses the same frame, or the same mask, and gives the same pixels."""

import tempfile
import warnings
from pathlib import Path

import av
import daft
import numpy as np
from daft import col
from hypothesis import given, settings
from hypothesis import strategies as st

import daft_mcap as dm
from daft_mcap.torch import McapIterableDataset, McapMapDataset, NoShuffle
from tests.support.pictures import CODECS, number_of, numbered, plain_decode
from tests.support.recordings import CAMERA, SECOND, T0, frames_by_time, video_topic, write

FRAMES = 48
REORDERED = ("h264", "h265")


@st.composite
def cameras(draw):
    """The codec, the whole stream, and the messages that were recorded of it, in one or two splits."""
    codec = draw(st.sampled_from(CODECS))
    stream = numbered(codec, FRAMES, 12, draw(st.sampled_from([0, 2])) if codec in REORDERED else 0)
    jitter = np.random.default_rng(draw(st.integers(0, 9))).uniform(-1, 1, FRAMES) * draw(st.sampled_from([0, 0.4]))
    periods = 1 + np.arange(FRAMES) + draw(st.sampled_from([0, 0.25, 0.5])) + jitter
    times = [T0 + int(period * SECOND) // 30 for period in periods]
    lost = draw(st.sets(st.integers(1, FRAMES - 2), max_size=2))
    messages = [(times[n], data, n + 1) for n, (_, data) in enumerate(stream) if n not in lost]
    split = draw(st.sampled_from([0, 17, 24]))
    return codec, stream, [part for part in (messages[:split], messages[split:]) if part]


def bag(folder, splits):
    names = [f"bag_{number}.mcap" for number in range(len(splits))]
    for name, messages in zip(names, splits, strict=True):
        write(folder / name, video_topic(messages))
    (folder / "metadata.yaml").write_text(f"rosbag2_bagfile_information:\n  relative_file_paths: {names}\n")
    return str(folder)


def by_time(times, pictures):
    return {int(time): picture for time, picture in zip(times, pictures, strict=True) if picture is not None}


def from_torch(samples):
    return {
        sample["time"]: sample["x"].permute(1, 2, 0).numpy() for sample in samples if sample and sample["mask:x"].all()
    }


def assert_same(found, expected, route):
    numbers = ({time: number_of(picture) for time, picture in one.items()} for one in (found, expected))
    assert next(numbers) == next(numbers), route
    assert all(np.array_equal(found[time], expected[time]) for time in found), route


def assert_written_as_sampled(path, fields, rate, ticks, samples, out):
    """A dataset has no masks. It holds the last frame for up to two ticks, and ends the episode at a longer hole."""
    episodes = dm.write_lerobot(path, fields, out, rate, "task", codec="h264", crf=10).to_pylist()
    numbers = []
    for video in sorted(out.rglob("*.mp4")):
        with av.open(str(video)) as container:
            numbers += [number_of(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]
    sampled = {time: number_of(picture) for time, picture in samples.items()}
    assert set(numbers) == set(sampled.values())
    expected = []
    for episode in episodes:
        times = ticks[ticks.index(episode["start_time"]) :][: episode["length"]]
        assert times[0] in sampled and "---" not in "".join("-+"[time in sampled] for time in times)
        for time in times:
            expected.append(sampled[time] if time in sampled else expected[-1])
    assert numbers == expected


@settings(max_examples=30)
@given(cameras(), st.sampled_from(["previous", "nearest", "slot"]), st.sampled_from([10, 30]))
def test_every_route_gives_the_same_frame_or_the_same_mask(camera, match, rate):
    codec, stream, splits = camera
    true = plain_decode(codec, stream)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=dm.McapWarning):
        path, video, fields = (
            bag(Path(folder), splits),
            dm.VideoOptions(rate),
            {"x": dm.VideoField(CAMERA, match=match)},
        )
        rows = dm.read_samples(path, fields, rate, include_times=True).to_pydict()
        samples = by_time(rows["time"], rows["x"])
        assert [time in samples for time in rows["time"]] == rows["mask:x"]
        assert all(np.array_equal(picture, true[number_of(picture)]) for picture in samples.values())

        ticks = daft.from_pydict({"time": rows["time"]})
        frames = ticks.select(dm.decode_frame(path, col("time"), CAMERA, video, match=match).alias("x"))
        assert_same(by_time(rows["time"], frames.to_pydict()["x"]), samples, "decode_frame")

        iterable = McapIterableDataset(path, fields, rate, shuffle=NoShuffle())
        assert_same(from_torch(iterable), samples, "McapIterableDataset")
        mapped = McapMapDataset(path, fields, rate)
        assert_same(from_torch(mapped[number] for number in range(len(mapped))), samples, "McapMapDataset")

        if samples:
            assert_written_as_sampled(path, fields, rate, rows["time"], samples, Path(folder) / "dataset")

        # `read` and `decode_clip` give frames by their own times. At a rate, they are those of the slots.
        video = video if match == "slot" else dm.VideoOptions()
        read = frames_by_time(dm.read(path, CAMERA, dm.WindowSpec(0.5), video).to_pylist())
        span = dm.decode_clip(path, T0, T0 + 10 * SECOND, CAMERA, video)
        (clip,) = ticks.limit(1).select(span.alias("x")).to_pydict()["x"]
        assert_same(by_time(clip["frame_times"], clip["frames"]), read, "decode_clip")
        matched = {
            time: picture for time, picture in zip(rows["time:x"], rows["x"], strict=True) if picture is not None
        }
        since = rows["time"][0]
        wanted = {time: read[time] for time in read if (time >= since if match == "slot" else time in matched)}
        assert_same(matched, wanted, "read")
