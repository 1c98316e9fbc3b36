"""`daft-mcap from-lerobot`: a LeRobot dataset to recordings."""

from __future__ import annotations

import argparse
import re


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("root", metavar="DATASET", help="a folder, a URL, or the name of a dataset on the Hugging Face Hub")
    add("--out", required=True, metavar="DIR", help="a new folder or bucket path for the recordings; a rerun resumes")
    add("--episodes", type=_episodes, metavar="0,5-9", help="the episodes to convert; by default all")
    add("--cameras", nargs="*", metavar="NAME", help="the cameras to convert; by default all, and with no name none")
    add("--crf", type=int, default=18, help="the quality of cameras that cannot be copied (default: 18)")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster: HOST:PORT, or auto on one of its nodes")


def _episodes(text: str) -> list[int]:
    spans = [re.fullmatch(r"\s*(\d{1,7})\s*(?:-\s*(\d{1,7})\s*)?", part) for part in text.split(",")]
    ranges = [span and range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans]
    if not all(ranges):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers and ascending ranges, such as 0,5-9")
    return [index for own in ranges for index in own or ()]


def run(arguments: argparse.Namespace) -> int:
    from daft_mcap.cli.cluster import join_cluster
    from daft_mcap.io_config import storage_options
    from daft_mcap.jobs.totals import Totals
    from daft_mcap.lerobot.to_mcap.convert import lerobot_to_mcap
    from daft_mcap.storage import open_folder

    if arguments.ray:
        join_cluster(arguments.ray)
    cameras = True if arguments.cameras is None else arguments.cameras
    summary = lerobot_to_mcap(
        arguments.root, arguments.out, episodes=arguments.episodes, cameras=cameras, crf=arguments.crf
    ).to_pydict()
    print(
        f"{open_folder(arguments.out, storage_options(None)).path}: recordings: {len(summary['length']):,}; "
        f"frames: {sum(summary['length']):,}; videos encoded again, not copied: {sum(map(len, summary['reencoded'])):,}"
    )
    print(Totals(**summary["totals"][0]) if summary["totals"] else Totals())
    return 0
