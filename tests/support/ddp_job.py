"""Run by torchrun: `FOLDER OUT` trains with each trainer in turn, and notes what each rank saw in each epoch."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from daft_mcap.torch import McapIterableDataset, McapMapDataset, PooledCollator, SampleManifest
from tests.support.training import FIELDS, batch_keys, shown, tick_of

EPOCHS = 2
FORKED = {"num_workers": 2, "multiprocessing_context": "fork"}


def with_depth(sample):
    return sample | {"depth": torch.tensor(60_000, dtype=torch.uint16), "task": f"gießen {tick_of(sample)}"}


def loss_of(model, batch, steps):
    steps.append(batch_keys(batch))
    assert batch["state"][:, 0].tolist() == [n + 0.5 for _, n in steps[-1]]
    assert all(n - shown(image) in (0, 1) for image, (_, n) in zip(batch["image"], steps[-1], strict=True))
    if "depth" in batch:
        assert set(batch["depth"].tolist()) == {60_000} and batch["task"] == [f"gießen {n}" for _, n in steps[-1]]
    return model(batch["state"]).square().mean()


def train(model, loader):
    optimizer, epochs = torch.optim.SGD(model.parameters(), 1e-5), [[] for _ in range(EPOCHS)]
    for steps in epochs:
        for batch in loader:
            optimizer.zero_grad()
            loss_of(model, batch, steps).backward()
            optimizer.step()
    return model, epochs, len(loader)


def with_ddp(loader):
    return train(DistributedDataParallel(torch.nn.Linear(2, 1)), loader)


def with_accelerate(loader, **options):
    # Not at the top, where each spawned worker would import it too.
    from accelerate import Accelerator, DataLoaderConfiguration

    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
    return train(*accelerator.prepare(torch.nn.Linear(2, 1), loader))


def with_lightning(loader, devices=2, validation=None):
    import lightning

    class Policy(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.epochs = torch.nn.Linear(2, 1), [[] for _ in range(EPOCHS)]
            self.validated = [[] for _ in range(EPOCHS)]

        def training_step(self, batch):
            return loss_of(self.layer, batch, self.epochs[self.current_epoch])

        def validation_step(self, batch):
            self.validated[self.current_epoch] += batch_keys(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-5)

    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = lightning.Trainer(accelerator="cpu", devices=devices, max_epochs=EPOCHS, num_sanity_val_steps=0, **quiet)
    trainer.fit(policy := Policy(), loader, validation)
    return policy, policy.epochs, trainer.num_training_batches


def main(folder, out):
    results = {}

    def run(name, trainer, dataset, size=8, **options):
        model, epochs, length = trainer(DataLoader(dataset, size, **options))
        weights = [one.tolist() for one in model.parameters()]
        results[name] = {"epochs": epochs, "length": length, "weights": weights, "repeated": dataset.repeated_samples}

    def sound(**options):
        return McapIterableDataset(f"{folder}/sound*.mcap", FIELDS, 30, **options)

    def damaged(**options):
        return McapIterableDataset(folder, FIELDS, 30, **options)

    early = damaged()
    dist.init_process_group("gloo")
    spawned = {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True}
    run("ddp sound", with_ddp, sound(), **FORKED)
    run("ddp damaged", with_ddp, early, **spawned)
    run("ddp manifest", with_ddp, damaged(sample_manifest=SampleManifest.build(early)), **FORKED)
    run("accelerate sound", with_accelerate, sound(transform=with_depth))
    run("accelerate sound, odd batches", with_accelerate, sound(), 5, collate_fn=PooledCollator(), **FORKED)
    run("accelerate sound, spawned", with_accelerate, sound(), **spawned)
    run("accelerate sound, stateful", lambda loader: with_accelerate(loader, use_stateful_dataloader=True), sound())
    run("accelerate damaged", with_accelerate, damaged(), **FORKED)
    run("sharded", lambda loader: with_accelerate(loader, dispatch_batches=False), sound(), **FORKED)
    run("mapped", with_accelerate, McapMapDataset(folder, FIELDS, 30), shuffle=True)
    run("lightning sound", with_lightning, sound(), **FORKED)
    run("lightning damaged", with_lightning, damaged(), persistent_workers=True, **FORKED)
    Path(out, f"{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
