"""Runs the job once, from its input to its closing summary."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tqdm import tqdm

from daft_mcap.cli.cluster import join_cluster
from daft_mcap.cli.terminal import printable
from daft_mcap.errors import Warner, format_bytes, reason_of
from daft_mcap.export.resumable import hold
from daft_mcap.export.skip import open_output
from daft_mcap.io_config import storage_options
from daft_mcap.jobs.record import JobRecord, refuse_changes
from daft_mcap.preparation.config import Config, load_config
from daft_mcap.preparation.counts import Outcome, account
from daft_mcap.preparation.inputs import open_episodes, public_paths
from daft_mcap.preparation.plan import JobPlan, clips_missing, errors_of, make_plan
from daft_mcap.preparation.report import REPORT, write_report
from daft_mcap.preparation.steps import compose
from daft_mcap.preparation.summary import Summary, summarize

_WRITER = "daft-mcap prepare"
_LOG_EVERY_S = 30


def run_job(inputs: Sequence[str], out: str, config_file: str | None = None, ray_address: str | None = None) -> Outcome:
    """A bad recording or a failed clip stops no other. The outcome counts them."""
    began = time.monotonic()
    config = load_config(config_file, storage_options(None))
    folder = open_output(out, None)
    if ray_address is not None:
        join_cluster(ray_address)
    catalog = open_episodes(inputs, config, keep_going=True)

    with hold(folder) as output:
        options = _options(config, output.earlier)
        if output.earlier:
            refuse_changes(folder, output.earlier, JobRecord(_WRITER, options))
        plan = make_plan(catalog, config, output)
        paths = public_paths(inputs, config, plan.catalog)
        clips, shards, rules = compose(plan.fields, plan.left.catalog, config, paths)
        output.claim(JobRecord(_WRITER, options, plan.fields.found), shards)
        _announce(plan)
        pending = plan.left.pending
        tried = _follow("Clips", output.stage(clips, shards, rules), pending) if pending else 0
        _follow("Packing", output.seal(shards, one_query=True), output.staged_rows)
        summary = summarize(output, plan, paths)
        outcome = account(plan, clips_missing(plan, output), summary)
        write_report(
            folder, summary, *([paths[one] for one in some] for some in (outcome.without_clips, outcome.failed))
        )
    _warn_of_edits(folder.path, plan, summary)
    _name_bad_recordings(plan, summary)
    _close(folder.path, summary, outcome, tried - len(output.failed), time.monotonic() - began)
    return outcome


def _options(config: Config, earlier: JobRecord | None) -> Mapping[str, Any]:
    """Naming the joints that the folder has anyway is no change. It lets in a recording that has more."""
    if earlier is None:
        return config.options
    joints = {f"signals.{name}.names": names for name, names in earlier.found["names"].items()}
    return {
        name: value for name, value in config.options.items() if name in earlier.options or joints.get(name) != value
    }


def _announce(plan: JobPlan) -> None:
    clips, pending = plan.left.rows, plan.left.pending
    done = f", {clips - pending:,} of them done" if pending < clips else ""
    unread = f"; {len(plan.catalog.left_out):,} more cannot be read" if plan.catalog.left_out else ""
    print(f"{_some(len(plan.episodes), 'episode')}, {_some(clips, 'clip')}{done}{unread}", file=sys.stderr)
    for name, field in plan.fields.sampler.fields.items():
        member = f"{name}.{'mp4' if name in plan.fields.cameras else 'npy'}"
        print(f"  {member:<14} {printable(', '.join(sorted(field.topics)))}", file=sys.stderr)


def _follow(label: str, counts: Iterable[int], total: int) -> int:
    """A bar on a terminal, and a line now and then in a log."""
    live = sys.stderr.isatty()
    so_far, estimate = "{desc}: {n:,} of {total:,} ", "{elapsed} gone, {remaining} left, {rate_noinv_fmt}"
    with tqdm(
        desc=label,
        total=total,
        disable=not total,
        unit=" clips",
        smoothing=0.05,
        miniters=1,
        dynamic_ncols=live,
        mininterval=0.2 if live else _LOG_EVERY_S,
        maxinterval=3600,
        bar_format=so_far + ("|{bar}| " if live else "({percentage:.0f}%), ") + estimate,
        file=sys.stderr if live else _Lines(),
    ) as bar:
        for count in counts:
            bar.update(count)
        bar.total = bar.n or total  # The plan's count is an upper bound.
        return int(bar.n)


class _Lines:
    """Turns a bar's redrawing into whole lines."""

    def write(self, text: str) -> None:
        if text := text.strip():
            print(text, file=sys.stderr, flush=True)


def _warn_of_edits(path: str, plan: JobPlan, summary: Summary) -> None:
    warner = Warner()
    stale = [episode for episode in summary.episodes.values() if episode.stale]
    if stale:
        warner.warn(
            path,
            "stale episodes",
            f"the shards also hold {_some(len(stale), 'episode')} that the input no longer has in the same form, "
            f"such as {stale[0].path}. To be rid of them, use a new folder.",
        )
    edited = [
        one for key, one in summary.episodes.items() if key in plan.episodes and plan.episodes[key].task != one.task
    ]
    if edited:
        warner.warn(
            path,
            "edited tasks",
            f"the task of {_some(len(edited), 'episode')} has changed, such as {edited[0].path}. "
            "Finished clips keep the old text. To replace it, use a new folder.",
        )


def _name_bad_recordings(plan: JobPlan, summary: Summary) -> None:
    settings, errors = plan.catalog.options.settings, sorted(summary.faults.values())
    if settings.skip_errors:
        for one in plan.catalog.left_out:
            settings.warner.warn(one.error.path or one.path, "left out", f"{reason_of(one.error)} It is left out.")
    else:
        errors = [*errors_of(plan.catalog), *errors]
    for error in errors:
        print(f"daft-mcap: {printable(error)}", file=sys.stderr)


def _close(path: str, summary: Summary, outcome: Outcome, made: int, seconds: float) -> None:
    problems = ", ".join(f"{problem} ({clips:,})" for problem, clips in summary.problems.most_common(4))
    without_clips = len(outcome.without_clips)
    lines = {
        "This run": f"{_some(made, 'clip')} in {tqdm.format_interval(seconds)}",
        "Written": f"{_some(summary.written, 'clip')} in {_some(summary.shards, 'shard')}, "
        f"{format_bytes(summary.size_bytes)}: {path}/*.tar",
        "Problems": f"in {_some(summary.flawed, 'clip')}: {problems}" if problems else "none",
        "Left out": summary.dropped and f"{_some(summary.dropped, 'clip')}, for quality",
        "Damaged": summary.incomplete
        and f"{_some(summary.incomplete, 'clip')} may lack data, until the recording is repaired or finished",
        "Replaced": summary.superseded
        and f"{_some(summary.superseded, 'more clip')} in the shards; _job/superseded.rows lists them",
        "No clips": without_clips and f"from {_some(without_clips, 'episode')}; the report lists them",
        "Not done": summary.waiting and f"{_some(summary.waiting, 'clip')} got no caption. Run again to retry.",
        "Errors": summary.errors and "{!r} ({:,})".format(*summary.errors.most_common(1)[0]),
        "Report": f"{path}/{REPORT}",
        "Episodes": outcome.episodes,
        "Clips": outcome.clips,
    }
    print("\n".join(f"{label:<9} {text}" for label, text in lines.items() if text))


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
