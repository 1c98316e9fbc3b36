import gc
import os
import tempfile
import tracemalloc
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from daft import col

import daft_mcap as dm
from daft_mcap import work
from daft_mcap.container import Reader, fetch, spill
from daft_mcap.runtime.caches import Cache
from daft_mcap.samples.frame_times import runs_at
from daft_mcap.scan.arguments import scan_options
from daft_mcap.scan.episodes import open_catalog
from daft_mcap.storage import StorageOptions
from daft_mcap.video import bounded_reader, select
from daft_mcap.video.camera import Camera
from daft_mcap.video.decode import decode
from daft_mcap.video.options import Framing
from tests.support.cameras import ros_compressed, ros_image, topic_of
from tests.support.pictures import numbered, numbers_of, picture, plain_decode, still
from tests.support.recordings import CAMERA, T0, blobs, camera, frames_by_time, oracle_messages, time_of, write
from tests.support.web_server import WebServer

SIZE, SMALL, COUNT = (256, 384), (64, 96), 150
INPUT_BYTES = COUNT * SIZE[0] * SIZE[1] * 3
WINDOW, FRAMES = dm.WindowSpec(5, anchor="start"), f"frames:{CAMERA}"


@pytest.fixture(autouse=True)
def tight(monkeypatch):
    """Every span is too large, and no cache holds more than a chunk."""
    monkeypatch.setattr(bounded_reader, "LOCAL_BYTES", 1)
    monkeypatch.setattr(bounded_reader, "REMOTE_BYTES", 1)
    monkeypatch.setattr(bounded_reader, "_LARGE_PAYLOADS_BYTES", 1 << 20)
    monkeypatch.setattr(select, "_GROUP_BYTES", 2000)
    monkeypatch.setattr(fetch, "cache", cache(lambda _: Cache(1)))


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    enlarged = (picture(n, SMALL).repeat(4, 0).repeat(4, 1) for n in range(COUNT))
    pictures = [ros_image("cdr", one.tobytes(), "rgb8", *SIZE, 3 * SIZE[1]) for one in enlarged]
    path = tmp_path_factory.mktemp("raw") / "raw.mcap"
    write(path, topic_of("cdr", pictures), blobs("/joints", 490), chunk_size=1 << 18)
    # Imports are not to be counted as held.
    with WebServer(path.parent) as server:
        fields = {"x": dm.VideoField(CAMERA, resize=SMALL)}
        dm.read_samples(f"{server.url}/{path.name}", fields, 10, time_range=(T0, time_of(2))).collect()
    return path


def by_read(path):
    rows = dm.read(path, window=WINDOW, video=dm.VideoOptions(10, SMALL), task_bytes=1 << 20).to_pydict()
    assert len(rows["data"][0]) == 490
    return rows[FRAMES][0]


def by_iter_windows(path):
    return next(dm.iter_windows(path, window=WINDOW, video=dm.VideoOptions(10, SMALL), task_bytes=1 << 20))[FRAMES]


def by_read_samples(path):
    fields = {"x": dm.VideoField(CAMERA, resize=SMALL)}
    return dm.read_samples(path, fields, 10, window=WINDOW, task_bytes=1 << 20).to_pydict()["x"][0]


def by_read_from_a_server(path):
    with WebServer(path.parent) as server:
        return by_read(f"{server.url}/{path.name}")


def traced(job):
    """Its result, and the most bytes that it held at once."""
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("route", [by_read, by_iter_windows, by_read_samples, by_read_from_a_server])
def test_a_window_of_raw_pictures_holds_a_fraction_of_its_input(raw, route, monkeypatch):
    # A buffer that waits for its next use would hide what is held.
    monkeypatch.setattr("daft_mcap.runtime.buffers._SMALL_BYTES", 1 << 40)
    clip, peak = traced(lambda: route(raw))
    assert numbers_of(clip) == list(range(0, COUNT, 3))
    assert peak < INPUT_BYTES / 4


@pytest.fixture(scope="module")
def two_cameras(tmp_path_factory):
    noise = np.random.default_rng(0).integers(0, 256, (2, 60, *SMALL, 3), np.uint8)
    topics = [
        replace(
            topic_of("cdr", [ros_image("cdr", one.tobytes(), "rgb8", *SMALL, 3 * SMALL[1]) for one in own]), name=name
        )
        for name, own in zip((CAMERA, "/other"), noise, strict=True)
    ]
    write(path := tmp_path_factory.mktemp("two") / "two.mcap", *topics, chunk_size=1 << 15)
    return path, noise


