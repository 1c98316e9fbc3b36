"""One run of a resumable writer: stage each finished row, then pack what is staged."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import daft
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daft_mcap.errors import McapError, Warner
from daft_mcap.export.job import RECORD, Job, changed_options, read_job, refuse_changes, write_job
from daft_mcap.export.keys import KeySet, key_array, row_key
from daft_mcap.export.layout import Layout
from daft_mcap.export.ledger import Ledger
from daft_mcap.export.lock import exclusive
from daft_mcap.export.packing import pack
from daft_mcap.export.skip import check_rows, without
from daft_mcap.export.staging import ENTRY, Staging, new_segment, write_segment
from daft_mcap.storage import Folder

_ENTRY_TYPE = pa.struct(ENTRY)
# Daft numbers each use of a UDF anew in each process.
_UDF_NUMBER = re.compile(r"-\d+-\d+(?=\()")


@dataclass(frozen=True)
class Rules:
    """What becomes of each row. `note` is text that the ledger keeps for it."""

    keep: daft.Expression | None = None
    retry: daft.Expression | None = None
    note: daft.Expression | None = None

    def check(self, df: daft.DataFrame) -> None:
        for name, rule in (("keep", self.keep), ("retry", self.retry)):
            if rule is None:
                continue
            if not isinstance(rule, daft.Expression):
                raise TypeError(f"{name} must be an expression, such as col('success'), not {rule!r}.")
            if not (dtype := df.select(rule.alias(name)).schema()[name].dtype).is_boolean():
                raise TypeError(f"{name} must be true or false for each row, not {dtype}.")


class Output:
    """An output folder, held by one job."""

    def __init__(self, folder: Folder, check_held: Callable[[], None]) -> None:
        self.folder = folder
        self._check_held = check_held
        self._recorded = earlier = read_job(folder)
        self.ledger = Ledger(folder)
        self._staging = Staging(folder, self.ledger.sizes)
        self._sealed = self.ledger.settled_keys()
        self.settled = KeySet(np.concatenate([self._sealed, key_array(self._staging.entries()["key"])]))
        """The rows that were finished before this run."""
        if earlier is None and len(self.settled):
            raise McapError(f"{folder.path}/{RECORD}: the file is missing. Restore it, or choose another folder.")
        self.earlier = earlier if len(self.settled) else None
        """The job whose work the folder holds."""
        self.failed = ENTRY.empty_table()
        """The rows that this run has left for the next."""

    @property
    def staged_rows(self) -> int:
        return len(self._staging.entries())

    def claim(self, job: Job, layout: Layout) -> None:
        prefix, suffix = layout.file_name(0).split("000000")
        ours = re.compile(rf"{re.escape(prefix)}\d+{re.escape(suffix)}")
        if foreign := sorted(set(filter(ours.fullmatch, self.ledger.sizes)) - set(self.ledger.files)):
            raise McapError(
                f"{self.folder.path}/{foreign[0]}: the folder has no record of this file, and a job could overwrite "
                "it. Move it away, or choose another folder."
            )
        if self.earlier is None:
            if self._recorded and changed_options(self._recorded, job):
                self.ledger.forget_failures()
            write_job(self.folder, job)
        else:
            refuse_changes(self.folder, self.earlier, job)

    def stage(self, df: daft.DataFrame, layout: Layout, rules: Rules) -> Iterator[int]:
        """Runs `df`, and yields the count of each batch of rows once it is safe."""
        has_path = "path" in df.column_names and df.schema()["path"].dtype.is_string()
        no_text = daft.lit(None).cast(daft.DataType.string())
        stager = _Stager(self.folder, layout, self.ledger.on_last_try())

        @daft.func.batch(return_dtype=daft.DataType.from_arrow_type(_ENTRY_TYPE), use_process=False)
        def stage_rows(*columns: daft.Series) -> pa.Array:
            return stager(*columns)

        # A literal would reach the UDF as one value, not as a column.
        always = df["row_id"].not_null()
        facts = daft.functions.to_struct(
            keep=always if rules.keep is None else rules.keep.fill_null(False) & always,
            retry=~always if rules.retry is None else rules.retry.fill_null(False) & always,
            path=df["path"] if has_path else no_text,
            note=no_text if rules.note is None else rules.note,
        )
        staged = df.select(stage_rows(facts, *(df[name] for name in layout.columns)))
        failed = [self.failed]
        for batch in staged.to_arrow_iter(results_buffer_size=None):
            entries = pa.Table.from_struct_array(batch.column(0)).cast(ENTRY)
            if entries["segment"].null_count:
                failed.append(entries.filter(entries["segment"].is_null()))
                entries = entries.filter(entries["segment"].is_valid())
            if len(entries):
                self._staging.add(entries)
            yield len(batch)
        self.failed = _first_of_each(pa.concat_tables(failed))

    def seal(self, layout: Layout) -> Iterator[int]:
        """Packs what is staged, and yields counts of rows as they are dealt with.

        The new files take the lowest free numbers. Every file but the last is full, so after a kill in the middle the
        rows that are left fall into the same files as before.
        """
        self._check_held()
        staged = self._staging.entries()
        staged = staged.filter(~KeySet(self._sealed).has_keys(key_array(staged["key"])))
        entries = _first_of_each(staged)
        if repeats := len(staged) - len(entries):
            message = f"{repeats:,} rows repeat another's row_id. One of each is written."
            Warner().warn(self.folder.path, "repeated ids", message)
        self.ledger.record_dropped(entries.filter(pc.invert(entries["kept"])))
        entries = entries.filter(entries["kept"]).combine_chunks()
        free = (name for name in map(layout.file_name, count()) if name not in self.ledger.sizes)
        yield len(staged) - len(entries)
        for rows in pack(self.folder, layout, entries, list(islice(free, -(-len(entries) // layout.rows_per_file)))):
            self._check_held()
            yield rows
        self._staging.clear()
        self.ledger.record_failed(self.failed)
        self.ledger = Ledger(self.folder)

    def files(self) -> daft.DataFrame:
        names = self.ledger.files
        return daft.from_arrow(
            pa.table(
                {
                    "path": pa.array([f"{self.folder.path}/{name}" for name in names], pa.large_string()),
                    "rows": pa.array([len(rows) for rows in self.ledger.packed()], pa.int64()),
                    "size_bytes": pa.array([self.ledger.sizes[name] for name in names], pa.int64()),
                }
            )
        )


@contextmanager
def hold(folder: Folder) -> Iterator[Output]:
    with exclusive(folder) as check_held:
        yield Output(folder, check_held)


def write_resumably(
    df: daft.DataFrame, folder: Folder, layout: Layout, rules: Rules, writer: str, options: Mapping[str, Any]
) -> daft.DataFrame:
    check_rows(df)
    rules.check(df)
    if not isinstance(options["version"], str | int | None):
        raise TypeError(f"version must be text or a whole number, not {options['version']!r}.")
    keep = None if rules.keep is None else _UDF_NUMBER.sub("", repr(rules.keep))
    job = Job(writer, {**options, "keep": keep}, {"daft": daft.__version__})
    with hold(folder) as output:
        earlier = output.earlier
        if earlier and earlier.found != job.found and keep and earlier.options.get("keep"):
            # Another release of Daft may print the same expression differently.
            job = replace(job, options={**job.options, "keep": earlier.options["keep"]})
        output.claim(job, layout)
        for _ in output.stage(without(df, output.settled), layout, rules):
            pass
        for _ in output.seal(layout):
            pass
        if len(output.failed):
            message = f"{len(output.failed):,} rows are left for another try. Run the job again."
            Warner().warn(folder.path, "retry", message)
        return output.files()


def _first_of_each(entries: pa.Table) -> pa.Table:
    """In `row_id` order. Of a recording and its copy, the one whose path sorts first stays."""
    columns = {"row_id": entries["row_id"], "path": entries["path"].cast(pa.large_string())}
    order = pc.sort_indices(pa.table(columns), [(name, "ascending") for name in columns]).to_numpy()
    keys = key_array(entries["key"])[order]
    first = np.ones(len(keys), bool)
    first[1:] = keys[1:] != keys[:-1]
    return entries.take(order[first])


@dataclass(frozen=True)
class _Stager:
    """Runs on the workers. Writes a batch as a segment, and gives its entries. A row to try again has no segment."""

    folder: Folder
    layout: Layout
    last_try: KeySet

    def __call__(self, facts: daft.Series, *series: daft.Series) -> pa.Array:
        if not len(facts):
            return pa.array([], _ENTRY_TYPE)
        if not self.folder.remote and self.folder.get(RECORD) is None:
            raise McapError("a worker cannot see this folder. Use a bucket or a shared disk.", path=self.folder.path)
        columns = dict(zip(self.layout.columns, series, strict=True))
        row_ids = columns["row_id"].to_pylist()
        keep, retry, path, note = facts.to_arrow().flatten()
        settles = ~retry.to_numpy(zero_copy_only=False) | self.last_try.has(row_ids)
        kept = settles & keep.to_numpy(zero_copy_only=False)
        if not kept.all():
            mask = daft.Series.from_arrow(pa.array(kept))
            columns = {name: column.filter(mask) for name, column in columns.items()}

        blocks = list(self.layout.encode(columns)) if kept.any() else []
        lengths = np.array([len(block) for block, _ in blocks], np.int64)
        counts = np.array([rows for _, rows in blocks], np.int64)
        offset, length, item = np.zeros((3, len(row_ids)), np.int64)
        offset[kept] = np.repeat(lengths.cumsum() - lengths, counts)
        length[kept] = np.repeat(lengths, counts)
        item[kept] = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)

        segment = new_segment()
        segments = pa.array([segment] * len(row_ids), pa.large_string(), mask=~settles)
        keys = [row_key(row_id) for row_id in row_ids]
        entries = pa.table([row_ids, keys, path, note, kept, segments, offset, length, item], schema=ENTRY)
        if settles.any():
            write_segment(self.folder, segment, [block for block, _ in blocks], entries.filter(settles))
        return entries.to_struct_array().combine_chunks()
