"""Leaves finished rows out of a plan, so that their chunks are not fetched."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from daft_mcap.runtime import overlapped
from daft_mcap.samples.planning import Unfinished, episode_fields
from daft_mcap.samples.sampler import Sampler
from daft_mcap.scan.episodes import Catalog, Episode
from daft_mcap.timeline.spans import union

Finished = Callable[[list[str]], np.ndarray]
"""Says which of some row ids are finished."""

_IDS_AT_ONCE = 65_536


@dataclass(frozen=True)
class Remainder:
    """`catalog` has only the episodes with rows to do. `rows` counts all, and `pending` those to do."""

    catalog: Catalog
    rows: int
    pending: int


def remainder(sampler: Sampler, catalog: Catalog, finished: Finished | None) -> Remainder:
    """The ids are asked about here and now, and travel with no task."""

    def left_of(episode: Episode) -> tuple[Episode, int, int]:
        rows = sampler.rows(episode)
        if finished is None or not len(rows):
            return episode, len(rows), len(rows)
        parts = (slice(at, at + _IDS_AT_ONCE) for at in range(0, len(rows), _IDS_AT_ONCE))
        pending = ~np.concatenate([np.asarray(finished(sampler.row_ids(episode, rows, part)), bool) for part in parts])
        if pending.any() and not pending.all():
            firsts, stops = np.flatnonzero(np.diff(pending, prepend=False, append=False)).reshape(-1, 2).T
            spans = np.array(union(zip(rows[firsts].tolist(), (rows[stops - 1] + 1).tolist(), strict=True)))
            episode = Unfinished(**episode_fields(episode), spans=spans)
        return episode, len(rows), int(pending.sum())

    counted = overlapped(left_of, catalog.episodes)
    episodes = [episode for episode, _, pending in counted if pending]
    rows, pending = sum(one[1] for one in counted), sum(one[2] for one in counted)
    return Remainder(replace(catalog, episodes=episodes), rows, pending)
