"""The training loop that times every loader."""

from __future__ import annotations

import multiprocessing
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from torch.utils.data import DataLoader

from benchmarking.training.shape import BATCH, WORKERS


def _wait(barrier: Any, _worker: int) -> None:
    pa.array([1])  # PyArrow imports pandas here, where it is installed.
    if "lerobot" in sys.modules:
        # Its readers would import this with their first batch.
        import torchcodec.decoders  # noqa: F401
    barrier.wait()


def _peak_mib(pid: int | None) -> float:
    """0 for a worker that has just ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def timed(
    dataset: Any,
    samples: int | None,
    look: Callable[[Any], None] = lambda batch: None,
    key: str = "state",
    **options: Any,
) -> dict[str, float]:
    """The clock starts when all workers are up, and stops after `samples`, or at the end of the epoch."""
    barrier = multiprocessing.get_context("spawn").Barrier(WORKERS + 1)
    batches = iter(
        DataLoader(
            dataset,
            BATCH,
            num_workers=WORKERS,
            multiprocessing_context="spawn",
            worker_init_fn=partial(_wait, barrier),
            **options,
        )
    )
    barrier.wait(300)
    began, count, first_s, peak = time.perf_counter(), 0, 0.0, 0.0
    for batch in batches:
        seconds, count = time.perf_counter() - began, count + len(batch[key])
        first_s = first_s or seconds
        look(batch)
        if count % (8 * BATCH) == 0:
            peak = max([peak, *(_peak_mib(worker.pid) for worker in multiprocessing.active_children())])
        if samples is not None and count >= samples:
            break
    return {"samples": count, "rate": count / seconds, "first_s": first_s, "worker_mib": peak}
