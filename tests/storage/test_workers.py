"""Files in processes made by fork or spawn, after the parent has used them."""

import multiprocessing
import os
import signal

import pytest

from daft_mcap.storage import MissingFileError, fork_relay, open_file
from tests.support.forks import in_fork

RANGES = [(offset, 100) for offset in range(0, 300_000, 30_000)]
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def test_a_fork_reads_on_and_so_does_its_parent(store, content):
    file = open_file(f"{store.url}/a.mcap", store.options)
    wanted = [content[offset : offset + length] for offset, length in RANGES]
    begun = file.read_ranges(RANGES)
    assert next(begun) == wanted[0]
    assert in_fork(lambda: (list(begun), list(file.read_ranges(RANGES)))) == (wanted[1:], wanted)
    assert (list(begun), file.read(0, 100)) == (wanted[1:], wanted[0])


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_fork_gets_our_errors_and_outlives_its_relay(store, content):
    file = open_file(f"{store.url}/a.mcap", store.options)
    file.read(0, 1)

    def work():
        with pytest.raises(MissingFileError, match="absent"):
            open_file(f"{store.url}/absent", store.options).read(0, 1)
        os.kill(fork_relay._relay()._process.pid, signal.SIGKILL)
        fork_relay._relay()._process.wait()
        return file.read(0, 4)

    assert in_fork(work) == content[:4]


@pytest.mark.parametrize("store", ["s3", "hf"], indirect=True)
def test_a_spawned_worker_reads(store, content):
    file = open_file(f"{store.url}/a.mcap", store.options)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(file.tail, [9]) == content[-9:]
