"""`LeRobotDataset` under a global shuffle, on a converted copy or a linked dataset, in LeRobot's environment."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial

from benchmarking.training.shape import ACTIONS, FPS
from tests.support.lerobot_env import environment


def shuffled(
    folder: str, lengths: list[int | None], cache_folder: str | None = None, packages: str | None = None
) -> Callable[[], list[float]]:
    """A linked dataset has a `cache_folder`. `packages` is a folder with those that a Lance copy needs."""
    sys.path += [packages] if packages else []
    os.environ.update(environment())
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    from benchmarking.trainers.epochs import rates

    options = {"delta_timestamps": {"action": [step / FPS for step in range(ACTIONS)]}, "return_uint8": True}
    if cache_folder is not None:
        import daft_mcap.lerobot.plugin.reader  # noqa: F401

        options["storage_options"] = {"cache_folder": cache_folder}
    return lambda: rates(partial(LeRobotDataset, "local/training", folder, **options), lengths, "action")
