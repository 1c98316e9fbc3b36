"""This package's datasets as contenders."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import daft_mcap as dm
import daft_mcap.torch
from benchmarking.clips.schemas import GRID
from benchmarking.training.loop import timed
from benchmarking.training.shape import ACTIONS, FPS, FRAMES, GOP
from tests.support.recordings import SECOND, T0


def iterable(
    folder: str, shuffle: str, samples: int | None, cameras: int = 1, output_format: str = "rgb24", pooled: bool = True
) -> Callable[[], dict[str, Any]]:
    """`SampleShuffle` also tells which frames it gave, and the sum of a grid of their pixels, for the floor."""
    fields = {
        **{f"image{n}": dm.VideoField(f"/camera/{n}", output_format=output_format) for n in range(cameras)},
        "state": dm.NumericField("/state", "position"),
        "actions": dm.NumericField("/command", "position", offsets=range(ACTIONS)),
    }

    def work() -> dict[str, Any]:
        began, blocks, frames, levels = time.perf_counter(), [], [], []
        dataset = daft_mcap.torch.McapIterableDataset(folder, fields, FPS, shuffle=getattr(daft_mcap.torch, shuffle)())
        opening_s = time.perf_counter() - began
        # Blocks are at least this long, and begin at its multiples.
        block_ns = max(dataset._layout.block_size, GOP) * SECOND // FPS

        def look(batch: Any) -> None:
            blocks.append(len(set(zip(batch["path"], ((batch["time"] - T0) // block_ns).tolist(), strict=True))))
            if shuffle == "SampleShuffle":
                for path, time_ns in zip(batch["path"], batch["time"].tolist(), strict=True):
                    frames.append(int(Path(path).stem) * FRAMES + round((time_ns - T0) * FPS / SECOND))
                levels.append(int(batch["image0"].numpy()[..., GRID, GRID].sum()))

        result = timed(dataset, samples, look, collate_fn=daft_mcap.torch.PooledCollator() if pooled else None)
        result |= {"first_s": opening_s + result["first_s"], "blocks": float(np.mean(blocks))}
        return result | {"frames": frames, "level": sum(levels)}

    return work
