"""What planning learned is kept, and never outlives its file."""

import os
import resource
import shutil
import signal
import sqlite3
import time
import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import zstandard

import daft_mcap as dm
from daft_mcap.container import Location, Settings, open_recording, plan_cache, plan_store
from daft_mcap.container.facts import export_plans, load_facts, save_facts
from daft_mcap.container.plan_cache import PlanCache
from daft_mcap.runtime import cache
from daft_mcap.runtime.release import release_of
from daft_mcap.scan.arguments import scan_options
from daft_mcap.scan.episodes import open_catalog
from daft_mcap.storage import StorageOptions, local
from daft_mcap.storage.remote import FileVersion, RemoteFile
from daft_mcap.work import measure
from tests.support.bags import write_bag
from tests.support.forks import in_fork
from tests.support.recordings import T0, Topic, blobs, damage, write
from tests.support.s3_server import SECRET
from tests.support.stores import isolate, serve

STORED = Path(__file__).parents[1] / "stored"
SIDECARS = ["{stem}.labels.mcap"]


@pytest.fixture(autouse=True)
def store_file(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    monkeypatch.setenv("DAFT_MCAP_PLANS", str(tmp_path / "plans"))
    return plan_store.plan_folder() / plan_store.FILE_NAME


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "fleet").mkdir()
    for name in "abc":
        write(folder / f"{name}.mcap", blobs(f"/{name}", 40), metadata=[("robot", {"id": name})], chunk_size=200)
    write(folder / "a.labels.mcap", blobs("/label", 2))
    return folder


def planned(paths, storage=None, wait=True, **options):
    """The recordings, and how many files were opened for them. As in a new process, nothing is in memory."""
    cache("recordings").clear()
    time.sleep(0.06 * wait)
    with measure() as done:
        catalog = open_catalog(paths, scan_options(storage or StorageOptions(), sidecars=SIDECARS, **options))
    return catalog.recordings, done["summaries"]


def described(recordings):
    return [
        vars(one)
        | {"settings": None, "stamp": None, "chunks": one.chunks.tolist()}
        | {"parts": [(described_index(p.index), p.channel_ids, p.index_lengths.tolist()) for p in one.parts]}
        for one in recordings
    ]


def described_index(index):
    spans = {name: None if (own := getattr(index, name)) is None else list(own) for name in ("metadata", "attachments")}
    return replace(index, file=(index.file.path, index.file.size), **spans)


def test_a_second_run_opens_no_file_and_plans_and_warns_as_the_first(folder):
    write_bag(folder / "bag")
    write(folder / "loose.mcap", blobs("/a", 9), use_chunking=False, attachments=[("x", "text/plain", T0, b"x")])
    write(folder / "empty.mcap")
    (folder / "cut.mcap").write_bytes((folder / "b.mcap").read_bytes()[:1500])
    (folder / "packed.mcap.zstd").write_bytes(zstandard.compress((folder / "b.mcap").read_bytes()))
    runs = []
    for _ in range(2):
        with pytest.warns(dm.McapWarning, match="cut short") as caught:
            recordings, opened = planned(folder)
        runs.append((opened, described(recordings), [str(one.message) for one in caught]))
    assert [opened for opened, *_ in runs] == [11, 0]
    assert runs[0][1:] == runs[1][1:]


