"""The account that a job gives of its input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import daft
import pyarrow as pa
from daft import DataFrame

from daft_mcap.errors import McapError, as_raised, reason_of


@dataclass
class Totals:
    """Each `_in` is the sum of the counts after it. `_out` includes the work of earlier runs."""

    recordings_in: int = 0
    recordings_out: int = 0
    recordings_skipped: int = 0
    recordings_failed: int = 0
    rows_in: int = 0
    rows_out: int = 0
    rows_skipped: int = 0
    rows_failed: int = 0

    def add(self, outcome: str, rows: int = 0, recordings: int = 1) -> None:
        """`outcome` is `"out"`, `"skipped"` or `"failed"`."""
        for name in ("in", outcome):
            vars(self)[f"recordings_{name}"] += recordings
            vars(self)[f"rows_{name}"] += rows

    def of(self, unit: str) -> list[int]:
        """The `"recordings"` or `"rows"` that went in, came out, were skipped and failed."""
        return [count for name, count in vars(self).items() if name.startswith(unit)]

    def __str__(self) -> str:
        line = "{}: {:,} in = {:,} out + {:,} skipped + {:,} failed"
        return "\n".join(line.format(unit, *self.of(unit)) for unit in ("recordings", "rows"))

    def beside(self, rows: Sequence[dict[str, Any]], schema: pa.Schema) -> DataFrame:
        """A summary, with these in the column `totals` of each row."""
        kind, counts = pa.struct([(field.name, pa.int64()) for field in fields(self)]), asdict(self)
        schema = schema.append(pa.field("totals", kind))
        return daft.from_arrow(pa.Table.from_pylist([{**row, "totals": counts} for row in rows], schema))

    def failure(self, errors: Sequence[McapError], way_out: str) -> McapError:
        """One error that names every bad input once, of the first one's class and path."""
        first, *others = {str(error): error for error in errors}.values()
        named = "\n".join([reason_of(first), *map(str, others), ""]) if others else f"{reason_of(first)} "
        return type(first)(f"{named}Finished episodes are kept: a rerun resumes. {way_out}\n{self}", path=first.path)


def with_path(error: McapError, path: str) -> McapError:
    """The error of a failed input, which names the input `path` unless it names a file already."""
    error = as_raised(error)
    return error if error.path else McapError(str(error), path=path)
