"""`daft-mcap prepare`: recordings to labelled shards."""

from __future__ import annotations

import argparse
import os


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a manifest (JSONL, CSV or Parquet, with path and task), or recordings: files, folders, globs or URLs",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="a folder or bucket for the shards and the report")
    parser.add_argument(
        "--config",
        metavar="job.toml",
        help="the job's options; by default every camera and joint topic, 3.2 s clips, 10 fps, 256x256 and no model",
    )
    parser.add_argument(
        "--ray", metavar="ADDRESS", help="run on this Ray cluster: HOST:PORT, or auto on one of its nodes"
    )


def run(arguments: argparse.Namespace) -> int:
    os.environ.setdefault("DAFT_PROGRESS_BAR", "0")
    from daft_mcap.preparation.run import run_job

    return int(bool(run_job(arguments.inputs, arguments.out, arguments.config, arguments.ray).failed))
