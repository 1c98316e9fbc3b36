import gc
import os
import threading
import tracemalloc
import warnings
from types import FunctionType, ModuleType
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import daft_mcap as dm
from daft_mcap.container import Reader
from daft_mcap.torch import BlockShuffle, McapIterableDataset, McapMapDataset, NoShuffle, SampleManifest, SampleShuffle
from daft_mcap.torch.blocks import read_block
from daft_mcap.work import measure
from tests.support.pictures import numbered
from tests.support.recordings import CAMERA, SECOND, T0, Topic, write
from tests.support.robot_topics import json_topic
from tests.support.training import (
    FIELDS,
    NUMBERS,
    STATE,
    as_worker,
    batch_keys,
    camera_topic,
    key,
    keys,
    refused_at,
    shown,
    state_topic,
    tick,
    tick_of,
    write_episode,
)

shuffles = st.one_of(
    st.just(NoShuffle()),
    st.just(BlockShuffle()),
    st.builds(BlockShuffle, st.integers(4, 45), st.integers(45, 200), st.integers(1, 45)),
)


@settings(max_examples=8)
@given(shuffles, st.integers(1, 6), st.integers(0, 9))
def test_each_sample_comes_once_and_each_packet_is_decoded_once_for_any_workers(fleet, shuffle, workers, seed):
    folder, every = fleet
    dataset = McapIterableDataset(folder, FIELDS, 30, shuffle=shuffle, seed=seed)
    with measure() as work:
        samples = [one for worker in range(workers) for one in as_worker(dataset, worker, workers)]
    assert sorted(keys(samples)) == every
    assert all(shown(sample["image"]) == tick_of(sample) == int(sample["state"][0]) for sample in samples)
    assert work["packets"] == work["frames"] == len(every)


def test_blocks_start_at_keyframes_that_come_at_odd_times(tmp_path):
    packets = [packet for gop in (7, 19, 3, 31, 12) for packet in numbered("h264", 40, 40)[:gop]]
    path = write_episode(tmp_path / "a.mcap", 72, packets=packets)
    dataset = McapIterableDataset(path, FIELDS, 30, shuffle=BlockShuffle(block_size=9))
    listed = McapIterableDataset(
        path, FIELDS, 30, shuffle=BlockShuffle(block_size=9), sample_manifest=SampleManifest.build(dataset)
    )
    for one in (dataset, listed):
        with measure() as work:
            assert sorted(map(tick_of, one)) == list(range(72))
        assert work["packets"] == 72


def test_history_costs_only_its_own_length_at_the_start_of_a_block(fleet):
    fields = {"image": dm.VideoField(CAMERA, offsets=[-2, -1, 0])}
    with measure() as work:
        assert len(list(McapIterableDataset(f"{fleet[0]}/ep1.mcap", fields, 30, shuffle=BlockShuffle(30)))) == 120
    assert work["frames"] <= work["packets"] <= 120 + 3 * 3


def test_the_order_follows_from_the_seed_and_the_epoch(fleet):
    folder, every = fleet
    assert keys(McapIterableDataset(folder, NUMBERS, 30, shuffle=NoShuffle())) == every
    folder, every = f"{folder}/ep3.mcap", every[-61:]
    for shuffle in (BlockShuffle(10), SampleShuffle()):
        dataset = McapIterableDataset(folder, NUMBERS, 30, shuffle=shuffle)
        first, again = keys(dataset), keys(McapIterableDataset(folder, NUMBERS, 30, shuffle=shuffle))
        dataset.set_epoch(1)
        others = keys(dataset), keys(McapIterableDataset(folder, NUMBERS, 30, shuffle=shuffle, seed=1))
        assert first == again and len({tuple(order) for order in (every, first, *others)}) == 4
        assert all(sorted(order) == every for order in (first, *others))


