"""Run by torchrun: `FOLDER OUT` trains with `join()`, then without it on a manifest, and notes what each rank saw."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from daft_mcap.torch import McapIterableDataset, NoShuffle, SampleManifest
from tests.support.training import FIELDS, batch_keys


def train(dataset, join, **options):
    model, steps = DistributedDataParallel(torch.nn.Linear(2, 1)), []
    optimizer = torch.optim.SGD(model.parameters(), 1e-5)
    with model.join() if join else nullcontext():
        for batch in DataLoader(dataset, 8, **options):
            optimizer.zero_grad()
            model(batch["state"]).square().mean().backward()
            optimizer.step()
            steps.append(batch_keys(batch))
    return {"steps": steps, "weights": model.module.weight.tolist()}


if __name__ == "__main__":
    folder, out = sys.argv[1:]
    uneven = McapIterableDataset(folder, FIELDS, 30, shuffle=NoShuffle())
    dist.init_process_group("gloo")
    results = {"uneven": train(uneven, True, num_workers=1, multiprocessing_context="spawn")}
    listed = McapIterableDataset(folder, FIELDS, 30, sample_manifest=SampleManifest.build(uneven))
    results["listed"] = train(listed, False, num_workers=2, multiprocessing_context="fork")
    Path(out, f"{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.destroy_process_group()
