import errno
import os
import shutil
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import daft
import pytest
from daft import DataType, col

import daft_mcap as dm
from daft_mcap.export.resume import row_keys, staging
from daft_mcap.storage.local import LocalFolder
from tests.support.ray_cluster import RayCluster
from tests.support.s3_server import shared_s3
from tests.support.shards import contents, read_samples, row_ids
from tests.support.writer_jobs import made, row_id, rows, write

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def nothing_made():
    made.clear()


def unsettled(numbers, out, **options):
    return dm.skip_written(rows(numbers), out, **options).select("number").to_pydict()["number"]


def stage_only(monkeypatch, df, out, writer="webdataset", **options):
    """A run that ends just before it packs."""
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("daft_mcap.export.resume.writer.Output.seal", lambda *_: 1 / 0)
        write(df, out, writer, **options)
    made.clear()


# A run of 35 rows makes one change for its record, 9 for its segments, and about 13 while it packs.
@pytest.mark.parametrize(
    ("writer", "kills"), [("webdataset", [5, 9, 4]), ("webdataset", [17]), ("annotations", [6, 10])]
)
def test_a_killed_job_resumes_to_the_same_bytes(tmp_path, writer, kills):
    for change in kills:
        command = [sys.executable, "-m", "tests.support.writer_jobs", tmp_path / "killed", writer, str(change)]
        assert subprocess.run(command, cwd=ROOT, check=False).returncode == -signal.SIGKILL
    missing = unsettled(range(35), tmp_path / "killed")
    assert len(missing) < 35
    write(rows(range(35)), tmp_path / "killed", writer)
    assert sorted(made) == missing
    write(rows(range(35)), tmp_path / "whole", writer)
    assert contents(tmp_path / "killed") == contents(tmp_path / "whole")


def test_a_disk_that_fills_at_any_write_loses_nothing_finished(tmp_path, monkeypatch):
    write(rows(range(12)), tmp_path / "whole")
    for room in count():
        out, writes = tmp_path / str(room), count()

        def fsync(_, writes=writes, room=room):
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                write(rows(range(12)), out)
                break
            except dm.McapError as error:
                assert "No space left on device" in str(error)
        if room >= 4:
            assert unsettled(range(12), out) == []
        write(rows(range(12)), out)
        assert contents(out) == contents(tmp_path / "whole")
    assert room == 8


def test_packing_frees_staged_rows_as_it_goes(tmp_path, monkeypatch):
    left = []
    monkeypatch.setattr(staging.Staging, "clear", lambda _: left.extend((tmp_path / "_job/staged").iterdir()))
    write(rows(range(35)), tmp_path)
    assert left == []


def test_a_rerun_computes_nothing_and_new_rows_get_new_shards(tmp_path):
    write(rows(range(15)), tmp_path)
    before, times = contents(tmp_path), {file: file.stat().st_mtime_ns for file in tmp_path.glob("*.tar")}
    made.clear()
    assert write(rows(range(15)), tmp_path).to_pydict()["rows"] == [10, 5]
    assert (made, contents(tmp_path)) == ([], before)
    assert write(rows(range(18)), tmp_path).to_pydict()["rows"] == [10, 5, 3]
    assert sorted(made) == [15, 16, 17]
    assert all(file.stat().st_mtime_ns == time for file, time in times.items())


def test_skip_written_filters_below_the_udfs(tmp_path):
    assert unsettled(range(3), tmp_path / "absent") == [0, 1, 2]
    write(rows(range(6)), tmp_path)
    made.clear()
    assert dm.skip_written(rows(range(9)), tmp_path).to_pydict()["number"] == [6, 7, 8]
    assert sorted(made) == [6, 7, 8]


def test_a_deleted_shard_is_made_again(tmp_path):
    write(rows(range(25)), tmp_path)
    before = contents(tmp_path)
    (tmp_path / "shard-000001.tar").unlink()
    made.clear()
    write(rows(range(25)), tmp_path)
    assert (len(made), contents(tmp_path)) == (10, before)


def test_a_row_that_is_not_kept_is_settled_but_not_written(tmp_path):
    keep = daft.functions.when(col("number") > 0, col("number") % 2 == 0)
    write(rows(range(8)), tmp_path, keep=keep)
    assert row_ids(tmp_path) == sorted(map(row_id, [2, 4, 6]))
    assert unsettled(range(9), tmp_path) == [8]