def test_a_batch_of_32_comes_from_at_least_24_blocks(tmp_path):
    write_episode(tmp_path / "a.mcap", 120, gop=60)
    for number in range(1, 40):
        os.link(tmp_path / "a.mcap", tmp_path / f"{number}.mcap")
    order = keys(McapIterableDataset(tmp_path, {"image": FIELDS["image"]}, 10))
    blocks = [len({(name, n // 60) for name, n in order[at : at + 32]}) for at in range(0, len(order), 32)]
    assert len(order) == 1600 and np.mean(blocks) >= 24 and blocks[0] >= 24


def test_buffer_size_and_min_fill_count_samples(fleet):
    order = keys(McapIterableDataset(fleet[0], FIELDS, 30, shuffle=BlockShuffle(10, buffer_size=50, min_fill=20)))
    blocks = [(name, n // 10) for name, n in order]
    assert max(len(set(blocks[:at]) & set(blocks[at:])) for at in range(len(order))) == 5
    assert len(set(blocks[:2])) == 2 and len(set(blocks[:5])) == 3


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_persistent_workers_follow_set_epoch(fleet, context):
    folder, every = fleet
    fields = FIELDS | {"label": dm.CustomField(STATE, lambda message: int(message["position"][0]), int)}
    dataset = McapIterableDataset(folder, fields, 30, transform=lambda sample: sample | {"n": shown(sample["image"])})
    loader = DataLoader(dataset, 32, num_workers=2, persistent_workers=True, multiprocessing_context=context)
    orders = []
    for epoch in (0, 1, 0):
        dataset.set_epoch(epoch)
        batches = list(loader)
        orders.append([one for batch in batches for one in batch_keys(batch)])
        assert all(batch["n"].tolist() == batch["label"].tolist() for batch in batches)
    assert orders[0] == orders[2] != orders[1] and sorted(orders[0]) == sorted(orders[1]) == every


@pytest.mark.parametrize("shuffle", [BlockShuffle(25), NoShuffle()], ids=str)
def test_a_damaged_gop_costs_only_its_own_samples(tmp_path, shuffle):
    path = write_episode(tmp_path / "a.mcap", 120, packets=refused_at(64, 120), lost=[33])
    fields = FIELDS | {"image": dm.VideoField(CAMERA, max_staleness_s=0.01)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        samples = list(McapIterableDataset(path, fields, 30, shuffle=shuffle))
    assert sorted(map(tick_of, samples)) == [n for n in range(120) if not (33 <= n < 40 or 64 <= n < 70)]
    assert all(shown(sample["image"]) == tick_of(sample) for sample in samples)
    assert sum("the field 'image' has no value" in str(one.message) for one in caught) == 1


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_too_many_skips_in_a_row_raise_with_a_count_for_each_field(tmp_path):
    gaps, state = [*range(10, 15), *range(30, 40)], state_topic(50)
    camera = camera_topic([(n, data[:40] if n in gaps else data) for n, data in numbered("jpeg", 50)])
    state.messages[32:34] = [(tick(n), b"{}") for n in (32, 33)]
    path = write(tmp_path / "a.mcap", camera, state)
    fields = {
        "image": dm.VideoField(CAMERA, max_staleness_s=0),
        "state": dm.NumericField(STATE, "position", max_staleness_s=0),
    }

    def epoch(most):
        return list(McapIterableDataset(path, fields, 30, shuffle=NoShuffle(), max_consecutive_skipped_samples=most))

    assert len(epoch(10)) == len(epoch(None)) == 35
    with pytest.raises(dm.McapError, match=r"a\.mcap: 10 samples in a row .* 'image' in 10, 'state' in 2\. .*\(9\)"):
        epoch(9)


def test_the_next_block_is_read_before_it_is_needed_and_an_abandoned_epoch_leaves_no_thread(fleet):
    read = threading.Event()
    fields = {"n": dm.CustomField(STATE, lambda message: (message["position"][0] > 100 and read.set()) or 1, int)}
    samples = iter(McapIterableDataset([f"{fleet[0]}/ep{n}.mcap" for n in (0, 1)], fields, 30, shuffle=NoShuffle()))
    assert [key(next(samples)) for _ in range(60)][-1] == ("ep0.mcap", 59)
    assert read.wait(30)
    del samples
    gc.collect()
    for thread in threading.enumerate():
        if thread.name.startswith("daft-mcap-block"):
            thread.join(30)
            assert not thread.is_alive()


def viewed_bytes(root):
    """The largest buffer that is kept alive by a view somewhere below `root`."""
    seen, waiting = {}, [root]
    while waiting:
        if id(one := waiting.pop()) not in seen and not isinstance(one, type | ModuleType):
            seen[id(one)] = one
            waiting += (one.__closure__ or ()) if isinstance(one, FunctionType) else gc.get_referents(one)
    return max((memoryview(one.obj).nbytes for one in seen.values() if isinstance(one, memoryview)), default=0)


@pytest.mark.parametrize("codec", ["h264", "jpeg"])
def test_an_open_block_does_not_hold_the_other_topics_in_its_chunks(tmp_path, codec):
    lidar = Topic("/lidar", [(tick(n), bytes(1 << 16)) for n in range(20)])
    path = write(tmp_path / "a.mcap", camera_topic(numbered(codec, 20)), lidar, chunk_size=1 << 20)
    source = McapMapDataset(path, {"image": FIELDS["image"]}, 30)._source
    recording = source.catalog.episodes[0].recording
    for reader in (None, Reader(recording)):
        assert viewed_bytes(read_block(source, 0, np.arange(20), reader)) < 1 << 16
    # Inter-coded pictures let go of their chunks as they are parsed; stills do so only for a row reader.
    with mock.patch("daft_mcap.video.reader._release_chunks"):
        assert (viewed_bytes(read_block(source, 0, np.arange(20), Reader(recording))) > 1 << 19) == (codec == "jpeg")


@pytest.mark.parametrize("shuffle", [BlockShuffle(), SampleShuffle()], ids=str)
def test_a_hundred_million_samples_take_no_memory_each(tmp_path, shuffle):
    ends = [(T0 + n * 1000 * SECOND, {"position": [n + 0.5]}) for n in range(1001)]
    path = write(tmp_path / "a.mcap", json_topic(STATE, ends))
    starts = [T0 + n * 10_000 * SECOND for n in range(100)]
    table = pa.table({"path": [path] * 100, "start_time": starts, "end_time": [t + 10_000 * SECOND for t in starts]})
    tracemalloc.start()
    dataset = McapIterableDataset(table, NUMBERS, 100, shuffle=shuffle, max_gap_s=None)
    sample = next(iter(dataset))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(dataset) == 100_000_000 and peak < 40 << 20
    assert int(sample["state"][0]) == (sample["time"] - T0) // (1000 * SECOND)
