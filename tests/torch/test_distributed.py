import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils.data import DataLoader

from daft_mcap.torch import BlockShuffle, McapIterableDataset, McapMapDataset, SampleManifest
from tests.support.s3_server import shared_s3
from tests.support.training import FIELDS, batch_keys, shown, write_episode


def test_torchrun_finishes_with_join_on_uneven_data_and_without_it_on_a_manifest(tmp_path):
    write_episode(tmp_path / "a.mcap", 111, lost=[1, 11, 21, 31])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run(
        [sys.executable, *launch, "-m", "tests.support.ddp_job", tmp_path, tmp_path],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=400,
    )
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    sound = [n for n in range(111) if n >= 40 or n % 10 == 0 or n % 10 == 1]

    def seen(run):
        return sorted(number for rank in ranks for step in rank[run]["steps"] for _, number in step)

    assert seen("uneven") == sound and len(ranks[0]["uneven"]["steps"]) != len(ranks[1]["uneven"]["steps"])
    assert len(set(seen("listed")) & set(sound)) == len(seen("listed")) == len(sound) - 1
    assert len(ranks[0]["listed"]["steps"]) == len(ranks[1]["listed"]["steps"])
    assert all(ranks[0][run]["weights"] == ranks[1][run]["weights"] for run in ("uneven", "listed"))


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
