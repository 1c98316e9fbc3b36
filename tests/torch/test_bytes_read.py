"""What an epoch reads of the recordings, with no `FrameCache`. A web server counts for all workers together."""

import copy
import gc
import multiprocessing
import os
import random
import signal
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from weakref import WeakValueDictionary

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader

import daft_mcap as dm
from daft_mcap import runtime
from daft_mcap.container.fetch import chunk_cache
from daft_mcap.torch import BlockShuffle, McapIterableDataset, McapMapDataset, NoShuffle, SampleShuffle, scratch
from daft_mcap.torch.look_ahead import LookAhead
from daft_mcap.work import measure
from tests.support.cache_job import assert_same, in_order, shuffled
from tests.support.cameras import ros_image
from tests.support.pictures import numbered, picture
from tests.support.recordings import CAMERA, Topic, damage, write
from tests.support.training import (
    FIELDS,
    NUMBERS,
    STATE,
    camera_topic,
    key,
    keys,
    shown,
    state_topic,
    tick,
    tick_of,
    write_episode,
)
from tests.support.web_server import WebServer

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
ACTIONS = {"actions": dm.NumericField(STATE, "position", offsets=range(50))}


@pytest.fixture(autouse=True)
def small_caches(monkeypatch):
    """As for recordings that are far larger than memory: a forked worker keeps one chunk and one page."""
    budget, small = runtime.caches.budget, ("local_chunks", "remote_chunks", "sample_pages")
    list(map(runtime.cache, small))
    monkeypatch.setattr(runtime.caches, "budget", lambda name: 1 if name in small else budget(name))


def filler(count, size=300):
    return Topic("/filler", [(tick(n), random.Random(n).randbytes(size)) for n in range(count)])


def camera(codec):
    if codec != "raw":
        return camera_topic(numbered(codec, 120))
    images = [ros_image("cdr", picture(n, (16, 48)).tobytes(), "rgb8", 16, 48, 144) for n in range(120)]
    return Topic(CAMERA, [(tick(n), payload) for n, (_, payload) in enumerate(images)], images[0][0], "cdr")


def size_of(folder):
    return sum(path.stat().st_size for path in Path(folder).glob("*.mcap"))


def epoch(dataset, **options):
    """Its ticks, after a check of its actions."""
    batches = list(DataLoader(dataset, 40, num_workers=2, multiprocessing_context="fork", **options))
    ticks = torch.tensor([tick_of({"time": time}) for batch in batches for time in batch["time"]])
    expected = (ticks[:, None] + torch.arange(50)).clamp(max=ticks.max()) + 0.5
    assert torch.equal(torch.cat([batch["actions"][..., 0] for batch in batches]), expected)
    return ticks.tolist(), batches


@pytest.mark.parametrize(
    ("codec", "chunk_size", "compression", "shuffle"),
    [
        ("jpeg", 1 << 13, "ZSTD", BlockShuffle()),
        ("jpeg", 1 << 16, "NONE", BlockShuffle(20)),
        ("h264", 1 << 11, "LZ4", BlockShuffle()),
        ("h264", 1 << 15, "ZSTD", BlockShuffle()),
        ("raw", 1 << 13, "NONE", BlockShuffle(4)),
        ("raw", 1 << 17, "ZSTD", BlockShuffle()),
    ],
)
def test_an_epoch_of_blocks_reads_its_files_about_once(tmp_path, codec, chunk_size, compression, shuffle):
    write(tmp_path / "ep.mcap", camera(codec), state_topic(120), chunk_size=chunk_size, compression=compression)
    fields = ACTIONS | {"image": dm.VideoField(CAMERA, offsets=[-6, 0])}
    with WebServer(tmp_path) as server:
        dataset = McapIterableDataset(f"{server.url}/ep.mcap", fields, 30, shuffle=shuffle)
        server.reset()
        ticks, batches = epoch(dataset)
        assert server.bytes_sent < 1.1 * size_of(tmp_path)
    assert sorted(ticks) == list(range(120))
    pairs = [list(map(shown, pair)) for batch in batches for pair in batch["image"]]
    assert pairs == [[n - 6 if n >= 6 else n, n] for n in ticks]