def test_a_failed_row_is_tried_in_three_runs_and_then_written(tmp_path, monkeypatch):
    stage_only(monkeypatch, rows(range(4)), tmp_path, retry=col("number") >= 2)
    for failing, computed, written in [(2, [2, 3], [0, 1]), (3, [2, 3], [0, 1, 2])]:
        with pytest.warns(dm.McapWarning, match="left for another try"):
            write(rows(range(4)), tmp_path, retry=col("number") >= failing)
        assert (made, row_ids(tmp_path)) == (computed, [*map(row_id, written)])
        made.clear()
    write(rows(range(4)), tmp_path, retry=daft.lit(True))
    assert (made, row_ids(tmp_path)) == ([3], [*map(row_id, range(4))])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples_per_shard": 5}, "samples_per_shard was 1000 and is now 5"),
        ({"version": "v2"}, 'version was not set and is now "v2"'),
        ({"members": {"bin": "path"}}, 'members\\[\'bin\'\\] was "blob" and is now "path"'),
        ({"keep": col("number") > 2}, r"keep was .*1.* and is now .*2"),
    ],
)
def test_a_changed_option_is_refused_by_name(tmp_path, change, message):
    options = {"members": {"bin": "blob"}, "keep": col("number") > 1}
    dm.write_webdataset(rows(range(4)), tmp_path, **options)
    before = contents(tmp_path)
    with pytest.raises(dm.McapError, match=message):
        dm.write_webdataset(rows(range(8)), tmp_path, **options | change)
    assert contents(tmp_path) == before


def test_a_udf_in_keep_is_no_change(tmp_path):
    for total in (4, 6):

        @daft.func(return_dtype=DataType.bool())
        def even(number):
            return number % 2 == 0

        write(rows(range(total)), tmp_path, keep=even(col("number")))
    assert len(row_ids(tmp_path)) == 3


@pytest.mark.filterwarnings("ignore:.*left for another try")
def test_options_may_change_while_the_folder_holds_no_work_and_tries_then_count_anew(tmp_path):
    for version in (1, 1, 2, 2):
        assert write(rows(range(1)), tmp_path, retry=daft.lit(True), version=version).count_rows() == 0
    assert write(rows(range(1)), tmp_path, retry=daft.lit(True), version=2).count_rows() == 1


def test_a_shard_of_unknown_origin_is_never_overwritten(tmp_path):
    (tmp_path / "shard-000000.tar").write_bytes(b"precious")
    with pytest.raises(dm.McapError, match=r"shard-000000\.tar: the folder has no record"):
        write(rows(range(2)), tmp_path)
    assert (tmp_path / "shard-000000.tar").read_bytes() == b"precious"


def test_a_rerun_opens_only_the_segments_that_no_journal_lists(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_SEGMENTS_PER_JOURNAL", 10)
    stage_only(monkeypatch, rows(range(33), batch=1), tmp_path)
    opened, file = [], LocalFolder.file
    monkeypatch.setattr(LocalFolder, "file", lambda self, name: opened.append(name) or file(self, name))
    assert unsettled(range(34), tmp_path) == [33]
    assert len(opened) == 3


@pytest.mark.parametrize("writer", ["webdataset", "annotations"])
def test_a_bucket_resumes_to_the_same_bytes_as_a_folder(tmp_path, monkeypatch, writer):
    s3 = shared_s3()
    out = s3.new_bucket() + "/out"
    stage_only(monkeypatch, rows(range(13)), out, writer, io_config=s3.io_config())
    assert unsettled(range(15), out, io_config=s3.io_config()) == [13, 14]
    files = write(rows(range(25)), out, writer, io_config=s3.io_config()).to_pydict()
    assert sorted(made) == list(range(13, 25))
    assert files["path"][0].startswith(f"{out}/")
    write(rows(range(25)), tmp_path, writer)
    assert {name: data for name, data in s3.contents(out).items() if "lease" not in name} == contents(tmp_path)


def test_ray_resumes_to_the_same_bytes_as_the_native_runner(tmp_path, monkeypatch):
    writers = ("webdataset", "annotations")
    for writer in writers:
        stage_only(monkeypatch, rows(range(8)), tmp_path / "ray" / writer, writer)
        write(rows(range(25)), tmp_path / "native" / writer, writer)

    def resume():
        row_keys._LARGEST_IN_A_PLAN = 5
        for writer in writers:
            write(rows(range(25)), tmp_path / "ray" / writer, writer)

    with RayCluster() as cluster:
        cluster.run(resume)
    assert contents(tmp_path / "ray") == contents(tmp_path / "native")


@pytest.mark.parametrize("writer", ["webdataset", "annotations"])
def test_a_folder_of_format_1_resumes(tmp_path, writer):
    """Rows 0 and 1 are packed, 2 is left out, 3 has failed twice, 4 is staged and journaled, and 5 is staged."""
    out = shutil.copytree(ROOT / "tests/stored/output_1" / writer, tmp_path / "out")
    assert unsettled(range(7), out) == [3, 6]
    files = write(rows(range(7)), out, writer, keep=col("number") != 2, retry=col("number") == 3).to_pydict()
    assert files["rows"] == [2, 4]
    if writer == "webdataset":
        blobs = [sample["bin"] for sample in read_samples(out)]
    else:
        blobs = daft.read_parquet(files["path"]).to_pydict()["blob"]
    assert sorted(blobs) == [bytes([number]) * (100 + number) for number in (0, 1, 3, 4, 5, 6)]


def test_a_folder_of_a_later_format_is_refused(tmp_path):
    write(rows(range(1)), tmp_path)
    (tmp_path / "_job/job.json").write_text('{"format": 3}')
    for call in (dm.skip_written, write):
        with pytest.raises(dm.McapError, match=r"format 3.*Upgrade daft-mcap"):
            call(rows(range(1)), tmp_path)
