import random
from datetime import UTC, datetime

import daft
import numpy as np
import pytest
from daft import col

import daft_mcap as dm
from daft_mcap.dataframe import decode
from daft_mcap.work import measure
from tests.support.pictures import number_of, numbered, numbers_of, plain_decode
from tests.support.reading import same
from tests.support.recordings import CAMERA, SECOND, T0, camera, damage, time_of, write
from tests.support.web_server import WebServer


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decode")
    streams = {"h264": numbered("h264", 120, 30, 3), "jpeg": numbered("jpeg", 120), "av1": numbered("av1", 120, 30)}
    return {
        codec: (write(folder / f"{codec}.mcap", camera(packets)), plain_decode(codec, packets))
        for codec, packets in streams.items()
    }


def frames_at(paths, times, **arguments):
    df = daft.from_pydict({"path": paths, "time": times})
    return df.select(dm.decode_frame(col("path"), col("time"), CAMERA, **arguments).alias("frame")).to_pydict()["frame"]


def test_shuffled_rows_give_what_each_gives_alone(files):
    chance = random.Random(0)
    picks = [(chance.choice(list(files)), chance.randrange(120)) for _ in range(30)]
    paths, times = [files[codec][0] for codec, _ in picks], [time_of(n) + chance.randrange(10**7) for _, n in picks]
    together = frames_at(paths, times)
    assert same(together, [files[codec][1][n] for codec, n in picks])
    assert same(together, [frames_at([path], [time])[0] for path, time in zip(paths, times, strict=True)])


@pytest.mark.parametrize("codec", ["h264", "jpeg"])
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [None, 10, 10, 119, None]),
        ({"match": "nearest"}, [0, 10, 11, 119, None]),
        ({"match": "slot", "video": dm.VideoOptions(fps=10)}, [0, 10, 11, None, None]),
        ({"max_staleness_s": 0.01}, [None, 10, None, None, None]),
        ({"max_staleness_s": float("inf")}, [None, 10, 10, 119, 119]),
    ],
    ids=str,
)
def test_match_and_staleness_choose_the_frame(files, codec, arguments, expected):
    times = [T0 - 1, time_of(10), time_of(11) - 1, time_of(119) + SECOND // 2, T0 + 99 * SECOND]
    found = frames_at([files[codec][0]] * 5, times, **arguments)
    assert [None if frame is None else number_of(frame) for frame in found] == expected


def test_a_cluster_is_one_seek_and_jumps_to_later_keyframes(tmp_path):
    path = write(tmp_path / "x.mcap", camera(numbered("h264", 120, 30) * 10))
    with measure() as work:
        assert numbers_of(frames_at([path] * 6, [time_of(n) for n in (20, 3, 29, 35, 1000, 3)])) == [
            20,
            3,
            29,
            35,
            40,
            3,
        ]
    assert (work["seeks"], work["packets"], work["frames"]) == (2, 36 + 11, 5)
    with measure() as work:
        frames_at([path] * 2, [time_of(2), time_of(92)])
    assert work["packets"] == 6


def test_pictures_of_many_clusters_fill_one_column_whatever_their_sizes(files, tmp_path, monkeypatch):
    small = write(tmp_path / "small.mcap", camera(numbered("h264", 20, size=(48, 64))))
    h264, jpeg = files["h264"][0], files["jpeg"][0]
    found = frames_at([h264, small, None, jpeg, small], [time_of(n) for n in (70, 7, 0, 3, 500)])
    assert [None if frame is None else (number_of(frame), len(frame)) for frame in found] == [
        (70, 64),
        (7, 48),
        None,
        (3, 64),
        None,
    ]
    copied, flatten = [], decode.flatten

    def noted(pictures, dtype):
        flat, shapes = flatten(pictures, dtype)
        copied.extend(not np.shares_memory(flat, picture) for picture in pictures if picture is not None)
        return flat, shapes

    monkeypatch.setattr(decode, "flatten", noted)
    frames_at([jpeg, h264, None, jpeg], [time_of(n) for n in (100, 50, 0, 3)])
    assert copied == [False] * 3


def test_a_remote_frame_is_not_lost_to_damage_in_a_chunk_that_it_does_not_need(tmp_path):
    damage(write(tmp_path / "x.mcap", camera(numbered("h264", 90)), chunk_size=1), time_of(30))
    with WebServer(tmp_path) as server:
        assert numbers_of(frames_at([f"{server.url}/x.mcap"], [time_of(65)])) == [65]
        with pytest.raises(dm.McapError, match="is damaged"):
            frames_at([f"{server.url}/x.mcap"], [time_of(35)])


def test_a_damaged_frame_is_null_and_not_its_neighbour(tmp_path):
    topic = camera(numbered("h264", 60))
    del topic.messages[23]
    with pytest.warns(dm.McapWarning, match="damaged"):
        assert frames_at([write(tmp_path / "x.mcap", topic)], [time_of(25)]) == [None]


def test_nulls_timestamps_and_absent_topics(files):
    path = files["jpeg"][0]
    moment = datetime.fromtimestamp(T0 // SECOND + 1, UTC)
    first, *rest = frames_at([path, None, path], [moment, moment, None])
    assert (number_of(first), rest) == (30, [None, None])
    with pytest.warns(dm.McapWarning, match="no topic '/camra'. Close names: /camera"):
        df = daft.from_pydict({"path": [path]}).select(dm.decode_frame(col("path"), T0, "/camra").alias("frame"))
        assert df.to_pydict()["frame"] == [None]
    with pytest.raises(dm.McapError, match=r"nowhere.mcap: no such file"):
        frames_at(["nowhere.mcap"], [T0])


def test_clips_equal_the_windows_of_read_and_share_their_frames(files):
    video = dm.VideoOptions(fps=7, resize=(30, 40))
    windows = dm.read([path for path, _ in files.values()], CAMERA, dm.WindowSpec(1, 0.3), video).to_pylist()
    random.Random(0).shuffle(windows)
    events = daft.from_pydict({name: [row[name] for row in windows] for name in ("path", "window_start", "window_end")})
    clip = dm.decode_clip(col("path"), col("window_start"), col("window_end"), CAMERA, video)
    with measure() as work:
        clips = events.with_column("clip", clip).select(col("clip")["frames"], col("clip")["frame_times"]).to_pydict()
    for part in ("frames", "frame_times"):
        assert same(clips[part], [row[f"{part}:{CAMERA}"] for row in windows])
    assert work["frames"] == 3 * 28


def test_a_clip_over_max_row_bytes_is_refused(files):
    df = daft.from_pydict({"path": [files["jpeg"][0]]})
    with pytest.raises(dm.McapError, match="over max_row_bytes"):
        df.select(dm.decode_clip(col("path"), T0, T0 + SECOND, CAMERA, max_row_bytes=1000)).collect()
