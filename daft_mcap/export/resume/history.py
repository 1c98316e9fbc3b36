"""What earlier runs left in an output folder, set against the input of this one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import daft
import numpy as np
import pyarrow as pa

from daft_mcap.export.resume.ledger import IDENTITY, Ledger
from daft_mcap.export.resume.row_groups import members, one_version_each
from daft_mcap.export.resume.row_ids import EpisodeId, parse_row_id
from daft_mcap.export.resume.row_keys import KeySet, key_array, row_keys
from daft_mcap.export.resume.staging import Staging
from daft_mcap.export.resume.stored_rows import RowOrigin, each_row, extents, first_of_each, unsealed
from daft_mcap.export.resume.successors import Candidate, Successors
from daft_mcap.scan.ids import INCOMPLETE
from daft_mcap.storage import Folder, StorageOptions


class History:
    """Only reads the folder."""

    def __init__(self, folder: Folder) -> None:
        self.ledger = Ledger(folder)
        self.staging = Staging(folder, self.ledger.sizes)
        self.sealed = self.ledger.sealed()
        self.staging.keep(one_version_each(self.sealed, self.staging.entries()))
        waiting = first_of_each(unsealed(self.sealed, self.staging.entries())).select(IDENTITY)
        self.rows = pa.concat_tables([self.sealed, waiting.cast(self.sealed.schema)])
        """Those that the folder will hold once it is packed."""
        self.stored = extents(self.rows)
        self.successors = Successors(folder, self.stored)

    def settled(self, examples: Iterable[tuple[str, str | None]], storage: StorageOptions) -> Settled:
        """`examples` are a `row_id` and `path` from each episode of the input."""
        candidates = [Candidate(row.episode, path) for row_id, path in examples if (row := parse_row_id(row_id))]
        self.successors.find(candidates, self.ledger.plain_paths | self.staging.plain_paths, storage)
        return Settled(self.rows, self.successors.of)

    def may_rename(self, examples: Iterable[tuple[str, str | None]]) -> bool:
        """Whether stored rows could turn out to be of one of these episodes, under other ids."""
        return self.successors.may_find(row.episode for row_id, _ in examples if (row := parse_row_id(row_id)))

    def examples_of(self, df: daft.DataFrame) -> list[tuple[str, str | None]]:
        """Runs `df` for its ids, but only where stored rows may have others now.

        The filter goes below the UDFs, so even one that decides which rows there are sees few. It passes some positions
        that are stored, since those rows are known to get through. A group has no successor: it is made again whole.
        """
        ungrouped = ((origin, extent) for origin, extent in self.stored.items() if not extent.grouped)
        changing = [extent for origin, extent in ungrouped if self.successors.may_change(origin)]
        if not changing:
            return []
        positions = {position for extent in changing for position in (extent.first, extent.last)}
        seen: set[tuple[EpisodeId, str | None]] = set()

        @daft.func.batch(return_dtype=daft.DataType.bool(), use_process=False)
        def is_example(row_ids: daft.Series, paths: daft.Series) -> np.ndarray:
            passes = np.zeros(len(row_ids), bool)
            for number, (row_id, path) in enumerate(zip(row_ids.to_pylist(), paths.to_pylist(), strict=True)):
                if row_id and (row := parse_row_id(row_id)):
                    passes[number] = (row.episode, path) not in seen or row.position in positions
                    seen.add((row.episode, path))
            return passes

        examples = df.where(is_example(df["row_id"], path_column(df))).select("row_id", path_column(df).alias("path"))
        return list(zip(*examples.to_pydict().values(), strict=True))


class Settled:
    """The stored rows, under their own ids and under those of their groups and successors."""

    def __init__(self, rows: pa.Table, successors: Mapping[RowOrigin, EpisodeId]) -> None:
        renamed = list({version.group for *_, version in members(rows)})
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


def path_column(df: daft.DataFrame) -> daft.Expression:
    """The rows' `path`, or nulls."""
    if "path" in df.column_names and df.schema()["path"].dtype.is_string():
        return df["path"]
    # A literal would reach a UDF as one value, not as a column.
    return daft.functions.when(df["row_id"].is_null(), df["row_id"])
