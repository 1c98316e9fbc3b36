"""`daft-mcap prepare`: recordings to labelled shards."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tqdm import tqdm

from daft_mcap.cli.terminal import printable
from daft_mcap.errors import format_bytes
from daft_mcap.jobs.progress import counted

if TYPE_CHECKING:
    from daft_mcap.preparation.fields import JobFields
    from daft_mcap.preparation.outcome import Outcome
    from daft_mcap.preparation.plan import JobPlan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a manifest (JSONL, CSV or Parquet, with path and task), or recordings: files, folders, globs or URLs",
    )
    add("--out", required=True, metavar="DIR", help="a folder or bucket for the shards and the report")
    add(
        "--config",
        metavar="job.toml",
        help="the job's options; by default every camera and joint topic, 3.2 s clips, 10 fps, 256x256 and no model",
    )
    add("--spec", metavar="FILE", help="a SampleSpec, which gives the fields, the rate, the clock and the sidecars")
    add("--sidecar", action="append", dest="sidecars", metavar="NAME", help="a file beside each recording to read too")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster: HOST:PORT, or auto on one of its nodes")


def run(arguments: argparse.Namespace) -> int:
    return run_and_print(
        arguments.inputs, arguments.out, arguments.config, arguments.ray, arguments.spec, arguments.sidecars
    )


def run_and_print(
    inputs: Sequence[str],
    out: str,
    config_file: str | None,
    ray_address: str | None = None,
    spec: str | None = None,
    sidecars: Sequence[str] | None = None,
) -> int:
    """Gives the exit status."""
    from daft_mcap.cli.cluster import join_cluster
    from daft_mcap.io_config import storage_options
    from daft_mcap.jobs.output import open_output
    from daft_mcap.preparation.config import Config
    from daft_mcap.preparation.job import run_job

    began = time.monotonic()
    config, folder = Config(config_file, storage_options(None), spec, sidecars), open_output(out, None)
    if ray_address is not None:
        join_cluster(ray_address)
    outcome = run_job(inputs, folder, config, _print_plan)
    for error in dict.fromkeys(map(str, outcome.errors.values())):
        print(f"daft-mcap: {printable(error)}", file=sys.stderr)
    _print_outcome(folder.path, outcome, time.monotonic() - began)
    return int(bool(outcome.failed))


def _print_plan(plan: JobPlan, fields: JobFields) -> None:
    if plan.starts_again:
        print("Later episodes have other topics, so the first are made again.", file=sys.stderr)
    episodes = counted(len(plan.episodes), "episode")
    done = f", {plan.rows - plan.pending:,} of them done" if plan.pending < plan.rows else ""
    unread = f"; {len(plan.left_out):,} more cannot be read" if plan.left_out else ""
    later = f"; {plan.unplanned:,} more will be opened as the job runs" if plan.unplanned else ""
    print(f"{episodes}, {counted(plan.rows, 'clip')}{done}{unread}{later}", file=sys.stderr)
    for name, field in fields.sampler.fields.items():
        member = f"{name}.{'mp4' if name in fields.cameras else 'npy'}"
        member = "json" if name in fields.labels.values() else member
        print(f"  {member:<14} {printable(', '.join(sorted(field.topics)))}", file=sys.stderr)


def _print_outcome(path: str, outcome: Outcome, seconds: float) -> None:
    from daft_mcap.preparation.report import REPORT

    summary, without_clips = outcome.summary, len(outcome.without_clips)
    problems = ", ".join(f"{problem} ({clips:,})" for problem, clips in summary.problems.most_common(4))
    totals = "{:,} in: {:,} written, {:,} skipped, {:,} failed"
    lines = {
        "This run": f"{counted(outcome.made, 'clip')} in {tqdm.format_interval(seconds)}",
        "Written": f"{counted(summary.written, 'clip')} in {counted(summary.shards, 'shard')}, "
        f"{format_bytes(summary.size_bytes)}: {path}/*.tar",
        "Problems": f"in {counted(summary.flawed, 'clip')}: {problems}" if problems else "none",
        "Left out": summary.dropped and f"{counted(summary.dropped, 'clip')}, for quality",
        "Damaged": summary.incomplete
        and f"{counted(summary.incomplete, 'clip')} may lack data, until the recording is repaired or finished",
        "Replaced": summary.superseded
        and f"{counted(summary.superseded, 'more clip')} in the shards; _job/superseded.rows lists them",
        "No clips": without_clips and f"from {counted(without_clips, 'episode')}; the report lists them",
        "Not done": summary.waiting and f"{counted(summary.waiting, 'clip')} got no caption. Run again to retry.",
        "Errors": summary.errors and "{!r} ({:,})".format(*summary.errors.most_common(1)[0]),
        "Report": f"{path}/{REPORT}",
        "Episodes": totals.format(*outcome.totals.of("recordings")),
        "Clips": totals.format(*outcome.totals.of("rows")),
    }
    print("\n".join(f"{label:<9} {text}" for label, text in lines.items() if text))
