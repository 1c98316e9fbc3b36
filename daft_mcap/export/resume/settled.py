"""Says which rows of an input an output folder has already."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from daft_mcap.export.resume.row_ids import EpisodeId, parse_row_id
from daft_mcap.export.resume.row_keys import KeySet, key_array, row_keys
from daft_mcap.export.resume.stored_rows import RowOrigin, each_row
from daft_mcap.scan.ids import INCOMPLETE


class Settled:
    """The stored rows, under their own ids and under those of their successors."""

    def __init__(self, rows: pa.Table, successors: Mapping[RowOrigin, EpisodeId]) -> None:
        renamed: list[str] = []
        split: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for _, origin, row in each_row(rows) if successors else ():
            successor = successors.get(origin)
            if successor is None or row.incomplete:
                continue
            if successor.name == origin.episode.name:
                renamed.append(row.complete_in(successor))
            elif row.span:
                split[successor.text].append(row.span)
        self._keys = KeySet(np.concatenate([key_array(rows["key"]), row_keys(renamed)]))
        self._splits = {episode: _SplitRows(spans) for episode, spans in split.items()}

    def __len__(self) -> int:
        return len(self._keys)

    def has(self, row_ids: Iterable[str | None]) -> np.ndarray:
        ids = list(row_ids)
        found = self._keys.has(ids)
        for index in np.flatnonzero(~found).tolist():
            row_id = ids[index] or ""
            if (self._splits or INCOMPLETE in row_id) and (row := parse_row_id(row_id)):
                splits = self._splits.get(row.episode.text)
                in_split = splits and row.span and splits.has(row.span[0])
                found[index] = bool(in_split) or self._keys.has([row.complete_in(row.episode)])[0]
        return found


class _SplitRows:
    """Rows made from the splits of a bag, each on its own grid. Each stands for the bag's row that is nearest."""

    def __init__(self, spans: Sequence[tuple[int, int]]) -> None:
        self._starts = np.unique([start for start, _ in spans])
        steps = np.diff(self._starts)
        length = spans[0][1] - spans[0][0]
        stride = int(np.sort(steps)[(len(steps) - 1) // 2]) if len(steps) else length
        self._width = max(min(stride, length or stride), 1)

    def has(self, start_ns: int) -> bool:
        earliest = start_ns - self._width // 2
        return bool(np.subtract(*np.searchsorted(self._starts, [earliest + self._width, earliest])))
