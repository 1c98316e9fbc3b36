"""`LeRobotDataset` under a global shuffle, on a converted copy or a linked dataset, in LeRobot's environment."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarking.training.shape import ACTIONS, FPS
from tests.support.lerobot_env import environment


def opener(
    folder: str, cache_folder: str | None = None, packages: str | None = None, by_lancedb: bool = False
) -> Callable[[], Any]:
    """A linked dataset has a `cache_folder`. A Lance copy needs the folder of its `packages`, and has two readers."""
    sys.path += [packages] if packages else []
    os.environ.update(environment())
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    options = {"delta_timestamps": {"action": [step / FPS for step in range(ACTIONS)]}, "return_uint8": True}
    if by_lancedb:
        from lerobot_lancedb import LanceDBDataset

        return partial(LanceDBDataset, root=folder, **options)
    if cache_folder is not None:
        import daft_mcap.lerobot.plugin.reader  # noqa: F401

        options["storage_options"] = {"cache_folder": cache_folder}
    return partial(LeRobotDataset, "local/training", folder, **options)


def shuffled(lengths: list[int | None], **where: Any) -> Callable[[], list[float]]:
    make = opener(**where)
    from benchmarking.trainers.epochs import rates

    return lambda: rates(make, lengths, "action")
