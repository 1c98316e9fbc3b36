"""Spreads the reading of very many summaries over the Ray cluster that this process drives."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

from daft_mcap.container import Location, Recording, Settings
from daft_mcap.errors import McapError, McapWarning
from daft_mcap.storage.local import LocalFile

SPREAD_FROM = 4000
"""Files. One process plans fewer in about the time that Ray needs to start its workers."""

_BATCH = 500
_BATCHES_PER_NODE = 4

Open = Callable[[Sequence[Location], Settings], list[Recording | McapError]]


def open_on_cluster(open_here: Open, locations: Sequence[Location], settings: Settings) -> list[Recording | McapError]:
    """As `open_here`. A batch that fails on a worker is opened here, so errors are the same with and without Ray."""
    ray = _driven_ray() if len(locations) >= SPREAD_FROM else None
    if ray is None or any(isinstance(file, LocalFile) for location in locations for file in location.files):
        return open_here(locations, settings)
    # Daft's workers hold every CPU for as long as the job lives, so a task that asked for one would never start.
    task = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_open_batch)
    batches = [locations[start : start + _BATCH] for start in range(0, len(locations), _BATCH)]
    at_once = _BATCHES_PER_NODE * sum(node["Alive"] for node in ray.nodes())
    started = [task.remote(open_here, batch, settings) for batch in batches[:at_once]]
    recordings: list[Recording | McapError] = []
    for number, batch in enumerate(batches):
        result = None
        with suppress(ray.exceptions.RayError):
            result = ray.get(started.pop(0))
        started += [task.remote(open_here, later, settings) for later in batches[number + at_once :][:1]]
        if result is None:
            recordings += open_here(batch, settings)
            continue
        opened, messages = result
        recordings += [Recording(**one) if isinstance(one, dict) else one for one in opened]
        for message in messages:
            warnings.warn(message, McapWarning, stacklevel=2)
    return recordings


def _driven_ray() -> ModuleType | None:
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return None
    return ray if ray.get_runtime_context().worker.mode != ray.WORKER_MODE else None


def _open_batch(
    open_here: Open, batch: Sequence[Location], settings: Settings
) -> tuple[list[dict[str, Any] | McapError], list[str]] | None:
    with warnings.catch_warnings(record=True) as caught, suppress(McapError):
        warnings.simplefilter("always")
        opened = open_here(batch, settings)
        # Field by field: a long recording's own pickle holds only the way to open it again.
        if any(isinstance(one, Recording) for one in opened):
            messages = [str(warning.message) for warning in caught if warning.category is McapWarning]
            return [vars(one) if isinstance(one, Recording) else one for one in opened], messages
    return None