def test_in_order_a_block_takes_over_the_chunks_that_the_last_one_read_ahead(tmp_path):
    path = write(tmp_path / "ep.mcap", camera_topic(numbered("jpeg", 120) * 5), state_topic(600), chunk_size=1 << 13)
    dataset = McapIterableDataset(path, FIELDS | ACTIONS, 30, shuffle=NoShuffle())
    runtime.cache("local_chunks").clear()
    with measure() as work:
        assert list(map(tick_of, dataset)) == list(range(600))
    assert work["chunks"] == len(dataset._source.catalog.episodes[0].recording.chunks)


@pytest.mark.parametrize(
    "make",
    [
        McapMapDataset,
        McapIterableDataset,
        *(partial(McapIterableDataset, shuffle=one) for one in (SampleShuffle(), NoShuffle())),
    ],
    ids=["map", "blocks", "samples", "in order"],
)
def test_joints_alone_read_their_files_once_in_any_order_and_new_workers_read_nothing(tmp_path, make):
    for name in "abc":
        write(tmp_path / f"{name}.mcap", state_topic(100), filler(100), chunk_size=1 << 13)
    with WebServer(tmp_path) as server:
        dataset = make([f"{server.url}/{name}.mcap" for name in "abc"], ACTIONS, 30)
        for most in (1.05, 0.001):
            server.reset()
            ticks, _ = epoch(dataset, **({"shuffle": True} if make is McapMapDataset else {}))
            assert sorted(ticks) == sorted([*range(100)] * 3)
            assert server.bytes_sent < most * size_of(tmp_path)


def test_with_no_room_for_their_messages_joints_are_kept_as_pages_of_long_stretches(tmp_path, monkeypatch):
    monkeypatch.setattr("daft_mcap.torch.reuse._WITHOUT_CAMERAS", (0, 0))
    write(tmp_path / "ep.mcap", state_topic(1800), filler(1800, 100), chunk_size=1 << 13)
    with WebServer(tmp_path) as server:
        dataset = McapMapDataset(f"{server.url}/ep.mcap", ACTIONS, 30)
        server.reset()
        assert sorted(epoch(dataset, shuffle=True)[0]) == list(range(1800))
        assert server.bytes_sent < 1.2 * size_of(tmp_path)


def test_with_no_room_for_pictures_actions_cost_at_most_one_more_read(tmp_path, monkeypatch):
    monkeypatch.setattr("daft_mcap.torch.reuse._WITH_CAMERAS", (0, 1))
    # Blocks that are read at the same moment share a fetch, which would leave the count to chance.
    monkeypatch.setattr("daft_mcap.torch.block_queues._REMOTE_THREADS", 1)
    write(tmp_path / "ep.mcap", camera("jpeg"), state_topic(120), chunk_size=1 << 13)
    sent = []
    with WebServer(tmp_path) as server:
        for fields in (FIELDS, FIELDS | ACTIONS):
            dataset = McapIterableDataset(f"{server.url}/ep.mcap", fields, 30, shuffle=BlockShuffle(15, 30))
            server.reset()
            batches = DataLoader(dataset, 40, num_workers=1, multiprocessing_context="fork")
            assert sorted(shown(image) for batch in batches for image in batch["image"]) == list(range(120))
            sent.append(server.bytes_sent / size_of(tmp_path))
    assert 1.2 < sent[0] <= sent[1] < sent[0] + 1


def test_a_single_sample_reads_only_its_own_chunks(tmp_path):
    path = write(tmp_path / "ep.mcap", state_topic(900), filler(900), chunk_size=1 << 13)
    dataset = McapMapDataset(path, NUMBERS, 30)
    with measure() as work:
        assert dataset[400]["state"][0] == 400.5
    assert work["chunks"] <= 2


