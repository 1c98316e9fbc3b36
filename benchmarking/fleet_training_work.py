"""Builds PyTorch datasets of a fleet, and looks at their workers' memory."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import psutil
from torch.utils.data import DataLoader, IterableDataset

_SAMPLES = 512
_MIB = 1 << 20


class Trivial(IterableDataset[int]):
    def __iter__(self) -> Iterator[int]:
        return iter(range(10 * _SAMPLES))


def _dataset(paths: str | list[str], camera: bool, block_size: int | None = None) -> IterableDataset[Any]:
    import daft_mcap as dm
    from benchmarking.clips.schemas import CAMERAS, JOINTS
    from daft_mcap.torch import BlockShuffle, McapIterableDataset

    fields: dict[str, Any] = {
        "state": dm.NumericField(JOINTS, "position"),
        "actions": dm.NumericField(JOINTS, "position", offsets=range(50)),
        **({"wrist": dm.VideoField(CAMERAS[1], resize=(96, 96))} if camera else {}),
    }
    return McapIterableDataset(paths, fields, 30, shuffle=BlockShuffle(block_size))


def _workers(dataset: IterableDataset[Any]) -> dict[str, dict[str, float]]:
    """For each way to start them, the mean of two workers, in MiB."""
    found = {}
    for method in ("spawn", "fork"):
        batches = iter(DataLoader(dataset, 32, num_workers=2, multiprocessing_context=method))
        assert len(list(islice(batches, _SAMPLES // 32))) == _SAMPLES // 32
        used = [psutil.Process(worker.pid).memory_full_info() for worker in batches._workers]  # type: ignore[attr-defined]
        found[method] = {kind: sum(getattr(one, kind) for one in used) / 2 / _MIB for kind in ("uss", "pss")}
        del batches
    return found


def trivial() -> Callable[[], object]:
    return lambda: {"workers": _workers(Trivial())}


def build(
    paths: str, plans: str, camera: bool, workers: bool, block_size: int | None = None
) -> Callable[[], dict[str, Any]]:
    """`plans` is the folder of the plan cache."""
    import daft_mcap.torch  # noqa: F401
    from daft_mcap.storage.local import LocalFile

    os.environ["DAFT_MCAP_PLANS"] = plans
    opened, read = set[str](), LocalFile.read

    def noting(file: LocalFile, offset: int, length: int) -> Any:
        opened.add(file.path)
        return read(file, offset, length)

    def work() -> dict[str, Any]:
        LocalFile.read, began = noting, time.perf_counter()  # type: ignore[assignment]
        dataset = _dataset(paths, camera, block_size)
        LocalFile.read, seconds = read, time.perf_counter() - began  # type: ignore[method-assign]
        return {"seconds": seconds, "opened": len(opened), "workers": _workers(dataset) if workers else None}

    return work
