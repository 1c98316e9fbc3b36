"""`prepare`: the job, from its input to its counts."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa
from daft.io import IOConfig

from daft_mcap.errors import Warner, reason_of
from daft_mcap.export.formats.webdataset import WebDatasetFormat
from daft_mcap.export.resume.writer import Output, hold
from daft_mcap.io_config import storage_options
from daft_mcap.jobs.inputs import RelativePaths, read_input
from daft_mcap.jobs.output import open_output
from daft_mcap.jobs.progress import counted, follow
from daft_mcap.jobs.record import JobRecord, refuse_changes
from daft_mcap.jobs.totals import Totals
from daft_mcap.preparation.config import Config
from daft_mcap.preparation.fields import JobFields
from daft_mcap.preparation.outcome import Outcome, account
from daft_mcap.preparation.plan import JobPlan, OtherTopicsError
from daft_mcap.preparation.report import write_report
from daft_mcap.preparation.steps import compose, with_extras
from daft_mcap.preparation.summary import Note, Summary, summarize
from daft_mcap.runtime import thread_pool
from daft_mcap.samples.spec import SampleSpec
from daft_mcap.scan.episodes import Paths, list_paths
from daft_mcap.storage import Folder

_WRITER = "daft-mcap prepare"


def prepare(
    paths: Paths,
    out: str | os.PathLike[str],
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    spec: SampleSpec | str | os.PathLike[str] | None = None,
    sidecars: Sequence[str] | None = None,
    io_config: IOConfig | None = None,
) -> Totals:
    """Turns recordings into labelled WebDataset shards and a report, as `daft-mcap prepare` does. A rerun resumes.

    It runs on Daft's runner, and shows its progress on standard error. The command and this function continue each
    other's folders.

    Args:
        paths: One manifest; or files, folders, globs and URLs; or a table of episodes.
        out: A folder or a bucket's URL.
        config: A TOML file, or its tables as a dict, such as `{"clips": {"fps": 5}}`. None takes every camera and
            joint topic, in clips of 3.2 s at 10 fps and 256×256, and runs no model.
        spec: A `SampleSpec` or its file. It gives the fields, and the rate, window, clock and sidecars that it has.
        sidecars: Files beside each recording that are read as part of it.
        io_config: Credentials for the input, the config and `out`.

    Returns:
        The counts of the whole input, earlier runs' work included, as the attributes `recordings_in`,
        `recordings_out`, `recordings_skipped` and `recordings_failed` for episodes, and `rows_in`, `rows_out`,
        `rows_skipped` and `rows_failed` for clips.

    Raises:
        McapError: The config is wrong, or `out` is busy or holds work done with other options. Or some episodes or
            clips failed: it names them all, with the counts, once the others are in the shards.
    """
    outcome = run_job(paths, open_output(out, io_config), Config(config, storage_options(io_config), spec, sidecars))
    if outcome.failed:
        raise outcome.failure()
    return outcome.totals


def run_job(
    paths: Paths, folder: Folder, config: Config, on_plan: Callable[[JobPlan, JobFields], None] | None = None
) -> Outcome:
    """A bad recording or a failed clip stops no other. The outcome counts them.

    `on_plan` is called before the first clip is made, and again if the job starts again with other topics.
    """
    settings = config.scan.settings
    given = read_input(paths, settings.storage)
    episodes = given.episodes
    episodes = with_extras(episodes, config.delay_columns) if isinstance(episodes, pa.Table) else episodes
    listing = list_paths(episodes, config.scan, keep_going=True)
    public = RelativePaths(listing.paths, given.locations, given.manifest)

    def make_clips(plan: JobPlan, output: Output) -> tuple[WebDatasetFormat, int]:
        """Gives the count of those that it tried."""
        rounds = plan.rounds()
        first = next(rounds)
        steps = compose(first.fields, first.left.catalog, config, public)
        output.begin(JobRecord(_WRITER, _options(config, output.earlier), plan.found), steps.shards)
        if on_plan:
            on_plan(plan, first.fields)

        def stage() -> Iterator[int]:
            later = (
                compose(one.fields, one.left.catalog, config, public) for one in rounds if one.left.catalog.episodes
            )
            for one in chain([steps] if first.left.pending else [], later):
                for count in output.stage(*one, partial(_record_faults, output, plan)):
                    plan.open_ahead()
                    yield count

        return steps.shards, follow("Clips", "clips", stage(), lambda: plan.expected)

    with hold(folder) as output, thread_pool(1) as opener:
        if output.earlier:
            refuse_changes(folder, output.earlier, JobRecord(_WRITER, _options(config, output.earlier)))
        plan = JobPlan(listing, config, output, opener)
        try:
            shards, tried = make_clips(plan, output)
        except OtherTopicsError as other:
            output = output.without_staged()
            plan = JobPlan(listing, config, output, opener, other.preview)
            shards, tried = make_clips(plan, output)
        follow("Packing", "clips", output.seal(shards, one_query=True), output.staged_rows)
        summary = summarize(output, plan, public)
        output.history.successors.record_faults({key: one.path in summary.faults for key, one in plan.episodes.items()})
        outcome = account(plan, summary, tried - len(output.failed), settings.skip_errors)
        write_report(folder, outcome, public)
    _warn(folder.path, plan, summary)
    for one in plan.left_out if settings.skip_errors else ():
        settings.warner.warn(one.error.path or one.path, "left out", f"{reason_of(one.error)} It is left out.")
    return outcome


def _record_faults(output: Output, plan: JobPlan, failed: pa.Table) -> None:
    """At once, since a run may be killed, and the recording repaired before the next."""
    rows = zip(failed["path"].to_pylist(), failed["note"].to_pylist(), strict=True)
    if paths := {path for path, note in rows if Note.parse(note).fault}:
        output.history.successors.record_faults({key: True for key, one in plan.episodes.items() if one.path in paths})


def _options(config: Config, earlier: JobRecord | None) -> Mapping[str, Any]:
    """Naming the joints that the folder has anyway is no change. It lets in a recording that has more."""
    if earlier is None:
        return config.options
    joints = {f"signals.{name}.names": names for name, names in earlier.found["names"].items()}
    return {
        name: value for name, value in config.options.items() if name in earlier.options or joints.get(name) != value
    }


def _warn(path: str, plan: JobPlan, summary: Summary) -> None:
    warner, held = Warner(), summary.episodes
    if stale := [episode for episode in held.values() if episode.stale]:
        warner.emit(
            path,
            f"the shards also hold {counted(len(stale), 'episode')} that the input no longer has in the same form, "
            f"such as {stale[0].path}. To be rid of them, use a new folder.",
        )
    if edited := [one for key, one in held.items() if plan.episodes.get(key, one).task != one.task]:
        warner.emit(
            path,
            f"the task of {counted(len(edited), 'episode')} has changed, such as {edited[0].path}. "
            "Finished clips keep the old text. To replace it, use a new folder.",
        )
