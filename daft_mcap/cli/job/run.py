"""Runs the job once, from its input to its closing summary."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Sequence

from tqdm import tqdm

from daft_mcap.cli.cluster import join_cluster
from daft_mcap.cli.job.config import load_config
from daft_mcap.cli.job.plan import Plan, make_plan, open_episodes
from daft_mcap.cli.job.report import REPORT, write_report
from daft_mcap.cli.job.steps import compose
from daft_mcap.cli.job.summary import Summary, summarize
from daft_mcap.cli.terminal import printable
from daft_mcap.errors import Warner, format_bytes
from daft_mcap.export.job import Job, refuse_changes
from daft_mcap.export.resumable import hold
from daft_mcap.export.skip import open_output
from daft_mcap.io_config import storage_options

_WRITER = "daft-mcap prepare"
_LOG_EVERY_S = 30


def run_job(inputs: Sequence[str], out: str, config_file: str | None = None, ray_address: str | None = None) -> None:
    began = time.monotonic()
    config = load_config(config_file, storage_options(None))
    folder = open_output(out, None)
    if ray_address is not None:
        join_cluster(ray_address)
    catalog = open_episodes(inputs, config)

    with hold(folder) as output:
        if output.earlier:
            refuse_changes(folder, output.earlier, Job(_WRITER, config.options))
        plan = make_plan(catalog, config, output.earlier.found if output.earlier else {}, output.settled)
        clips, shards, rules = compose(plan, config)
        output.claim(Job(_WRITER, config.options, plan.found), shards)
        _announce(plan)
        pending = plan.left.pending
        made = _follow("Clips", output.stage(clips, shards, rules), pending) if pending else 0
        _follow("Packing", output.seal(shards), output.staged_rows)
        summary = summarize(output)
        without_clips = [
            one.episode.recording.path for key, one in plan.episodes.items() if key not in summary.episodes
        ]
        write_report(folder, summary, without_clips)
    _warn_of_edits(folder.path, plan, summary)
    _close(folder.path, summary, len(without_clips), made, time.monotonic() - began)


def _announce(plan: Plan) -> None:
    clips, pending = plan.left.rows, plan.left.pending
    done = f", {clips - pending:,} of them done" if pending < clips else ""
    print(f"{_some(len(plan.episodes), 'episode')}, {_some(clips, 'clip')}{done}", file=sys.stderr)
    for name, field in plan.sampler.fields.items():
        member = f"{name}.{'mp4' if name in plan.cameras else 'npy'}"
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


def _warn_of_edits(path: str, plan: Plan, summary: Summary) -> None:
    warner = Warner()
    stale = [episode for key, episode in summary.episodes.items() if key not in plan.episodes]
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


def _close(path: str, summary: Summary, without_clips: int, made: int, seconds: float) -> None:
    problems = ", ".join(f"{problem} ({clips:,})" for problem, clips in summary.problems.most_common(4))
    lines = {
        "This run": f"{_some(made, 'clip')} in {tqdm.format_interval(seconds)}",
        "Written": f"{_some(summary.written, 'clip')} in {_some(summary.shards, 'shard')}, "
        f"{format_bytes(summary.size_bytes)}: {path}/*.tar",
        "Problems": f"in {_some(summary.flawed, 'clip')}: {problems}" if problems else "none",
        "Left out": summary.dropped and f"{_some(summary.dropped, 'clip')}, for quality",
        "No clips": without_clips and f"from {_some(without_clips, 'episode')}; the report lists them",
        "Not done": summary.waiting and f"{_some(summary.waiting, 'clip')} got no caption. Run again to retry.",
        "Errors": summary.errors and "{!r} ({:,})".format(*summary.errors.most_common(1)[0]),
        "Report": f"{path}/{REPORT}",
    }
    print("\n".join(f"{label:<9} {text}" for label, text in lines.items() if text))


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
