"""The requests and bytes that a query costs."""

import os
import pickle
import threading

import daft
import pytest
from daft import col

import daft_mcap as dm
from benchmarking.fleet import SECOND, START_NS, chunk_spans, needed_bytes
from daft_mcap.io_config import storage_options
from daft_mcap.scan.arguments import scan_options
from daft_mcap.scan.episodes import open_catalog
from tests.support.fleet_rows import FRONT, JOINTS, clips, rows
from tests.support.web_server import WebServer


@pytest.fixture(scope="module")
def folder(tmp_path_factory, record):
    folder = tmp_path_factory.mktemp("traffic") / "fleet"
    record(folder / "long.mcap", 64)
    record(folder / "apart.mcap", 10, cameras_apart=True)
    return folder


@pytest.fixture
def server(folder):
    with WebServer(folder.parent) as server:
        yield server


def copies(source, name, count):
    (folder := source.parent.parent / name).mkdir()
    for number in range(count):
        os.link(source, folder / f"{number}.mcap")
    return [f"s3://{name}/{number}.mcap" for number in range(count)]


@pytest.mark.parametrize("task_bytes", [None, 1 << 20])
def test_a_full_read_fetches_each_chunk_about_once(server, folder, task_bytes):
    assert len(rows(clips("s3://fleet/long.mcap", io_config=server.io_config(), task_bytes=task_bytes))) == 20
    assert 1 <= server.bytes_sent / needed_bytes(folder / "long.mcap") <= 1.15
    assert len(server.requests) < len(chunk_spans(folder / "long.mcap")) / 3


JOINTS_ONLY = {
    "topics": lambda path, **options: dm.read(path, topics=[JOINTS], **options),
    "select": lambda path, **options: clips(path, **options).select("log_time", "data"),
    "samples": lambda path, **options: dm.read_samples(
        path, {"state": dm.NumericField(JOINTS, "position")}, rate_hz=10, **options
    ),
}


@pytest.mark.parametrize("query", JOINTS_ONLY.values(), ids=JOINTS_ONLY)
def test_joints_alone_fetch_no_camera_chunk(server, folder, query):
    assert rows(query("s3://fleet/apart.mcap", io_config=server.io_config()))
    summary, fingerprint, *others = [request.span for request in server.requests]
    cameras = chunk_spans(folder / "apart.mcap", {FRONT})
    assert others
    assert not [span for span in others for start, end in cameras if span[0] < end and span[1] > start]
    assert max(end - start for start, end in (summary, fingerprint)) <= 48 << 10


def test_a_few_rows_fetch_a_small_part(server, folder, record):
    size = record(folder / "huge.mcap", 400, chunk_bytes=1 << 20).stat().st_size
    assert len(clips("s3://fleet/huge.mcap", io_config=server.io_config()).limit(3).to_pylist()) == 3
    assert server.bytes_sent < size / 10


def test_a_time_filter_fetches_only_its_stretch(server, folder):
    found = clips("s3://fleet/long.mcap", io_config=server.io_config())
    assert len(rows(found.where(col("window_start") == START_NS + 32 * SECOND))) == 1
    assert server.bytes_sent < (folder / "long.mcap").stat().st_size / 8


def test_a_list_of_files_is_planned_with_two_requests_each_many_at_a_time(server, folder):
    paths = copies(folder / "apart.mcap", "many", 40)
    answer, together = server.answer, threading.Barrier(40, timeout=60)
    server.answer = lambda request: (together.wait(), answer(request))[1]
    clips(paths, io_config=server.io_config())
    assert sorted(request.path for request in server.requests) == sorted(
        path.removeprefix("s3:/") for path in paths * 2
    )


def test_long_summaries_take_one_request_once_their_size_is_known(server, folder, record, monkeypatch):
    monkeypatch.setattr("daft_mcap.runtime.ahead._REQUEST_THREADS", 1)
    paths = copies(record(folder / "fine.mcap", 20, chunk_bytes=4096), "fine", 10)
    clips(paths, io_config=server.io_config())
    assert len(server.requests) == 10 + 1 + 10  # The summaries, the rest of the first, and the fingerprints.


def test_the_short_files_of_a_task_are_fetched_together(server, folder, record):
    paths = copies(record(folder / "short.mcap", 0.2), "short", 12)
    planned = dm.read(paths, topics=[JOINTS], io_config=server.io_config(), task_bytes=32 << 20)
    answer, together = server.answer, threading.Barrier(12, timeout=60)
    server.answer = lambda request: (together.wait(), answer(request))[1]
    assert list(dict.fromkeys(planned.to_pydict()["path"])) == paths


def test_frames_at_many_times_share_their_requests(server, folder):
    times = [START_NS + number * 613_000_000 for number in range(100)]

    def frames(path, **options):
        events = daft.from_pydict({"url": [path] * 100, "time": times[::-1]})
        return rows(events.select("time", dm.decode_frame(col("url"), col("time"), FRONT, **options).alias("frame")))

    assert frames("s3://fleet/long.mcap", io_config=server.io_config()) == frames(str(folder / "long.mcap"))
    assert len(server.requests) <= 40
    assert server.bytes_sent <= 1.15 * needed_bytes(folder / "long.mcap")


def test_a_long_recording_travels_light_and_costs_no_request_until_it_is_used(server):
    [recording] = open_catalog("s3://fleet/long.mcap", scan_options(storage_options(server.io_config()))).recordings
    server.reset()
    pickled = pickle.dumps(pickle.loads(pickle.dumps(recording)))
    copy = pickle.loads(pickled)
    assert (len(pickled) < 2000, server.requests) == (True, [])
    assert (copy.chunks.tobytes(), copy.key) == (recording.chunks.tobytes(), recording.key)
    assert len(server.requests) == 2
