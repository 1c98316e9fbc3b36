"""Divides episodes into tasks, from their summaries alone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from daft_mcap.runtime import cores, split_by_weight
from daft_mcap.scan.episodes import Episode
from daft_mcap.scan.rows import MAX_TASK_BYTES, Piece, RowSource
from daft_mcap.timeline.spans import ALWAYS, CLUSTER_GAP_NS, Spans, intersection, union
from daft_mcap.timeline.tasks import cut_points
from daft_mcap.timeline.units import FOREVER

_SMALL_LIMIT_BYTES = 512 << 20
_SMALL_STEP_BYTES = 2 << 20

_MIN_TASK_BYTES = 1 << 20
# Daft holds about ten tasks at once. Only a store's latency repays larger ones.
_LOCAL_TASK_BYTES = 4 << 20
_TASKS_PER_CORE = 4
_PIECES_PER_TASK = 64

Task = list[Piece]


class Plan:
    """The chunks that a source needs of some episodes."""

    def __init__(self, episodes: Sequence[Episode], source: RowSource) -> None:
        self._source = source
        self._needed: list[tuple[Episode, np.ndarray]] = []
        self.size = self.chunk_count = 0
        for episode in episodes:
            recording = episode.recording
            numbers = recording.chunks_with(source.channel_ids(recording), episode.start_ns, episode.end_ns)
            if len(numbers):
                self._needed.append((episode, numbers))
                self.size += int(recording.chunks["size"][numbers].sum())
                self.chunk_count += len(numbers)

    @property
    def episodes(self) -> list[Episode]:
        return [episode for episode, _ in self._needed]

    def tasks(self, task_bytes: int | None, times: Spans = ALWAYS, at_most: int = MAX_TASK_BYTES) -> list[Task]:
        """In file order, then time. Long episodes are split, and short ones share a task."""
        largest = (task_bytes or min(at_most, self._source.default_task_bytes)) / self._source.growth
        even_share = max(self.size / (cores() * _TASKS_PER_CORE), _MIN_TASK_BYTES)
        remote = any(episode.recording.remote for episode, _ in self._needed)
        usual = largest if task_bytes else min(largest, even_share, largest if remote else _LOCAL_TASK_BYTES)
        # Rows that are close together share a lead-in. The caller's filter drops those between them.
        times = union(times, min(self._source.min_span_ns, CLUSTER_GAP_NS))
        pieces = [
            piece
            for episode, numbers in self._needed
            for piece in self._pieces(episode, episode.recording.chunks[numbers], usual, largest, times)
        ]
        return [pieces[part] for part in split_by_weight((piece.size for piece in pieces), usual, _PIECES_PER_TASK)]

    def _pieces(self, episode: Episode, chunks: np.ndarray, usual: float, largest: float, times: Spans) -> list[Piece]:
        sizes, budget = chunks["size"], usual
        if usual < largest and self._source.min_span_ns and sizes.sum() > usual:
            duration = max(int(chunks["last"].max() - chunks["last"].min()), 1)
            budget = min(largest, max(usual, int(sizes.sum()) * self._source.min_span_ns / duration))
        cuts = cut_points(chunks["start"], chunks["last"], sizes, max(int(budget), 1))
        pieces, start = [], -FOREVER
        for end, size in [*cuts[:-1], (FOREVER, cuts[-1][1])]:
            for owned in intersection([(start, end)], times):
                pieces += self._source.narrow(Piece(episode, *owned, max(size, 1)))
            start = end
        return pieces


def step_under(limit: int, plan: Plan, source: RowSource, rows: float) -> int | None:
    """The bytes to read at a time for `limit` of the plan's `rows`. None where the limit is not small."""
    expected = limit * plan.size / max(rows, 1)
    if expected * source.growth > _SMALL_LIMIT_BYTES:
        return None
    return int(min(max(expected / 4, _SMALL_STEP_BYTES), MAX_TASK_BYTES))