def test_spawned_workers_share_one_file_for_several_datasets(tmp_path):
    paths = [write(tmp_path / f"{name}.mcap", state_topic(60)) for name in "ab"]
    both = ConcatDataset([McapMapDataset(path, NUMBERS, 30) for path in paths])
    (batch,) = DataLoader(both, 120, num_workers=1, multiprocessing_context="spawn")
    runtime.cache("local_chunks").clear()
    with measure() as work:
        assert [both[n]["state"].tolist() for n in range(120)] == batch["state"].tolist()
    assert not work


@pytest.mark.parametrize("limit", ["0", "3KB", "40KB", "1GB"])
def test_samples_are_the_same_with_any_room(tmp_path, monkeypatch, limit):
    path = write_episode(tmp_path / "ep.mcap", 60, bframes=2)
    fields = FIELDS | ACTIONS
    expected = {row["time"]: row for row in in_order(McapMapDataset(path, fields, 30))}
    assert [shown(one["image"]) for one in expected.values()] == list(range(60))
    monkeypatch.setenv("DAFT_MCAP_SCRATCH", limit)
    assert_same(shuffled(McapMapDataset(path, fields, 30), batch=12), list(expected.values()))
    samples = list(McapIterableDataset(path, fields, 30))
    assert_same(samples, [expected[sample["time"]] for sample in samples])


def test_a_bad_limit_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DAFT_MCAP_SCRATCH", "lots")
    with pytest.raises(ValueError, match="DAFT_MCAP_SCRATCH must be a size"):
        McapMapDataset(write(tmp_path / "ep.mcap", state_topic(5)), NUMBERS, 30)