def test_only_new_and_changed_files_are_opened_again(folder):
    planned(folder)
    write(folder / "b.mcap", blobs("/x", 40), metadata=[("robot", {"id": "x"})], chunk_size=200, compression="NONE")
    planned(folder)
    before = (folder / "b.mcap").stat()
    write(folder / "b.mcap", blobs("/y", 40), metadata=[("robot", {"id": "y"})], chunk_size=200, compression="NONE")
    os.utime(folder / "b.mcap", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (folder / "b.mcap").stat().st_size == before.st_size
    write(folder / "c.labels.mcap", blobs("/new", 2))
    (folder / "a.labels.mcap").unlink()
    recordings, opened = planned(folder)
    assert [[one.topic for one in own.channels.values()] for own in recordings] == [["/a"], ["/y"], ["/c", "/new"]]
    assert opened == 2


def test_a_second_run_reads_nothing_of_bags_and_sees_a_changed_list_of_splits(tmp_path):
    splits = write_bag(tmp_path / "bags/whole")
    write_bag(tmp_path / "bags/killed", metadata=False)
    first = described(planned(tmp_path / "bags")[0])
    with mock.patch.object(local.LocalFile, "read", side_effect=AssertionError):
        assert described(planned(tmp_path / "bags")[0]) == first
    metadata = tmp_path / "bags/whole/metadata.yaml"
    metadata.write_text(f"rosbag2_bagfile_information:\n  relative_file_paths: [{splits[0].name}, {splits[1].name}]")
    assert [len(one.splits) for one in planned(tmp_path / "bags")[0]] == [3, 2, 1]


def test_a_file_that_could_still_change_unseen_is_not_kept(folder):
    with mock.patch.multiple(local, _TICK_NS=60 * 10**9, _COARSE_TICK_NS=60 * 10**9):
        assert [planned(folder, wait=False)[1] for _ in range(2)] == [4, 4]


def test_other_limits_another_release_and_damage_are_met_again(folder, monkeypatch):
    planned(folder)
    with pytest.raises(dm.McapError, match="max_summary_bytes"):
        planned(folder, limits=dm.Limits(max_summary_bytes=100))
    monkeypatch.setattr(plan_cache, "RELEASE", "99")
    assert planned(folder)[1] == 4
    path = Path(damage(write(folder / "d.mcap", blobs("/d", 40), chunk_size=200), T0))
    path.write_bytes(path.read_bytes()[:1500])
    for _ in range(2):
        with pytest.warns(dm.McapWarning) as caught:
            assert planned(path, on_error="skip")[1] == 1
        assert "is damaged" in str(caught[0].message)
    with pytest.raises(dm.McapError, match="is damaged"):
        planned(path)


def test_any_change_of_the_code_is_another_release_and_its_place_is_not(tmp_path):
    copy = shutil.copytree(Path(dm.__file__).parent, tmp_path / "copy", ignore=shutil.ignore_patterns("*.pyc"))
    assert release_of(copy) == plan_cache.RELEASE
    with (copy / "container/rebuild.py").open("a") as source:
        source.write("_LOOSE_RUN_BYTES = 1")
    assert release_of(copy) != plan_cache.RELEASE


def test_a_file_that_may_no_longer_be_read_is_left_out_as_on_a_first_run(folder, monkeypatch):
    def open_unless_refused(path, *rest, **more):
        if path == refused:
            raise PermissionError(13, "Permission denied")
        return open(path, *rest, **more)

    planned(folder)
    refused = str(folder / "b.mcap")
    monkeypatch.setattr(os, "access", lambda path, *_, **__: path != refused)
    monkeypatch.setattr(local, "open", open_unless_refused, raising=False)
    with pytest.warns(dm.McapWarning, match=r"b\.mcap: cannot read it: Permission denied"):
        assert [one.name for one in planned(folder, on_error="skip")[0]] == ["a.mcap", "c.mcap"]


@pytest.mark.parametrize("kind", ["s3", "gs", "az", "hf"])
def test_a_second_run_on_a_store_only_lists_and_nothing_secret_is_kept(folder, monkeypatch, store_file, kind):
    with serve(kind, folder, monkeypatch) as served:
        first = described(planned(served.url, served.options)[0])
        served.server.reset()
        assert described(planned(served.url, served.options)[0]) == first
        assert not [one for one in served.server.requests if one.path.endswith(".mcap")]
        assert planned([f"{served.url}/{name}.mcap" for name in "abc"], served.options)[1] == 0
        write(folder / "b.mcap", blobs("/x", 3))
        assert planned(served.url, served.options)[1] == 1
        with serve(kind, folder, monkeypatch) as other:
            assert planned(other.url, other.options)[1] == 4
    assert not [word for word in (SECRET, "fleet", "127.0.0.1") if word.encode() in store_file.read_bytes()]


@pytest.mark.parametrize("may_list", [True, False])
def test_a_second_run_over_many_urls_checks_their_versions_by_listing_them(folder, monkeypatch, may_list):
    for number in range(20):
        os.link(folder / "b.mcap", folder / f"copy{number}.mcap")
    with serve("s3", folder, monkeypatch) as served:
        urls = [f"{served.url}/copy{number}.mcap" for number in range(20)]
        options = scan_options(served.options)
        open_catalog(urls, options)
        (folder / "copy7.mcap").unlink()
        write(folder / "copy7.mcap", blobs("/x", 3))
        served.server.reset()
        served.server.fault = lambda request: None if may_list or "list-type" not in request.query else 403
        with measure() as done:
            topics = [one.channels[1].topic for one in open_catalog(urls, options).recordings]
        assert (done["summaries"], topics) == (1, ["/b"] * 7 + ["/x"] + ["/b"] * 12)
        assert len(served.server.requests) == (2 if may_list else 22)


def test_nothing_is_kept_without_a_validator(folder, monkeypatch):
    with serve("http", folder, monkeypatch) as served:
        assert [planned(f"{served.url}/b.mcap", served.options)[1] for _ in range(2)] == [1, 1]
    tags = ["", "1700000000", "Thu, 01 Jan 2026 00:00:00 GMT"]
    assert [RemoteFile(mock.Mock(), "a", FileVersion(9, tag)).validator for tag in tags] == [None] * 3


@pytest.mark.parametrize("harm", ["flipped", "cut", "other file", "no schemas"])
def test_a_damaged_store_gives_the_true_plans_and_heals(folder, store_file, harm):
    expected = described(planned(folder)[0])
    data = store_file.read_bytes()
    if harm == "no schemas":
        with closing(sqlite3.connect(store_file)) as database, database:
            database.execute("DELETE FROM entries WHERE length(value) = 0")
    else:
        spoiled = {"flipped": data.replace(T0.to_bytes(8, "little"), bytes(8)), "cut": data[:5000]}
        store_file.write_bytes(spoiled.get(harm, b"text" * 3000))
    runs = [planned(folder, wait=False) for _ in range(3)]
    assert [described(recordings) for recordings, _ in runs] == [expected] * 3
    assert (runs[0][1], runs[2][1]) == (4, 0)


def test_a_store_that_is_off_locked_full_or_open_to_others_is_passed_over(folder, store_file, monkeypatch):
    planned(folder)
    assert store_file.parent.stat().st_mode & 0o777 == 0o700
    with warnings.catch_warnings():
        warnings.simplefilter("error", dm.McapWarning)
        for setting in ("off", str(folder / "a.mcap" / "below a file")):
            with mock.patch.dict(os.environ, DAFT_MCAP_PLANS=setting):
                assert [planned(folder, wait=False)[1] for _ in range(2)] == [4, 4]
        store_file.parent.chmod(0o777)
        assert planned(folder, wait=False)[1] == 4
        store_file.parent.chmod(0o700)

        def on_a_full_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))
            return [planned(folder, limits=dm.Limits(max_record_bytes=10**6))[1] for _ in range(2)]

        assert in_fork(on_a_full_disk) == [4, 4]
        assert planned(folder, wait=False)[1] == 0
        monkeypatch.setattr(plan_store, "_BUSY_S", 0.01)
        with closing(sqlite3.connect(store_file)) as database:
            database.execute("BEGIN EXCLUSIVE")
            assert planned(folder, wait=False)[1] == 4


