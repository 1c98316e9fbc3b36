"""A field's `delay_s` in each episode."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from daft_mcap.container import Recording
from daft_mcap.samples.packed import compact
from daft_mcap.scan.episodes import Catalog, Episode
from daft_mcap.timeline.units import SECOND, exact

_LONGEST_S = 3600


def delay_ns(name: str, seconds: object) -> int:
    if abs(delay := exact(name, seconds)) > _LONGEST_S:
        raise ValueError(f"{name} is in seconds, and {seconds!r} is over an hour.")
    return round(delay * SECOND)


@dataclass(frozen=True)
class Delay:
    """One for all episodes, or else `column` has each episode's, here by its path and its span."""

    constant_ns: int = 0
    column: str | None = None
    by_path: Mapping[str, Mapping[tuple[int | None, int | None], int]] = field(default_factory=dict)

    @staticmethod
    def of(name: str, delay_s: float | str | None, catalog: Catalog) -> Delay:
        if not isinstance(delay_s, str):
            return Delay(delay_ns("delay_s", delay_s or 0))
        columns = [] if catalog.columns is None else catalog.columns.column_names
        # A manifest's column names are in lower case.
        column = next((one for one in (delay_s, delay_s.lower()) if one in columns), None)
        if catalog.columns is None or column is None:
            has = f"Its other columns are: {', '.join(columns)}" if columns else "The call has no table with others"
            raise ValueError(
                f"The field {name!r} takes its delay_s from the column {delay_s!r} of the table of episodes, which has "
                f"none of that name. {has}. Pass such a table as paths, or give delay_s a number."
            )
        cells, by_path = catalog.columns[column].to_pylist(), dict[str, dict[tuple[int | None, int | None], int]]()
        for episode in catalog.episodes:
            path, cell = episode.recording.path, cells[episode.row]
            unknown = cell is None or (isinstance(cell, float) and math.isnan(cell))
            own = 0 if unknown else delay_ns(f"For the field {name!r}, the column {column!r} of {path}", cell)
            if by_path.setdefault(path, {}).setdefault((episode.start_time, episode.end_time), own) != own:
                raise ValueError(
                    f"The table has one episode of {path} twice, with different values of {column!r}, so the field "
                    f"{name!r} has no one delay. Keep one of those rows."
                )
        return Delay(0, delay_s, compact(by_path))

    def ns(self, episode: Episode) -> int:
        spans = self.by_path.get(episode.recording.path, {})
        return spans.get((episode.start_time, episode.end_time), self.constant_ns)

    def usual_ns(self, recording: Recording) -> int:
        """That of the recording's first episode."""
        return next(iter(self.by_path.get(recording.path, {}).values()), self.constant_ns)

    def for_paths(self, paths: Collection[str]) -> Delay:
        return replace(self, by_path={path: self.by_path[path] for path in paths if path in self.by_path})

    @property
    def identity(self) -> dict[str, object]:
        if self.column is not None:
            return {"delay_column": self.column}
        return {"delay_ns": self.constant_ns} if self.constant_ns else {}