def test_a_full_disk_costs_only_time(tmp_path, monkeypatch):
    dataset, pwrite, left = McapMapDataset(write_episode(tmp_path / "ep.mcap", 40), FIELDS, 30), os.pwrite, [7]

    def limited(descriptor, data, offset):
        left[0] -= 1
        return pwrite(descriptor, data if left[0] > 0 else data[: len(data) // 2], offset)

    monkeypatch.setattr(os, "pwrite", limited)
    assert [(shown(one["image"]), int(one["state"][0])) for one in shuffled(dataset)] == [(n, n) for n in range(40)]
    assert left[0] < 0


@pytest.mark.parametrize("remote", [False, True])
def test_a_recording_that_changes_between_epochs_is_an_error_though_all_of_it_is_kept(tmp_path, remote):
    write(tmp_path / "ep.mcap", state_topic(40))
    with WebServer(tmp_path) as server:
        dataset = McapMapDataset(f"{server.url if remote else tmp_path}/ep.mcap", NUMBERS, 30)
        shuffled(dataset)
        write(tmp_path / "ep.mcap", state_topic(50))
        with pytest.raises(dm.McapError, match="the file changed"):
            dataset[3]


def test_a_damaged_chunk_is_an_error_for_its_own_samples_alone_however_often_they_are_asked_for(tmp_path):
    path = write(tmp_path / "ep.mcap", state_topic(200), filler(200), chunk_size=1 << 12)
    dataset, written = McapMapDataset(path, NUMBERS, 30), os.stat(path).st_mtime_ns
    os.utime(damage(path, tick(150)), ns=(written, written))
    runtime.cache("local_chunks").clear()
    for _ in range(3):
        assert dataset[110]["state"][0] == 110.5
        with pytest.raises(dm.McapError, match="is damaged"):
            dataset[150]


def test_the_file_has_no_name_and_goes_with_its_last_dataset(tmp_path, monkeypatch):
    path = write(tmp_path / "ep.mcap", state_topic(40), filler(40))
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path / "temporary"))
    monkeypatch.setenv("DAFT_MCAP_SCRATCH", "77MB")
    folder.mkdir()
    shuffled(dataset := McapMapDataset(path, NUMBERS, 30))
    status = os.fstat(descriptor := dataset._source.reuse.kept.file._descriptor)
    assert status.st_size and not status.st_nlink
    del dataset
    gc.collect()
    assert descriptor not in scratch._open_files() and not list(folder.iterdir())


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A temporary folder of 64 MiB, whose `used` bytes a test may raise."""
    disk, files = SimpleNamespace(folder=tmp_path / "temporary", used=0), WeakValueDictionary()

    def status(_):
        own = sum(os.fstat(descriptor).st_blocks * 512 for descriptor in files)
        free = (64 << 20) - disk.used - own
        return SimpleNamespace(f_bavail=free, f_bfree=free, f_blocks=64 << 20, f_frsize=1)

    disk.folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(disk.folder))
    monkeypatch.setattr(scratch, "_open_files", lambda: files)
    monkeypatch.setattr(os, "statvfs", status)
    monkeypatch.setattr(os, "fstatvfs", status)
    return disk


@pytest.mark.parametrize(
    ("in_memory", "has_other", "given", "folder", "limit"),
    [
        (False, True, "", "temporary", 16 << 30),
        (True, True, "", "large", 16 << 30),
        (True, False, "", "temporary", 256 << 20),
        (True, False, "1GiB", "temporary", 1 << 30),
    ],
)
def test_by_default_the_file_takes_little_of_a_folder_in_memory(
    tmp_path, monkeypatch, disk, in_memory, has_other, given, folder, limit
):
    mounts = {"/": "tmpfs", str(tmp_path): "ext4", str(disk.folder): "tmpfs" if in_memory else "xfs"}
    listed = [SimpleNamespace(mountpoint=path, fstype=kind) for path, kind in mounts.items()]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: listed)
    monkeypatch.setattr("daft_mcap.temporary._LARGE_FILES", {str(disk.folder): str(tmp_path / "large")})
    monkeypatch.setenv("DAFT_MCAP_SCRATCH", given)
    if has_other:
        (tmp_path / "large").mkdir()
    file = scratch.open_scratch()
    assert (Path(os.readlink(f"/proc/self/fd/{file._descriptor}")).parent.name, file.most_bytes) == (folder, limit)


def test_the_files_of_datasets_made_one_after_another_take_a_quarter_of_the_disk_in_all(disk):
    files, taken = [], 0
    for _ in range(5):
        files.append(scratch.open_scratch())
        while files[-1].put(scratch.tag_of(taken), [bytes(1 << 20)]):
            taken += 1
    assert taken == 15


def test_no_frame_is_left_for_a_coming_sample_once_a_checkpoint_has_taken_the_room(tmp_path, disk, monkeypatch):
    leave, left = LookAhead._leave, []

    def watched(self, sample, name, row):
        leave(self, sample, name, row)
        left.append(self._is_left(sample, name))

    monkeypatch.setattr(LookAhead, "_leave", watched)
    dataset = McapIterableDataset(write_episode(tmp_path / "ep.mcap", 60), FIELDS, 30, shuffle=SampleShuffle())
    samples = iter(dataset)
    given = [next(samples)]
    disk.used, before = 32 << 20, len(left)
    given += samples
    assert set(left[:before]) == {True} and set(left[before:]) == {False}
    assert sorted((shown(one["image"]), int(one["state"][0])) for one in given) == [(n, n) for n in range(60)]


def test_an_abandoned_pass_writes_nothing_when_it_is_collected(tmp_path, monkeypatch):
    """By then its descriptor is closed, and may be another file's."""
    dataset = McapIterableDataset(write_episode(tmp_path / "ep.mcap", 60), FIELDS, 30, shuffle=SampleShuffle())
    next(samples := iter(dataset))
    monkeypatch.setattr(scratch.Scratch, "write", lambda _, offset, parts: written.append(offset))
    written, ring = [], scratch.tag_of(dataset._source.reuse.kept.token, "ring", dataset._progress.worker)
    start = dataset._source.reuse.kept.file.find(ring).offset
    del samples
    gc.collect()
    assert start not in written


def test_copies_and_a_resumed_pass_give_the_same_samples(tmp_path):
    dataset = McapIterableDataset(write_episode(tmp_path / "ep.mcap", 60), FIELDS, 30, shuffle=SampleShuffle())
    dataset.set_epoch(0)
    samples = iter(dataset)
    list(islice(samples, 17))
    state, rest = dataset.state_dict(), list(samples)
    assert [shown(one["image"]) for one in rest] == list(map(tick_of, rest))
    torch.save(dataset, tmp_path / "saved")
    for other in (dataset, copy.deepcopy(dataset), torch.load(tmp_path / "saved", weights_only=False)):
        other.load_state_dict(state)
        assert_same(list(other), rest)


