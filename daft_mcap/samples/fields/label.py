"""`LabelField`."""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daft_mcap.container import Recording
from daft_mcap.samples.arguments import check_number_type, check_text, set_argument
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.dtypes import is_number, numpy_dtype
from daft_mcap.samples.entries import Found
from daft_mcap.samples.fields import BindContext, BoundField, Field, ValueType, timing_identity
from daft_mcap.samples.label_tables import PLACE_COLUMNS, load_labels, owners
from daft_mcap.samples.matching import RowRequest
from daft_mcap.samples.packed import compact
from daft_mcap.scan.episode_table import episode_rows
from daft_mcap.scan.episodes import Episode
from daft_mcap.scan.locating import split_spans
from daft_mcap.timeline.spans import Spans
from daft_mcap.timeline.units import FOREVER


@dataclass(frozen=True)
class LabelField(Field):
    """A column of a table of spans: the text or number of the span that holds the tick.

    A tick in no span, or in one whose value is null, has no value. It also takes the arguments of every `Field`, of
    which `match`, `max_staleness_s`, `clock` and `stamp` change nothing. Offsets and windows give lists.

    Args:
        table: Spans with `path`, and `start_time` and `end_time` or `window_start` and `window_end`. A row with no
            times labels its whole recording. It is a dataframe, which is run at once, or an Arrow table. Or it is the
            path of a Parquet, CSV or JSONL file, or of a folder that `write_annotations` wrote, as a spec needs.
        column: Of text, numbers or booleans. A `ConcatField` can join one of numbers.
        dtype: A NumPy type for numbers. None is the column's own.
    """

    table: Any = field(hash=False)
    column: str
    _: KW_ONLY
    dtype: Any = None

    value_type = ValueType.OBJECTS
    is_vector = True
    _matches = (*Field._matches, "linear")
    _default_staleness_ns = FOREVER

    def __post_init__(self) -> None:
        super().__post_init__()
        check_text("column", self.column)
        table = self.table
        if hasattr(table, "to_arrow"):
            # A dataframe's other columns, such as its clips, are not computed.
            if self.column in (names := getattr(table, "column_names", ())):
                table = table.select(*(one for one in names if one in (*PLACE_COLUMNS, "time", self.column)))
            table = table.to_arrow()
        if isinstance(table, str | os.PathLike):
            set_argument(self, "table", check_text("table", os.fspath(table)))
        elif isinstance(table, pa.Table | pa.RecordBatch):
            set_argument(self, "table", table if isinstance(table, pa.Table) else pa.table(table))
        else:
            raise TypeError(f"table must be a Daft or Arrow table, or the path of one, not a {type(table).__name__}.")
        if self.dtype is not None:
            set_argument(self, "dtype", check_number_type(self.dtype, floating=False))

    def bind(self, context: BindContext) -> BoundField:
        return Labels(self, context)

    @property
    def name_prefix(self) -> str:
        return self.column


@dataclass(frozen=True, slots=True)
class _LabelledSpans:
    """Of one recording: ascending, and apart."""

    starts: np.ndarray
    ends: np.ndarray
    values: np.ndarray
    digest: str


