"""Opens many recordings at once: on threads, and very many on the Ray cluster that this process drives."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from types import ModuleType
from typing import Any

from daft_mcap.container import Location, Recording, Settings, open_recording
from daft_mcap.container.facts import export_plans
from daft_mcap.container.plan_cache import PlanCache, kept_paths
from daft_mcap.container.plan_store import put_many
from daft_mcap.container.recording import sidecars_of
from daft_mcap.container.settings import with_way_out
from daft_mcap.errors import McapError, McapWarning
from daft_mcap.runtime import overlapped
from daft_mcap.storage.local import LocalFile

SPREAD_FROM = 4000
"""Files. One process plans fewer in about the time that Ray needs to start its workers."""

_BATCH = 500
_LOOKED_UP_TOGETHER = 2048
_BATCHES_PER_NODE = 4


def open_all(locations: Sequence[Location], settings: Settings) -> list[Recording | None]:
    """None stands for a recording that `on_error` skips."""
    return [None if isinstance(one, McapError) else one for one in open_each(locations, settings)]


def open_each(
    locations: Sequence[Location], settings: Settings, keep_going: bool = False
) -> list[Recording | McapError]:
    """Each recording, or the error for which it is left out. `keep_going` neither raises that nor warns of it.

    A batch that fails on a worker is opened here, so errors are the same with and without Ray.
    """
    ray = _driven_ray() if len(locations) >= SPREAD_FROM else None
    if ray is None or any(isinstance(file, LocalFile) for location in locations for file in location.files):
        return _open_here(locations, settings, keep_going)
    # A worker's plan cache is its node's, and the next run may send it other files. So this process keeps them all.
    known = kept_paths([location.files[0] for location in locations], settings)
    old, new = ([one for one in locations if (one.files[0].path in known) == kept] for kept in (True, False))
    if len(new) < SPREAD_FROM:
        return _open_here(locations, settings, keep_going)
    spread, here = iter(_open_on_cluster(ray, new, settings, keep_going)), iter(_open_here(old, settings, keep_going))
    return [next(here if one.files[0].path in known else spread) for one in locations]


def _open_on_cluster(
    ray: ModuleType, locations: Sequence[Location], settings: Settings, keep_going: bool
) -> list[Recording | McapError]:
    # Daft's workers hold every CPU for as long as the job lives, so a task that asked for one would never start.
    task = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(_open_on_worker)
    batches = [locations[start : start + _BATCH] for start in range(0, len(locations), _BATCH)]
    at_once = _BATCHES_PER_NODE * sum(node["Alive"] for node in ray.nodes())
    started = [task.remote(batch, settings, keep_going) for batch in batches[:at_once]]
    recordings: list[Recording | McapError] = []
    for number, batch in enumerate(batches):
        result = None
        with suppress(ray.exceptions.RayError):
            result = ray.get(started.pop(0))
        started += [task.remote(later, settings, keep_going) for later in batches[number + at_once :][:1]]
        opened, messages, plans = result or (_open_here(batch, settings, keep_going), [], {})
        put_many(plans)
        recordings += [Recording(**one) if isinstance(one, dict) else one for one in opened]
        for message in messages:
            warnings.warn(message, McapWarning, stacklevel=2)
    return recordings


def _open_here(locations: Sequence[Location], settings: Settings, keep_going: bool) -> list[Recording | McapError]:
    firsts = range(0, len(locations), _LOOKED_UP_TOGETHER)
    batches = (locations[first : first + _LOOKED_UP_TOGETHER] for first in firsts)
    return [one for batch in batches for one in _open_batch(batch, settings, keep_going)]


def _open_batch(locations: Sequence[Location], settings: Settings, keep_going: bool) -> list[Recording | McapError]:
    def attempt(location: Location) -> Recording | McapError:
        try:
            _check_name(location.path)
            return open_recording(location, settings, known=known)
        except McapError as error:
            if not keep_going:
                settings.skip_or_raise(location.path, "file", error, "The file is left out")
            return error if settings.skip_errors else with_way_out(error, location.path)

    if settings.sidecars.names:
        locations = [replace(one, sidecars=tuple(sidecars_of(one, settings))) for one in locations]
    files = [file for one in locations for file in (*one.files, *(one.sidecars or ()))]
    known = PlanCache(files, settings)
    try:
        # What is known costs no request, and threads would only contend for the GIL.
        return overlapped(attempt, locations, any(file.remote and not known.has(file) for file in files))
    finally:
        known.save()


def _check_name(path: str) -> None:
    try:
        path.encode()
    except UnicodeEncodeError:
        shown = path.encode(errors="backslashreplace").decode()
        raise McapError("its name is not UTF-8, so no table can hold it. Rename it.", path=shown) from None


def _driven_ray() -> ModuleType | None:
    ray = sys.modules.get("ray")
    if ray is None or not ray.is_initialized():
        return None
    return ray if ray.get_runtime_context().worker.mode != ray.WORKER_MODE else None


def _open_on_worker(
    batch: Sequence[Location], settings: Settings, keep_going: bool
) -> tuple[list[dict[str, Any] | McapError], list[str], dict[bytes, bytes]] | None:
    with warnings.catch_warnings(record=True) as caught, suppress(McapError):
        warnings.simplefilter("always")
        opened = _open_here(batch, settings, keep_going)
        # Field by field: a long recording's own pickle holds only the way to open it again.
        if recordings := [one for one in opened if isinstance(one, Recording)]:
            messages = [str(warning.message) for warning in caught if warning.category is McapWarning]
            fields = [vars(one) if isinstance(one, Recording) else one for one in opened]
            return fields, messages, export_plans(recordings)
    return None
