"""The path and span of each row in a table of episodes or windows."""

from __future__ import annotations

import pyarrow as pa

from daft_mcap.timeline.units import time_ns

WINDOW_COLUMNS = ("window_start", "window_end")
_OWN_COLUMNS = ("path", "start_time", "end_time", "group_row_id")

Times = list[int | None]


def episode_rows(table: pa.Table) -> tuple[list[str], Times, Times, pa.Table | None]:
    """The paths, starts and ends, and the other columns. A row with a window and an episode's times has the overlap."""
    if "path" not in table.column_names:
        raise ValueError(f"A table of episodes needs a `path` column; this one has {table.column_names}.")
    names = table["path"].to_pylist()
    spans = [("start_time", "end_time"), WINDOW_COLUMNS]
    (starts, ends), (window_starts, window_ends) = times = [[_times(table, name) for name in span] for span in spans]
    for row, name in enumerate(names):
        if not name or not isinstance(name, str):
            raise ValueError(f"Row {row} of the table of episodes has no text for its path.")
    for (_, end_name), (firsts, stops) in zip(spans, times, strict=True):
        for row, (start, end) in enumerate(zip(firsts, stops, strict=True) if end_name in table.column_names else ()):
            if start is not None and end is not None and start > end:
                raise ValueError(
                    f"Row {row} of the table of episodes has its {end_name} ({end}) before its start ({start})."
                )
    columns = table.drop_columns([name for name in _OWN_COLUMNS if name in table.column_names])
    if set(WINDOW_COLUMNS) & set(table.column_names):
        starts = [max(_given(pair), default=None) for pair in zip(starts, window_starts, strict=True)]
        ends = [min(_given(pair), default=None) for pair in zip(ends, window_ends, strict=True)]
        columns = with_source_ids(columns)
    return names, starts, ends, columns.combine_chunks() if columns.num_columns else None


def with_source_ids(columns: pa.Table) -> pa.Table:
    """For rows that have ids of their own."""
    if "source_row_id" in columns.column_names and "row_id" in columns.column_names:
        columns = columns.drop_columns("source_row_id")
    return columns.rename_columns(["source_row_id" if one == "row_id" else one for one in columns.column_names])


def _given(times: tuple[int | None, ...]) -> list[int]:
    return [time for time in times if time is not None]


def _times(table: pa.Table, name: str) -> Times:
    if name not in table.column_names:
        return [None] * len(table)
    column = table[name]
    if pa.types.is_timestamp(column.type) and column.type.tz:
        column = column.cast(pa.timestamp("ns", column.type.tz)).cast(pa.int64())
    return [None if value is None else time_ns(f"The column {name}", value) for value in column.to_pylist()]
