"""The promises of `Folder`, on disk and on a real S3 server."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from daft_mcap.io_config import storage_options
from daft_mcap.storage import FileChangedError, MissingFileError, StorageOptions, open_file, open_folder
from tests.support.listing import list_files
from tests.support.s3_server import S3Server, shared_s3
from tests.support.web_server import WebServer, first, one_in


@pytest.fixture(params=["local", "s3"])
def out(request, tmp_path):
    if request.param == "local":
        return open_folder(str(tmp_path / "out"), StorageOptions())
    return open_folder(f"{shared_s3().new_bucket()}/out", storage_options(shared_s3().io_config()))


@pytest.fixture
def flaky():
    with WebServer(upstream=shared_s3().url) as front:
        yield front, open_folder(shared_s3().new_bucket(), storage_options(front.io_config(retry_initial_backoff_ms=1)))


def test_what_is_put_can_be_listed_read_and_deleted(out):
    files = {"a": b"1", "ab/c": b"", "a b/é+#%41[x]": b"333"}
    assert list(out.list()) == []
    for name, data in files.items():
        out.put(name, memoryview(data))
    assert dict(out.list()) == {name: len(data) for name, data in files.items()}
    assert (dict(out.list("ab")), dict(out.list("ab/"))) == ({"ab/c": 0}, {"ab/c": 0})
    assert {name: out.get(name) for name in files} == {name: out.file(name).tail(9) for name in files} == files
    out.delete(["a", "absent", "a b/é+#%41[x]"])
    assert (dict(out.list()), out.get("a")) == ({"ab/c": 0}, None)
    with pytest.raises(MissingFileError):
        out.file("a").read(0, 1)


def test_parts_may_come_from_the_same_folder(out):
    out.put("part", b"ab")
    out.put("whole", (out.get("part") for _ in range(3)))
    assert out.get("whole") == b"ababab"


def test_a_put_that_fails_midway_leaves_the_old_file(out):
    out.put("shard", b"old")
    with pytest.raises(ZeroDivisionError):
        out.put("shard", (bytes(1 // count) for count in (1, 0)))
    assert (out.get("shard"), dict(out.list())) == (b"old", {"shard": 3})


def test_one_of_racing_writers_wins(out):
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda number: out.put_new("plan", bytes([number])), range(8)))
    assert (sum(won), out.get("plan")) == (1, bytes([won.index(True)]))


def test_a_file_that_is_put_again_is_not_read_on(out):
    out.put("a", b"first")
    file = out.file("a")
    file.read(0, 1)
    out.put("a", b"second")
    with pytest.raises(FileChangedError):
        file.read(1, 1)


def test_a_large_upload_outlasts_faults(flaky):
    front, out = flaky
    front.fault = one_in(2, [503, "reset", 429])
    data = random.Random(0).randbytes(1 << 20)
    out.put("shard", [data] * 20)
    assert shared_s3().contents(out.path) == {"shard": data * 20}


def test_a_writer_whose_answer_was_lost_still_knows_that_it_won(flaky):
    front, out = flaky
    front.fault = first("reset")
    assert out.put_new("plan", b"mine")
    front.fault = first("reset")
    assert not out.put_new("plan", b"theirs")


def test_a_presigned_url_reads_and_its_path_is_bare():
    s3 = shared_s3()
    s3.put(url := f"{s3.new_bucket()}/a b.mcap", b"hello")
    file = open_file(s3.presign(url), StorageOptions())
    assert (file.size, file.read(1, 3), file.path) == (5, b"ell", url.replace("s3:/", s3.url).replace(" ", "%20"))


def test_moto_serves_too_and_folder_markers_are_not_files():
    with S3Server("moto") as s3:
        bucket = s3.new_bucket()
        for key in ("run/", "run/day/", "run/day/a.mcap"):
            s3.put(f"{bucket}/{key}", b"")
        files = list_files(f"{bucket}/run", storage_options(s3.io_config()))
    assert [file.path for file in files] == [f"{bucket}/run/day/a.mcap"]
