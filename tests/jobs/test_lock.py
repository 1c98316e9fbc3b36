import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import daft_mcap as dm
from daft_mcap.jobs import lock
from daft_mcap.jobs.output import open_output
from tests.support.s3_server import shared_s3
from tests.support.writer_jobs import rows, write

HOLDER = """
import sys
from daft_mcap.jobs.lock import exclusive
from daft_mcap.storage.local import LocalFolder
with exclusive(LocalFolder(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setattr(lock, "LEASE_S", 2.0)
    return open_output(shared_s3().new_bucket(), shared_s3().io_config())


def test_a_second_job_is_refused_until_the_first_is_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        with pytest.raises(dm.McapError, match="another job is writing here"):
            write(rows(range(2)), tmp_path)
        holder.kill()
    assert write(rows(range(2)), tmp_path).count_rows() == 1


def test_a_second_job_in_the_same_process_is_refused(tmp_path):
    with lock.exclusive(open_output(tmp_path, None)), pytest.raises(dm.McapError, match="another job"):
        write(rows(range(2)), tmp_path)


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(dm.McapError, match="out: cannot write here"):
        write(rows(range(2)), tmp_path / "out")


def test_a_lease_holds_while_it_is_renewed_and_is_free_once_given_back(bucket):
    with lock.exclusive(bucket) as check_held:
        with pytest.raises(dm.McapError, match="another job"), lock.exclusive(bucket):
            pass
        check_held()
    with lock.exclusive(bucket):
        assert len(list(bucket.list())) == 1


def test_of_several_jobs_one_takes_over_a_dead_lease(bucket):
    bucket.put("_job/lease/000000007", b'{"lasts_s": 0.3, "beat": 4}')
    with ExitStack() as held, ThreadPoolExecutor(4) as pool:
        tries = [pool.submit(held.enter_context, lock.exclusive(bucket)) for _ in range(4)]
        assert sorted(type(done.exception()).__name__ for done in tries) == ["FolderBusyError"] * 3 + ["NoneType"]


def test_a_job_that_lost_its_lease_may_not_publish(bucket):
    with lock.exclusive(bucket) as check_held:
        bucket.put("_job/lease/000000001", b'{"lasts_s": 30, "beat": 0}')
        with pytest.raises(dm.McapError, match="another job"):
            check_held()