@pytest.mark.parametrize(("held_bytes", "disk"), [(1, "ext4"), (1 << 20, "ext4"), (1, "full"), (1, "tmpfs")])
def test_a_large_window_is_fetched_once_if_a_disk_has_room(two_cameras, monkeypatch, held_bytes, disk):
    (path, noise), files, make, has_room = two_cameras, [], tempfile.TemporaryFile, disk == "ext4"
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [SimpleNamespace(mountpoint="/", fstype=disk)])
    monkeypatch.setattr(bounded_reader, "REMOTE_BYTES", held_bytes)
    monkeypatch.setattr(spill, "_LEFT_FREE_BYTES", 1 << 60 if disk == "full" else 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: files.append(make(**options)) or files[-1])
    with WebServer(path.parent) as server:
        rows = dm.read(f"{server.url}/{path.name}", window=WINDOW, video=dm.VideoOptions(), task_bytes=1 << 16)
        server.reset()
        rows = rows.to_pydict()
    np.testing.assert_array_equal([rows[FRAMES][0], rows["frames:/other"][0]], noise)
    assert (server.bytes_sent < 1.1 * path.stat().st_size) == has_room
    gc.collect()
    assert [file.closed for file in files] == [True] * has_room


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_file_that_changes_before_its_frames_are_read_again_is_an_error(raw, tmp_path, on_error):
    (path := tmp_path / "a.mcap").write_bytes(raw.read_bytes())
    (episode,) = open_catalog(path, scan_options(StorageOptions(), on_error=on_error)).episodes
    track = Camera(episode.recording, CAMERA, 0).track(T0, time_of(9))
    os.utime(path, (1, 1))
    with pytest.raises(dm.McapError, match="changed"):
        list(decode(track, range(9), Framing()))


def test_a_row_that_is_too_large_is_refused_before_it_is_held(raw, monkeypatch):
    monkeypatch.setattr("daft_mcap.runtime.buffers._SMALL_BYTES", 1 << 40)

    def refused():
        with pytest.raises(dm.McapError, match="max_row_bytes"):
            next(dm.iter_windows(raw, window=WINDOW, max_row_bytes=1 << 20, task_bytes=1 << 20))

    assert traced(refused)[1] < INPUT_BYTES / 4


def test_measuring_a_cameras_rate_holds_few_of_its_pictures(raw, monkeypatch):
    monkeypatch.setattr("daft_mcap.runtime.buffers._SMALL_BYTES", 1 << 40)
    (episode,) = open_catalog(raw, scan_options(StorageOptions())).episodes
    found, peak = traced(lambda: [runs_at([episode.recording], CAMERA, fps) for fps in (10, 30)])
    assert found == [False, True]
    assert peak < INPUT_BYTES / 4


def test_only_the_frames_of_rows_that_pass_a_filter_are_read_again_and_decoded(raw):
    rows = dm.read(raw, window=dm.WindowSpec(1, anchor="start"), video=dm.VideoOptions(10, SMALL), task_bytes=1 << 20)
    with work.measure() as scanned:
        ids = sorted(rows.select("row_id", "data").to_pydict()["row_id"])
    with work.measure() as done:
        assert len(rows.where(col("row_id") == ids[2]).to_pydict()[FRAMES][0]) == 10
    assert done["frames"] == 10
    assert done["chunks"] <= scanned["chunks"] + 3 * 10


def test_payloads_that_were_let_go_come_back_as_they_were(raw):
    (row,) = dm.iter_windows(raw, window=WINDOW, task_bytes=1 << 20)
    assert list(row["data"]) == [message[-1] for message in oracle_messages(raw)]


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
@pytest.mark.parametrize("fps", [None, 4])
@pytest.mark.parametrize(
    ("codec", "bframes", "params"), [("h264", 0, ""), ("h264", 2, "open-gop=1"), ("png", 0, "")], ids=str
)
def test_frames_are_those_of_a_window_that_is_held_whole(tmp_path, codec, bframes, params, fps):
    packets = numbered(codec, 60, bframes=bframes, params=params)
    topic = camera(packets)
    path = write(
        tmp_path / "a.mcap", replace(topic, messages=topic.messages[:23] + topic.messages[24:]), chunk_size=500
    )
    arguments = {"window": dm.WindowSpec(2, anchor="start"), "video": dm.VideoOptions(fps)}
    with work.measure() as held:
        whole = frames_by_time(dm.iter_windows(path, **arguments, task_bytes=1 << 20))
    with work.measure() as done:
        streamed = frames_by_time(dm.iter_windows(path, **arguments, task_bytes=500))
    assert done["chunks"] > held["chunks"]
    assert done["packets"] == held["packets"]
    assert list(streamed) == list(whole)
    expected = {time_of(n): frame for n, frame in enumerate(plain_decode(codec, packets))}
    np.testing.assert_array_equal(list(streamed.values()), [expected[time] for time in streamed])


def test_depth_keeps_its_values_and_a_damaged_still_gives_its_slot_to_the_next(tmp_path):
    depths = [np.full(SMALL, 1000 + n, np.uint16) for n in range(9)]
    pngs = [still(depth, "png") for depth in depths]
    pngs[3] = pngs[3][:12] + bytes(12)
    topic = topic_of("cdr", [ros_compressed("cdr", png, "16UC1; png compressed") for png in pngs])
    path = write(tmp_path / "a.mcap", topic, chunk_size=100)
    with pytest.warns(dm.McapWarning, match="damaged"):
        (row,) = dm.iter_windows(path, window=WINDOW, video=dm.VideoOptions(10), task_bytes=100)
    assert row[FRAMES][:, 0, 0, 0].tolist() == [1000, 1004, 1006]


def test_every_channel_is_there_though_only_some_are_kept(raw):
    (episode,) = open_catalog(raw, scan_options(StorageOptions())).episodes
    recording = episode.recording
    readers = Reader(recording), bounded_reader.BoundedReader(recording, recording.channel_ids(["/joints"]))
    plain, bounded = (reader.between(recording.channels, T0, time_of(10)) for reader in readers)
    assert (plain.position == bounded.position).all()
    assert plain.payloads() == bounded.payloads()
    assert readers[1].held_bytes < readers[0].held_bytes / 100
