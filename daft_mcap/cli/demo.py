"""`daft-mcap demo`: the whole job on synthetic episodes."""

from __future__ import annotations

import argparse
import shlex
import sys

from daft_mcap.cli.prepare import run_and_print


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", default="demo", metavar="DIR", help="where to put everything (default: demo)")
    parser.add_argument("--caption", action="store_true", help="also caption each clip; downloads a small model")
    parser.add_argument("--hands", action="store_true", help="also look for human hands; downloads a small model")


def run(arguments: argparse.Namespace) -> int:
    from daft_mcap.demo.job import draw_clips, set_up
    from daft_mcap.demo.recordings import write_episodes

    job = set_up(arguments.out, [name for name in ("caption", "hands") if getattr(arguments, name)])
    if not job.manifest.exists():
        print(f"Recording 4 episodes, two of them with faults, in {job.folder / 'episodes'}", file=sys.stderr)
        write_episodes(job.folder, flaws=True)
    print(f"Drawing their clips in {job.folder / 'clips.png'}", file=sys.stderr)
    draw_clips(job.manifest, job.folder / "clips.png")
    manifest, shards, config = str(job.manifest), str(job.shards), str(job.config)
    command = ["daft-mcap", "prepare", manifest, "--out", shards, "--config", config]
    print(f"Running: {shlex.join(command)}", file=sys.stderr)
    status = run_and_print([manifest], shards, config)
    if arguments.caption:
        print(f"The demo's tiny model only shows that captioning runs. For good captions, see {config}.")
    return status
