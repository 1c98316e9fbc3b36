import json
import os
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

from daft_mcap.torch import BlockShuffle, McapIterableDataset, McapMapDataset, SampleManifest
from tests.support.ddp_job import with_lightning
from tests.support.s3_server import shared_s3
from tests.support.training import FIELDS, batch_keys, shown, write_episode

SOUND = {
    (name, n) for name, count in (("sound_a.mcap", 67), ("sound_b.mcap", 9), ("sound_c.mcap", 23)) for n in range(count)
}
WHOLE = SOUND | {("torn.mcap", n) for n in range(44) if not (11 < n < 20 or 23 < n < 30)}


@pytest.fixture(scope="module")
def episodes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    for name, count in Counter(name for name, _ in SOUND).items():
        write_episode(folder / name, count)
    write_episode(folder / "torn.mcap", 44, lost=[11, 23])
    return folder


@pytest.fixture(scope="module")
def trained(episodes, tmp_path_factory):
    """What each of two processes noted, by run. One launch serves all trainers, since starting is what takes time."""
    out = tmp_path_factory.mktemp("trained")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run(
        [sys.executable, *launch, "-m", "tests.support.ddp_job", episodes, out],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=550,
    )
    ranks = [json.loads((out / f"{rank}.json").read_text()) for rank in (0, 1)]
    return {name: [rank[name] for rank in ranks] for name in ranks[0]}


def seen_in_step(ranks):
    """Each epoch's samples, once the ranks are seen to have taken the same steps to the same weights."""
    assert ranks[0]["weights"] == ranks[1]["weights"]
    sizes = [[list(map(len, steps)) for steps in rank["epochs"]] for rank in ranks]
    assert sizes[0] == sizes[1] and ranks[0]["epochs"][0] != ranks[0]["epochs"][1]
    return [Counter(tuple(one) for rank in ranks for step in rank["epochs"][epoch] for one in step) for epoch in (0, 1)]


@pytest.mark.parametrize(
    "run",
    [
        "ddp sound",
        "ddp manifest",
        "lightning sound",
        "accelerate sound",
        "accelerate sound, odd batches",
        "accelerate sound, spawned",
        "accelerate sound, stateful",
    ],
)
def test_two_processes_see_each_sample_once_and_leave_over_another_in_each_epoch(trained, run):
    epochs, every = seen_in_step(trained[run]), WHOLE if "manifest" in run else SOUND
    assert all(seen.keys() <= every and seen.total() == len(seen) == len(every) - 1 for seen in epochs)
    assert epochs[0].keys() != epochs[1].keys()
    assert all(rank["repeated"] == 0 and rank["length"] == len(rank["epochs"][0]) for rank in trained[run])


@pytest.mark.parametrize("run", ["ddp damaged", "lightning damaged"])
def test_ranks_that_skip_samples_finish_together_and_count_their_repeats(trained, run):
    epochs = seen_in_step(trained[run])
    assert all(seen.keys() <= WHOLE and len(seen) >= len(WHOLE) - 1 and seen.total() == 142 for seen in epochs)
    twice = sum(seen.total() - len(seen) for seen in epochs)
    assert 0 < twice <= sum(rank["repeated"] for rank in trained[run]) <= twice + len(epochs)


def test_accelerate_repeats_no_sample_in_place_of_a_damaged_one(trained):
    epochs = seen_in_step(trained["accelerate damaged"])
    assert all(seen.keys() <= WHOLE and seen.total() == len(seen) >= len(WHOLE) - 3 for seen in epochs)


@pytest.mark.parametrize(("run", "every"), [("sharded", SOUND), ("mapped", WHOLE)], ids=["sharded", "mapped"])
def test_accelerate_sees_all_samples_where_each_process_reads_for_itself(trained, run, every):
    assert all(seen.keys() == every for seen in seen_in_step(trained[run]))


@pytest.mark.filterwarnings("ignore")
def test_lightning_on_one_device_does_not_cut_off_the_last_batches_of_its_workers(episodes):
    dataset = McapIterableDataset(f"{episodes}/sound*.mcap", FIELDS, 30)
    _, epochs, _ = with_lightning(DataLoader(dataset, 32, num_workers=3), devices=1)
    assert all(sorted(one for step in steps for one in step) == sorted(SOUND) for steps in epochs)


@pytest.mark.filterwarnings("ignore")
def test_lightning_on_one_device_repeats_only_where_it_would_otherwise_not_validate(episodes):
    def loader():
        return DataLoader(McapIterableDataset(episodes / "torn.mcap", FIELDS, 30), 4)

    whole = sorted(WHOLE - SOUND)
    _, epochs, _ = with_lightning(loader(), devices=1)
    assert all(sorted(one for step in steps for one in step) == whole for steps in epochs)
    policy, epochs, length = with_lightning(training := loader(), devices=1, validation=loader())
    assert list(map(sorted, policy.validated)) == [whole, whole]
    assert list(map(len, epochs)) == [length] * 2 and training.dataset.repeated_samples == 2 * 14


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_both_datasets_and_a_manifest_work_in_a_bucket(fleet, context):
    s3, (folder, every) = shared_s3(), fleet
    url, options = s3.new_bucket(folder), {"io_config": s3.io_config()}
    mapped = McapMapDataset(url, FIELDS, 30, **options)
    SampleManifest.build(mapped).save(f"{url}/meta/samples.parquet", **options)
    manifest = SampleManifest.load(f"{url}/meta/samples.parquet", **options)
    iterable = McapIterableDataset(url, FIELDS, 30, shuffle=BlockShuffle(40), sample_manifest=manifest, **options)
    workers = {"num_workers": 1, "multiprocessing_context": context}
    both = [*DataLoader(iterable, 32, **workers), *DataLoader(mapped, 32, sampler=range(0, len(every), 50), **workers)]
    assert sorted(one for batch in both for one in batch_keys(batch)) == sorted(every + every[::50])
    assert all([shown(image) for image in batch["image"]] == [n for _, n in batch_keys(batch)] for batch in both)