class Labels(BoundField):
    shape, topics = (), frozenset[str]()

    def __init__(self, field: LabelField, context: BindContext) -> None:
        self._name, storage = context.name, context.probe.catalog.options.settings.storage
        table = load_labels(field.table, field.column, storage) if isinstance(field.table, str) else field.table
        table = self._checked(table, field)
        self.object_type = table["label"].type
        self.dtype = numpy_dtype(self.object_type).name if is_number(self.object_type) else "object"
        self.field, self.names = replace(field, table=pa.table({}), match="previous"), (field.column,)
        self.identity = {
            "field": "label",
            "column": field.column,
            "dtype": self.dtype,
            **timing_identity(replace(self.field, max_staleness_s=None), Clock()),
        }
        recordings = context.probe.recordings
        found = owners(table, recordings, storage)
        if recordings and not found:
            self._report_strangers(table, recordings[0], context.optional)
        known = pc.is_in(table["path"], pa.array(list(found), table["path"].type))
        spans = self._by_recording(table.filter(pc.and_(known, table["label"].is_valid())), found)
        self._spans = compact(spans)
        self._require_overlap([one for one in recordings if one.path in spans], context.optional)

    def _checked(self, table: pa.Table, field: LabelField) -> pa.Table:
        """The columns that place a row, and `label`."""
        names = table.column_names
        # A manifest's column names are in lower case.
        column = field.column if field.column in names else field.column.lower()
        if lacking := [one for one, own in (("path", "path"), (field.column, column)) if own not in names]:
            raise ValueError(
                f"The table of the field {self._name!r} has no column {lacking[0]!r}. It has: {', '.join(names)}."
            )
        if "time" in names and not set(PLACE_COLUMNS[1:-1]) & set(names):
            raise ValueError(
                f"The table of the field {self._name!r} has times, but no spans. Give it start_time and end_time."
            )
        values = table[column]
        kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        is_text = kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())
        if not (is_number(kind) or (is_text and field.dtype is None)):
            wanted = "text or numbers" if field.dtype is None else f"numbers, as dtype={field.dtype!r} needs"
            raise ValueError(f"The field {self._name!r} takes {column!r}, which is {kind} and not {wanted}. Cast it.")
        try:
            values = values.cast(pa.large_string() if is_text else field.dtype or kind)
        except pa.ArrowInvalid as cause:
            raise ValueError(f"The field {self._name!r} has labels that {field.dtype} cannot hold: {cause}") from None
        columns = {name: table[name] for name in PLACE_COLUMNS if name in names}
        return pa.table(columns | {"path": table["path"].cast(pa.large_string()), "label": values})

    def _report_strangers(self, table: pa.Table, recording: Recording, optional: bool) -> None:
        has = f"its paths are such as {table['path'][0].as_py()!r}" if len(table) else "it is empty"
        lack = (
            f"table of the field {self._name!r} names none of the recordings, such as {recording.path}: {has}. "
            "Give it the recordings' paths, or the last parts of them."
        )
        self._report(lack, recording, optional)

    def _require_overlap(self, recordings: list[Recording], optional: bool) -> None:
        """Times in another unit, or from the recording's start, would label nothing."""
        for recording in recordings:
            spans = self._spans[recording.path]
            if ((spans.starts < recording.end_ns) & (spans.ends > recording.start_ns)).any():
                return
        for recording in recordings[:1]:
            lack = (
                f"spans of the field {self._name!r} all lie outside their recordings: one starts at "
                f"{self._spans[recording.path].starts[0]}, and {recording.path} at {recording.start_ns}. "
                "Give their times in nanoseconds, on the clock of the log times."
            )
            self._report(lack, recording, optional)

    def _report(self, lack: str, recording: Recording, optional: bool) -> None:
        if not optional:
            raise ValueError(f"The {lack}")
        recording.settings.warner.warn(recording.path, f"no labels for {self._name}", f"the {lack}")

    def _by_recording(self, table: pa.Table, found: dict[str, list[Recording]]) -> dict[str, _LabelledSpans]:
        rows = defaultdict[Recording, set[tuple[int, int, Any]]](set)
        paths, starts, ends, _ = episode_rows(table.drop_columns("label"))
        for path, start, end, value in zip(paths, starts, ends, table["label"].to_pylist(), strict=True):
            if len(found[path]) > 1 and len({one.own_fingerprint for one in found[path]}) > 1:
                raise ValueError(
                    f"The table of the field {self._name!r} has the path {path!r}, which could be "
                    f"{found[path][0].path} or {found[path][1].path}. Give more of each path."
                )
            for recording in found[path]:
                own = (start, end) if (start, end) != (None, None) else _whole_span(recording, path)
                first, stop = recording.own_span[0] if own[0] is None else own[0], FOREVER if own[1] is None else own[1]
                if first < stop:
                    rows[recording].add((first, stop, value))
        return {recording.path: self._apart(recording, sorted(own)) for recording, own in rows.items()}

    def _apart(self, recording: Recording, rows: list[tuple[int, int, Any]]) -> _LabelledSpans:
        starts, ends, values = zip(*rows, strict=True)
        for (start, end, value), (later, _, other) in pairwise(rows):
            if later < end:
                raise ValueError(
                    f"The field {self._name!r} has labels that overlap in {recording.path}: {value!r} from {start}, "
                    f"and {other!r} from {later}. End each span where the next starts, or filter the table and give "
                    "each kind of label a field of its own."
                )
        digest = hashlib.sha256(repr(rows).encode()).hexdigest()[:16]
        return _LabelledSpans(np.array(starts), np.array(ends), np.array(values, self.dtype), digest)

    def find(self, request: RowRequest) -> Found:
        wanted = self.wanted(request)
        if (spans := self._spans.get(request.episode.recording.path)) is None:
            return Found.nothing(len(wanted), (), self.dtype)
        indexes = np.searchsorted(spans.starts, wanted.times, "right") - 1
        real = wanted.possible & (indexes >= 0) & (wanted.times < spans.ends[indexes])
        return Found(spans.values[indexes], real, spans.starts[indexes])

    def default_entry(self, default: Any, name: str) -> np.ndarray:
        if isinstance(default, str) != (self.dtype == "object"):
            kind = "text" if self.dtype == "object" else "numbers"
            raise ValueError(f"The labels of the field {name!r} are {kind}, so its default cannot be {default!r}.")
        return super().default_entry(default, name)

    def identity_in(self, episode: Episode) -> object:
        spans = self._spans.get(episode.recording.path)
        return [spans and spans.digest, super().identity_in(episode)]

    def for_paths(self, paths: Collection[str]) -> Self:
        own = super().for_paths(paths)
        own._spans = {path: self._spans[path] for path in paths if path in self._spans}
        return own

    def known_gaps(self, episode: Episode) -> Spans:
        spans = self._spans.get(episode.recording.path)
        starts, ends = ([], []) if spans is None else (spans.starts.tolist(), spans.ends.tolist())
        return [(end, start) for end, start in zip([-FOREVER, *ends], [*starts, FOREVER], strict=True) if end < start]


def _whole_span(recording: Recording, path: str) -> tuple[int | None, int | None]:
    """A row that names one of a bag's files labels that file's share of it."""
    shares = split_spans(recording) if len(recording.splits) > 1 else []
    return next((span for file, span in shares if os.path.basename(file) == os.path.basename(path)), (None, None))
