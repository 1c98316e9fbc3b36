"""A large input is planned as it is read, and gives what a full plan gives."""

import gc
import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from itertools import islice
from unittest import mock

import daft
import numpy as np
import pyarrow as pa
import pytest
from daft import col

import daft_mcap as dm
from daft_mcap.dataframe import lazy_scan
from daft_mcap.scan import lazy, reading
from daft_mcap.work import measure
from tests.support.bags import write_bag
from tests.support.cameras import ros_image, topic_of
from tests.support.pictures import numbered, numbers_of
from tests.support.recordings import SECOND, T0, blobs, camera, write
from tests.support.stores import isolate
from tests.support.web_server import WebServer

FILES = reading.PLANNED_AT_THE_CALL + 200
WINDOW, VIDEO = dm.WindowSpec(0.2), dm.VideoOptions()


def episode(path, top="/top", *others, frames=6):
    packets = numbered("h264", frames)
    return write(path, camera(packets, top), camera(packets, "/wrist"), blobs("/joints", 3 * frames), *others)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """The last third has another top camera."""
    folder, originals = tmp_path_factory.mktemp("fleet"), tmp_path_factory.mktemp("originals")
    first, second = episode(originals / "a.mcap"), episode(originals / "b.mcap", "/top-left")
    for number in range(FILES):
        os.link(first if number < FILES * 2 // 3 else second, folder / f"{number:04}.mcap")
    return folder


@contextmanager
def planned_lazily(samples=(2,)):
    with (
        mock.patch.object(reading, "PLANNED_AT_THE_CALL", 0),
        mock.patch.multiple(lazy, _FIRST_FILES=2, _SAMPLES=samples),
    ):
        yield


@contextmanager
def divided_as_for_ray():
    """Each task also goes through pickle."""
    split = lazy_scan.LazyScan.split
    with (
        mock.patch.object(lazy_scan, "daft", mock.Mock(get_or_infer_runner_type=lambda: "ray")),
        mock.patch.object(lazy_scan.LazyScan, "split", lambda *given: made.extend(split(*given)) or copied(made)),
    ):
        yield (made := [])


def copied(tasks):
    return [pickle.loads(pickle.dumps(task)) for task in tasks]


def rows(found):
    listed = found.to_pylist() if isinstance(found, daft.DataFrame) else found
    return [{name: plain(value) for name, value in row.items()} for row in listed]


def plain(value):
    return (value.shape, value.tobytes()) if isinstance(value, np.ndarray) and value.dtype != object else repr(value)


@pytest.mark.parametrize("topics", [None, ["/top*"], ["/top", "/top-left"]])
def test_the_first_clips_open_few_files_and_both_top_cameras_have_columns(fleet, topics):
    with measure() as done:
        clips = dm.read(fleet, topics, WINDOW, VIDEO).limit(3).to_pydict()
    assert done["summaries"] < 100
    assert [numbers_of(frames) for frames in clips["frames:/top"]] == [list(range(6))] * 3
    assert [len(frames) for frames in clips["frames:/top-left"]] == [0] * 3


def test_show_filters_and_a_loop_that_stops_open_few_files(fleet):
    paths = sorted(map(str, fleet.iterdir()))
    table = pa.table({"path": paths, "number": range(FILES)})
    with measure() as done:
        dm.read(paths, "/joints").show(2)
        by_path = dm.read(fleet, "/joints", WINDOW).where(col("path") == paths[-2]).to_pydict()
        by_column = dm.read(table, "/joints", WINDOW).where(col("number") >= FILES - 2).to_pydict()
        looped = list(islice(dm.iter_windows(table, "/wrist", WINDOW, VIDEO), 2))
    assert done["summaries"] < 4 * 25
    assert (by_path["path"], by_column["path"]) == (paths[-2:-1], paths[-2:])
    assert (by_column["number"], [row["number"] for row in looped]) == ([FILES - 2, FILES - 1], [0, 1])


def test_a_slow_step_holds_the_scan_back_and_a_query_that_is_left_ends(fleet, caplog):
    @daft.func.batch(return_dtype=daft.DataType.bool())
    def slowly(paths):
        time.sleep(0.02)
        return [True] * len(paths)

    def threads():
        return sum(thread.name.startswith("daft-mcap-job") for thread in threading.enumerate())

    before = threads()
    with measure() as done:
        assert len(dm.read(fleet, "/joints", WINDOW).where(slowly(col("path"))).limit(12).to_pylist()) == 12
        time.sleep(0.3)
    assert done["summaries"] < FILES / 3
    for _ in range(20):
        gc.collect()
        time.sleep(0.05)
        if threads() <= before:
            break
    assert threads() <= before
    assert not caplog.records


def test_a_program_ends_cleanly_straight_after_a_query_that_stopped_early(fleet):
    program = (
        "import sys, daft, daft_mcap as dm\n"
        "always = daft.func(lambda path: True, return_dtype=daft.DataType.bool())\n"
        "rows = dm.read(sys.argv[1], '/joints')\n"
        "rows.where(always(rows['path'])).select('topic').show(3)"
    )
    ended = subprocess.run([sys.executable, "-c", program, fleet], capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr, ended.stdout.count("/joints")) == (0, "", 3)


def test_a_mistyped_topic_fails_at_the_call(fleet):
    with pytest.raises(
        dm.McapError, match=f"no topic '/wrsit' here or in the {FILES - 1:,} other.*Close names: /wrist"
    ):
        dm.read(fleet, "/wrsit")


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("varied")
    for number in range(11):
        episode(folder / f"{number:02}.mcap", "/top", *[blobs(f"/late/{number}", 4)] * (number > 3 and number % 2))
    episode(folder / "05.mcap", "/top", blobs("/late/large", 200, size=500), frames=60)
    write(folder / "03.labels.mcap", blobs("/late/label", 2, start=T0 - SECOND))
    write_bag(folder / "99 bag")
    return folder


@pytest.mark.parametrize(
    "arguments",
    [{"topics": ["/joints", "/[lw]*"]}, {"window": WINDOW, "video": VIDEO}, {"video": dm.VideoOptions(10)}],
    ids=["messages", "clips", "frames"],
)
def test_the_rows_are_those_of_a_full_plan_however_they_are_divided(varied, arguments):
    arguments = arguments | {"sidecars": ["{stem}.labels.mcap"], "task_bytes": 25_000}
    paths = [str(path) for path in sorted(varied.iterdir()) if "labels" not in path.name]
    table = pa.table({"path": paths * 2, "start_time": [None] * 12 + [T0 + SECOND // 10] * 12, "n": range(24)})
    with planned_lazily(samples=(3,)):
        found = rows(dm.read(table, **arguments)), rows(dm.iter_windows(varied, **arguments))
        with divided_as_for_ray() as tasks:
            divided = rows(dm.read(table, **arguments))
    assert found == (rows(dm.read(table, **arguments)), rows(dm.iter_windows(varied, **arguments)))
    assert divided == found[0]
    assert any("/late/9" in row["topic"] for row in divided)
    shares = [task.batches.args[-1] for task in tasks]
    assert max(count for _, count in shares) > 1 and len(tasks) < len(table)


def test_a_camera_that_only_a_later_file_has_is_an_error_with_a_way_out(tmp_path):
    depth = topic_of("cdr", [ros_image("cdr", bytes(8), "16UC1", 2, 2, 4)])
    depth.name = "/depth"
    paths = [episode(tmp_path / f"{number}.mcap") for number in range(3)]
    paths += [episode(tmp_path / "3.mcap", "/rare"), episode(tmp_path / "4.mcap", "/top", depth)]
    in_full = rows(dm.read(paths, None, WINDOW, VIDEO)), rows(dm.read(paths[:4], video=VIDEO))
    with planned_lazily():
        for on_error in ("raise", "skip"):
            with pytest.raises(dm.McapError, match=r"3\.mcap: its camera /rare has no column.*'/rare' to video_topics"):
                dm.read(paths, None, WINDOW, VIDEO, on_error=on_error).collect()
        assert rows(dm.read(paths, None, WINDOW, VIDEO, "/rare")) == in_full[0]
        assert rows(dm.read(paths[:4], video=VIDEO)) == in_full[1]
        with pytest.raises(dm.McapError, match=r"4\.mcap: its camera /depth has no column"):
            dm.read(paths, video=VIDEO).collect()


def test_a_files_error_is_met_when_the_work_reaches_it(tmp_path):
    paths = [episode(tmp_path / f"{number}.mcap") for number in range(5)]
    (tmp_path / "3.mcap").write_text("<html>")
    with planned_lazily():
        windows, looped = dm.read(tmp_path, "/joints", WINDOW), dm.iter_windows(tmp_path, "/joints", WINDOW)
        assert windows.limit(3).to_pydict()["path"] == [row["path"] for row in islice(looped, 3)] == paths[:3]
        for rest in (windows.collect, lambda: next(looped)):
            with pytest.raises(dm.McapError, match="it is an HTML") as caught:
                rest()
            assert caught.value.path == paths[3]
        with pytest.warns(dm.McapWarning, match=r"3\.mcap: it is an HTML.*The file is left out"):
            assert dm.read(tmp_path, "/joints", WINDOW, on_error="skip").count_rows() == 4
        with pytest.raises(dm.McapError, match="no such file"):
            dm.read([tmp_path / "no.mcap", tmp_path / "none.mcap"])


def test_a_store_that_fails_during_a_query_is_not_skipped_and_a_file_that_fails_is(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    (folder := tmp_path / "bucket").mkdir()
    for number in range(10):
        write(folder / f"{number}.mcap", blobs("/joints", 1))

    def names(fault, meanwhile=lambda: None):
        server.fault = None
        found = dm.iter_windows("s3://bucket", on_error="skip", io_config=server.io_config(num_tries=1))
        server.fault = lambda request: fault(request.path[-6:])
        meanwhile()
        return "".join(row["path"][-6] for row in found)

    with planned_lazily(), WebServer(tmp_path) as server:
        with pytest.warns(dm.McapWarning, match=r"9\.mcap: access was refused.*The file is left out"):
            assert names({"9.mcap": 403}.get) == "012345678"
        once = {"8.mcap": 503}
        assert names(lambda name: once.pop(name, None)) == "0123456789"
        for status in (403, 503):
            with pytest.raises(dm.McapError, match=rf"HTTP {status}.*0\.mcap could be read at the call"):
                names(lambda _, status=status: status)
        with pytest.raises(dm.McapError, match=r"9\.mcap: the file changed"):
            names({}.get, lambda: write(folder / "9.mcap", blobs("/joints", 2)))
