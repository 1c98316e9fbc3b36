"""Stores a worker's progress, and takes it up again in the same job or another."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import astuple, replace
from typing import Any

from daft_mcap.errors import McapError
from daft_mcap.torch.sharding.layout import BlockLayout
from daft_mcap.torch.sharding.partition import Quota, WorkerRank
from daft_mcap.torch.sharding.progress import Progress

VERSION = 2

_ATTRIBUTES = {
    "samples": "digest",
    "seat": "worker",
    "draws": "consumed",
    "round": "cycle",
    "turn": "step",
    "places": "queue_offsets",
    "taken": "block_offsets",
    "given": "yielded",
}
"""Of `Progress`, by the stored key, where the two differ."""
_KEYS = {attribute: key for key, attribute in _ATTRIBUTES.items()}
_RECORDS: dict[str, tuple[type, tuple[str, ...]]] = {
    "layout": (BlockLayout, ("kind", "block_size", "strands", "head_start")),
    "seat": (WorkerRank, ("rank", "ranks", "worker", "workers")),
    "quota": (Quota, ("batch_size", "processes", "filled_alone")),
}
"""The stored keys of each, in the order of its attributes."""


def to_state(progress: Progress) -> dict[str, Any]:
    state = {_KEYS.get(name, name): value for name, value in zip(vars(progress), astuple(progress), strict=True)}
    for key, (_, names) in _RECORDS.items():
        state[key] = state[key] and dict(zip(names, state[key], strict=True))
    return {"version": VERSION, **state}


def from_state(state: Mapping[str, Any]) -> Progress:
    try:
        parts = {**state}
        if (version := parts.pop("version")) > VERSION:
            raise McapError(
                f"The dataset's state has format {version}, and this release reads up to {VERSION}. Upgrade daft-mcap."
            )
        for key, (record, names) in _RECORDS.items():
            if parts.get(key) is not None:
                parts[key] = record(*(parts[key][name] for name in names))
        return Progress(**{_ATTRIBUTES.get(key, key): value for key, value in parts.items()})
    except (KeyError, TypeError):
        raise ValueError(
            "This is not what McapIterableDataset.state_dict gives. A loader's state goes to the loader."
        ) from None


def resumed(progress: Progress, worker: WorkerRank, on_manifest: bool) -> Progress | None:
    """A copy that goes on in a worker, which may be of another job. None where the epoch can simply begin there."""
    old = progress.worker
    if not (progress.consumed or progress.stage or progress.earlier):
        if (old.world_size, old.num_workers) == (worker.world_size, worker.num_workers):
            return replace(progress, worker=worker)
        # The rank's other workers may have begun, and this one must then split what is left as they do.
        if not (on_manifest and old.num_workers == worker.num_workers > 1):
            return None
    if (old.id, old.num_workers) != (worker.id, worker.num_workers):
        raise McapError(
            f"The state is that of worker {old.id} of {old.num_workers}, but this is worker {worker.id} of "
            f"{worker.num_workers}. Resume through torchdata's StatefulDataLoader, with the same num_workers."
        )
    if old != worker and not on_manifest:
        raise McapError(
            f"The state is that of rank {old.rank} of {old.world_size}, but this is rank {worker.rank} of "
            f"{worker.world_size}. Give each rank its own state. Only a dataset with a sample_manifest can resume on "
            "other ranks."
        )
    if old.world_size == worker.world_size:
        return replace(deepcopy(progress), worker=worker)
    earlier = [*progress.earlier, [old.world_size, progress.consumed]]
    return Progress(progress.digest, progress.layout, worker, progress.seed, progress.epoch, progress.quota, earlier)
