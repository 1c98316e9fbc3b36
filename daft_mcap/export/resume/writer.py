"""One run of a resumable writer: stage each finished row, then pack what is staged."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, pairwise
from typing import Any
from uuid import uuid4

import daft
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from daft.io import IOConfig

from daft_mcap.errors import McapError, Warner
from daft_mcap.export.resume.file_format import FileFormat
from daft_mcap.export.resume.history import History, Settled, path_column
from daft_mcap.export.resume.ledger import IDENTITY, TRIES, Ledger
from daft_mcap.export.resume.packing import pack
from daft_mcap.export.resume.row_groups import as_members, one_version_each
from daft_mcap.export.resume.row_ids import parse_row_id
from daft_mcap.export.resume.row_keys import KeySet, row_keys
from daft_mcap.export.resume.skip import EARLY, forget_skipped, read_skipped, without_settled
from daft_mcap.export.resume.staging import ENTRY, segment_writer
from daft_mcap.export.resume.stored_rows import RowOrigin, each_row, extents, first_of_each, unsealed
from daft_mcap.export.resume.successors import Successors
from daft_mcap.export.resume.superseded import superseded_rows
from daft_mcap.io_config import storage_options
from daft_mcap.jobs.output import Claim, claim, open_output
from daft_mcap.jobs.record import (
    FORMAT,
    PROVISIONAL,
    RECORD,
    JobRecord,
    changed_options,
    read_job,
    refuse_changes,
    write_job,
)
from daft_mcap.jobs.source_digests import hide_paths, hide_quoted_paths, path_digest
from daft_mcap.jobs.totals import Totals
from daft_mcap.storage import Folder, StorageOptions

_BATCHES_HELD_APART = 4096
_FILES = pa.schema({"path": pa.large_string(), "rows": pa.int64(), "size_bytes": pa.int64(), "superseded": pa.int64()})
# Daft numbers each use of a UDF anew in each process.
_UDF_NUMBER = re.compile(r"-\d+-\d+(?=\()")


@dataclass(frozen=True)
class Rules:
    """What becomes of each row. `note` is text that the ledger keeps for it."""

    keep: daft.Expression | None = None
    retry: daft.Expression | None = None
    note: daft.Expression | None = None
    tries: int | None = TRIES
    """The run that writes a row in spite of `retry`. With None there is none, and failures are not recorded."""


class Output:
    """An output folder, held by one job."""

    def __init__(self, folder: Folder, held: Claim) -> None:
        self.folder = folder
        self._held, self._check_held = held, held.check_held
        self._recorded = earlier = held.earlier
        self.history = history = History(folder)
        self.ledger, self._staging = history.ledger, history.staging
        if earlier is None and len(history.rows):
            message = "the file is missing. Restore it, or choose another folder."
            raise McapError(message, path=f"{folder.path}/{RECORD}")
        self.earlier = earlier if len(history.rows) else None
        """The job whose work the folder holds."""
        self._given: set[RowOrigin] = set()
        self._counts_tries, self._has_begun = True, False
        self._run = uuid4().hex
        self._made = self._skipped = ENTRY.empty_table()
        self.failed = ENTRY.empty_table()
        """The rows that this run has left for the next."""

    @cached_property
    def settled(self) -> Settled:
        """The rows that earlier runs finished. `recognize` adds those whose ids have changed."""
        return Settled(self.history.rows, self.history.successors.of)

    @property
    def staged_rows(self) -> int:
        return len(self._staging.entries())

    def recognize(self, examples: Sequence[tuple[str, str | None]], storage: StorageOptions) -> Settled:
        """Takes a `row_id` and `path` from each episode of the input, copies included.

        It comes before any episode is staged that `History.may_rename`, and before `seal`.
        """
        self.settled = self.history.settled(examples, storage)
        if self._has_begun:
            self.history.successors.save()
        rows = ((parse_row_id(row_id), path) for row_id, path in examples)
        self._given = {RowOrigin(row.episode, path and path_digest(path)) for row, path in rows if row}
        return self.settled

    def begin(self, job: JobRecord, file_format: FileFormat) -> None:
        """Records the job. It comes after `refuse_changes` has compared that with `earlier`."""
        prefix, suffix = file_format.file_name(0).split("000000")
        ours = re.compile(rf"{re.escape(prefix)}\d+{re.escape(suffix)}")
        if foreign := sorted(set(filter(ours.fullmatch, self.ledger.sizes)) - set(self.ledger.files)):
            raise McapError(
                "the folder has no record of this file, and a job could overwrite it. Move it away, or choose another "
                "folder.",
                path=f"{self.folder.path}/{foreign[0]}",
            )
        if self.earlier is None and self._recorded and changed_options(self._recorded, job):
            self.ledger.forget_failures()
        # The successors come first, since they are found by paths that the migration takes away.
        self.history.successors.save()
        self._has_begun = True
        migrates = self._recorded is not None and self._recorded.format < FORMAT
        if migrates:
            self.ledger.migrate()
        if self.earlier is None or migrates:
            write_job(self.folder, replace(job, found=self.earlier.found) if self.earlier else job)

    @property
    def is_provisional(self) -> bool:
        return self.earlier is not None and PROVISIONAL in self.earlier.found and not len(self.history.sealed)

    def confirm(self) -> None:
        """Records that what the job found is no longer provisional."""
        if (job := read_job(self.folder)) and PROVISIONAL in job.found:
            found = {name: value for name, value in job.found.items() if name != PROVISIONAL}
            write_job(self.folder, replace(job, found=found))

    def without_staged(self) -> Output:
        """Deletes the rows of a provisional job, so that it can begin again. No query may be staging more."""
        self._check_held()
        self._staging.clear()
        return Output(self.folder, self._held)

    def stage(
        self,
        df: daft.DataFrame,
        file_format: FileFormat,
        rules: Rules,
        on_failed: Callable[[pa.Table], None] = lambda _: None,
    ) -> Iterator[int]:
        """Runs `df` less its settled rows, and yields the count of each batch of rows once it is safe.

        `on_failed` is given the rows that are left for the next run, as they come.
        """
        df = without_settled(df, self.settled, self.folder, self._run)
        no_text = daft.lit(None).cast(daft.DataType.string())
        self._counts_tries = rules.tries is not None
        last_try = KeySet(row_keys([])) if rules.tries is None else self.ledger.on_last_try(rules.tries)
        stage_rows = segment_writer(self.folder, file_format, last_try)
        # A literal would reach the UDF as one value, not as a column.
        always = df["row_id"].not_null()
        facts = daft.functions.to_struct(
            keep=always if rules.keep is None else rules.keep.fill_null(False) & always,
            retry=~always if rules.retry is None else rules.retry.fill_null(False) & always,
            path=path_column(df),
            note=no_text if rules.note is None else rules.note,
        )
        staged = df.select(stage_rows(facts, *(df[name] for name in file_format.columns)))
        failed, made = [self.failed], [self._made]
        for batch in staged.to_arrow_iter(results_buffer_size=None):
            entries = pa.Table.from_struct_array(batch.column(0)).cast(ENTRY)
            made.append(entries)
            if len(made) > _BATCHES_HELD_APART:
                made = [pa.concat_tables(made).combine_chunks()]
            if entries["segment"].null_count:
                failed.append(entries.filter(entries["segment"].is_null()))
                on_failed(failed[-1])
                entries = entries.filter(entries["segment"].is_valid())
            if len(entries):
                self._staging.add(entries)
            yield len(batch)
        self.failed = first_of_each(pa.concat_tables(failed))
        self._made = pa.concat_tables(made)

    def take_staged(self) -> Settled:
        """The rows that `stage` has made safe since the last call. `totals` no longer counts them."""
        made, self._made = self._made, ENTRY.empty_table()
        return Settled(made.filter(made["segment"].is_valid()), {})

    def seal(self, file_format: FileFormat, one_query: bool = False) -> Iterator[int]:
        """Packs what is staged, and yields counts of rows as they are dealt with.

        The new files take the lowest free numbers. Every file but the last is full, so after a kill in the middle the
        rows that are left fall into the same files as before. `one_query` is as for `superseded_rows`.
        """
        self._check_held()
        staged = unsealed(self.history.sealed, self._staging.entries())
        whole = staged.filter(one_version_each(self.history.sealed, staged, self.failed))
        entries = first_of_each(whole)
        if repeats := len(whole) - len(entries):
            Warner().emit(self.folder.path, f"{repeats:,} rows repeat another's row_id. One of each is written.")
        self.ledger.record_dropped(entries.filter(pc.invert(entries["kept"])))
        entries = entries.filter(entries["kept"]).combine_chunks()
        free = (name for name in map(file_format.file_name, count()) if name not in self.ledger.sizes)
        yield len(staged) - len(entries)
        for rows in pack(self.folder, file_format, entries, free):
            self._check_held()
            yield rows
        self._staging.clear()
        if self._counts_tries:
            self.ledger.record_failed(self.failed)
        self.ledger = Ledger(self.folder)
        rows = self.ledger.sealed()
        self._skipped = as_members(read_skipped(self.folder, self._run), rows)
        self._supersede(rows, one_query)
        forget_skipped(self.folder)

    def _supersede(self, rows: pa.Table, one_query: bool) -> None:
        if not len(self.history.rows):
            return
        seen = [self._made, self._skipped, read_skipped(self.folder, EARLY)]
        given = self._given.union(origin for rows in seen for _, origin, _ in each_row(hide_paths(rows)))
        stored, earlier = extents(rows), self.ledger.superseded()
        superseded = superseded_rows(rows, stored, Successors(self.folder, stored), given, earlier, one_query)
        if not superseded.equals(earlier):
            self.ledger.record_superseded(superseded)

    def totals(self) -> Totals:
        """Of the recordings and the rows that `stage` was given. It comes after `seal`.

        A recording is failed if any of its rows is, and otherwise out if any is.
        """
        dropped = pa.concat_tables(rows.select(IDENTITY) for rows in (self.history.sealed[:0], *self.ledger.dropped()))
        made = self._made.append_column("number", pa.array(np.arange(len(self._made))))
        done = first_of_each(made.filter(made["segment"].is_valid()))
        failed = first_of_each(unsealed(done, made.filter(made["segment"].is_null())))
        kept = done.filter(done["kept"])
        counted = np.isin(made["number"], np.concatenate([kept["number"], failed["number"]]))
        settled = self._skipped.sort_by([("row_id", "ascending"), ("path", "ascending")])
        ids = settled["row_id"].to_pylist()
        is_out = ~Settled(dropped, self.history.successors.of).has(ids)
        is_out[1:] &= np.array([one != other for one, other in pairwise(ids)], bool)
        outcomes = [
            ("failed", failed),
            ("out", kept),
            ("out", settled.filter(is_out)),
            ("skipped", settled.filter(~is_out)),
            ("skipped", made.filter(~counted)),
        ]
        totals, seen = Totals(), set[object]()
        for outcome, rows in outcomes:
            before = len(seen)
            for batch in hide_paths(rows.select(["row_id", "path"])).to_batches(65_536):
                for row_id, path in zip(*batch.to_pydict().values(), strict=True):
                    row = None if path else parse_row_id(row_id)
                    if recording := path or (row and (row.episode.name, row.episode.fingerprint or row.episode.hash)):
                        seen.add(recording)
            totals.add(outcome, len(rows), len(seen) - before)
        return totals


@contextmanager
def hold(folder: Folder) -> Iterator[Output]:
    with claim(folder, whole=False) as held:
        yield Output(folder, held)


def write_resumably(
    df: daft.DataFrame,
    out: str | os.PathLike[str],
    io_config: IOConfig | None,
    file_format: FileFormat,
    rules: Rules,
    writer: str,
    options: Mapping[str, Any],
) -> daft.DataFrame:
    """The whole run of the public function `writer`, for a `df` that `check_rows` has passed.

    `options` are its arguments that a rerun may not change, `version` among them.
    """
    folder = open_output(out, io_config)
    for name, rule in (("keep", rules.keep), ("retry", rules.retry)):
        if not isinstance(rule, daft.Expression | None):
            raise TypeError(f"{name} must be an expression, such as col('success'), not {rule!r}.")
        if rule is not None and not (dtype := df.select(rule.alias(name)).schema()[name].dtype).is_boolean():
            raise TypeError(f"{name} must be true or false for each row, not {dtype}.")
    if not isinstance(options["version"], str | int | None):
        raise TypeError(f"version must be text or a whole number, not {options['version']!r}.")
    keep = None if rules.keep is None else hide_quoted_paths(_UDF_NUMBER.sub("", repr(rules.keep)))
    job = JobRecord(writer, {**options, "keep": keep}, {"daft": daft.__version__})
    with hold(folder) as output:
        earlier = output.earlier
        if earlier and earlier.found != job.found and keep and earlier.options.get("keep"):
            # Another release of Daft may print the same expression differently.
            job = replace(job, options={**job.options, "keep": earlier.options["keep"]})
        if earlier:
            refuse_changes(folder, earlier, job)
        output.recognize(output.history.examples_of(df), storage_options(io_config))
        output.begin(job, file_format)
        sum(output.stage(df, file_format, rules))
        sum(output.seal(file_format))
        totals = output.totals()
        if len(output.failed):
            message = f"{len(output.failed):,} rows are left for another try, of {totals.rows_in:,}. Run the job again."
            Warner().emit(folder.path, message)
        ledger = output.ledger
        files = [
            (f"{folder.path}/{name}", len(superseded), ledger.sizes[name], int(superseded.sum()))
            for name, superseded in zip(ledger.files, map(ledger.is_superseded(), ledger.packed()), strict=True)
        ]
        return totals.beside([dict(zip(_FILES.names, file, strict=True)) for file in files], _FILES)