def test_a_chunk_that_is_kept_stays_in_no_workers_memory(tmp_path):
    dataset = McapMapDataset(write(tmp_path / "ep.mcap", state_topic(40), filler(40)), NUMBERS, 30)
    opened, key = chunk_cache(dataset._source.catalog.episodes[0].recording)
    assert dataset[3]["state"][0] == 3.5 and opened.get((key, 0)) is None


def test_a_killed_workers_claim_holds_nobody_up():
    file, tag = scratch.open_scratch(), scratch.tag_of("killed")

    def job():
        with file.claims([tag]) as own:
            os.kill(os.getpid(), signal.SIGKILL if own else signal.SIGTERM)

    (process := multiprocessing.get_context("fork").Process(target=job)).start()
    process.join()
    with file.claims([tag]) as own, file.claims([tag]) as again:
        assert (process.exitcode, own, again) == (-signal.SIGKILL, {tag}, set())


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
@pytest.mark.parametrize(
    ("episode", "options"),
    [
        ({}, {}),
        ({"bframes": 2}, {"offsets": [-12, 0, 1], "resize": (32, 48)}),
        ({"lost": [14]}, {"output_format": "yuv420p", "offsets": [-1, 0], "default": 0}),
    ],
)
def test_under_sample_shuffle_one_pass_serves_the_coming_samples_of_its_gop(tmp_path, monkeypatch, episode, options):
    path = write_episode(tmp_path / "ep.mcap", 60, **episode)
    make = partial(McapIterableDataset, path, NUMBERS | {"image": dm.VideoField(CAMERA, **options)}, 30)
    with measure() as ahead:
        samples = list(make(shuffle=SampleShuffle(), include_times=True))
    monkeypatch.setenv("DAFT_MCAP_SCRATCH", "0")
    with measure() as alone:
        assert_same(samples, list(make(shuffle=SampleShuffle(), include_times=True)))
    assert ahead["packets"] < alone["packets"] / (2 if options else 3)


def test_workers_decode_for_each_other_and_a_ring_goes_round(tmp_path, monkeypatch):
    monkeypatch.setattr("daft_mcap.torch.look_ahead._MOST_SLOTS", 32)
    path = write_episode(tmp_path / "ep.mcap", 120, gop=30)
    dataset = McapIterableDataset(path, FIELDS, 30, shuffle=SampleShuffle())
    dataset.set_epoch(0)

    def begun(worker):
        info = torch.utils.data._utils.worker.WorkerInfo(id=worker, num_workers=2, seed=worker, dataset=dataset)
        with monkeypatch.context() as patch:
            patch.setattr("torch.utils.data._utils.worker._worker_info", info)
            patch.setattr(gc, "freeze", lambda: None)
            return iter(dataset)

    first, second = begun(0), begun(1)
    samples = [next(second), *islice(first, 28)]
    with measure() as work:
        samples += islice(second, 20)
    assert not work["packets"]
    samples += [*first, *second]
    assert sorted(keys(samples)) == [("ep.mcap", n) for n in range(120)]
    assert all(shown(sample["image"]) == key(sample)[1] for sample in samples)


def test_a_slot_that_is_written_over_is_a_miss(tmp_path):
    dataset = McapIterableDataset(write_episode(tmp_path / "ep.mcap", 60), FIELDS, 30, shuffle=SampleShuffle())
    file, samples = dataset._source.reuse.kept.file, iter(dataset)
    given = list(islice(samples, 10))
    ring = file.find(scratch.tag_of(dataset._source.reuse.kept.token, "ring", dataset._progress.worker))
    for offset in range(ring.offset + 4096, ring.offset + ring.length, 3001):
        file.write(offset, [np.full(1, 7, np.uint8).data])
    given += samples
    assert sorted(shown(sample["image"]) for sample in given) == list(range(60))
    assert_same(sorted(given, key=key), in_order(McapMapDataset(tmp_path / "ep.mcap", FIELDS, 30)))