def test_the_store_is_bounded_and_takes_many_processes_at_once(store_file, monkeypatch):
    def fill(name):
        for batch in range(10):
            plan_store.put_many({f"{name} {batch} {n}".encode(): bytes([n]) * 2000 for n in range(10)})

    children = [os.fork() or os._exit(fill(name) or 0) for name in "abc"]
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 3
    keys = [f"{name} {batch} 7".encode() for name in "abc" for batch in range(10)]
    assert plan_store.get_many(keys) == dict.fromkeys(keys, b"\7" * 2000)
    store_file.unlink()
    monkeypatch.setattr(plan_store, "MOST_BYTES", 100_000)
    fill("a")
    assert store_file.stat().st_size < 160_000
    assert list(plan_store.get_many([b"a 0 7", b"a 9 7"])) == [b"a 9 7"]


def test_a_schema_that_files_share_is_kept_once(tmp_path, store_file):
    schema = os.urandom(50_000)
    paths = [write(tmp_path / f"{n}.mcap", Topic(f"/{n}", [(T0, b"")], schema_data=schema)) for n in range(10)]
    planned(paths)
    assert store_file.stat().st_size < 2 * len(schema)


def test_facts_last_until_any_file_of_the_recording_changes_and_can_be_carried_over(folder, store_file):
    pairs = [(one, "rate") for one in planned(folder)[0]]
    save_facts((*pair, pair[0].name.encode()) for pair in pairs)
    carried = export_plans([one for one, _ in pairs], pairs)
    store_file.unlink()
    plan_store.put_many(carried)
    write(folder / "a.labels.mcap", blobs("/label", 3))
    recordings, opened = planned(folder)
    assert (opened, load_facts([(one, "rate") for one in recordings])) == (1, [None, b"b.mcap", b"c.mcap"])
    assert load_facts([(recordings[1], "another")]) == [None]


def stored_recordings():
    """As if the stored recordings lay at a fixed path, and never changed."""
    files = []
    for name in ("reading_1.mcap", "reading_1_unindexed.mcap"):
        content = local.LocalFile(str(STORED / name))
        fixed = {"path": f"/{name}", "origin": "", "validator": "1", "remote": False, "size": content.size}
        files.append(mock.Mock(read=content.read, tail=content.tail, **fixed))
    with mock.patch.object(plan_cache, "RELEASE", "0.1.0"), measure() as done:
        known = PlanCache(files, settings := Settings())
        recordings = [open_recording(Location(file.path, (file,)), settings, known=known) for file in files]
        known.save()
    return described(recordings), done["summaries"]


def test_a_store_of_version_1_opens(store_file):
    expected, _ = stored_recordings()
    shutil.copy(STORED / "plans_1.sqlite", store_file)
    cache("recordings").clear()
    assert stored_recordings() == (expected, 0)
