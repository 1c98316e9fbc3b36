"""`daft-mcap to-lerobot`: recordings to a LeRobot dataset."""

from __future__ import annotations

import argparse
import os
import sys
from dataclasses import replace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a manifest with path and task, or recordings: files, folders or URLs",
    )
    add("--out", required=True, metavar="DIR", help="a new folder or bucket path for the dataset; a rerun resumes")
    add("--config", metavar="fields.toml", help="the cameras and signals; by default they are proposed and printed")
    add("--dry-run", action="store_true", help="print the proposed config on standard output, and convert nothing")
    add("--fps", type=float, help="the dataset's rate; by default that of the first camera")
    add("--resize", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="for cameras that have no size in the config")
    task = parser.add_mutually_exclusive_group().add_argument
    task("--task", metavar="TEXT", help="the task of every episode")
    task("--task-topic", metavar="TOPIC", help="a topic whose messages give the task")
    task("--task-key", metavar="KEY", help="the manifest's column or the metadata's key that has it (default: task)")
    add("--robot-type", metavar="NAME", help="a label for the dataset's info")
    add("--codec", choices=["av1", "h264", "h265"], default="av1", help="default: av1")
    add("--crf", type=int, default=30, help="quality: lower is better and larger (default: 30)")
    add("--gop", type=int, default=2, help="frames from one keyframe to the next (default: 2)")
    add("--clock", choices=["log", "publish", "header"], default="log", help="default: log")
    add("--merge-splits", action="store_true", help="read x_0.mcap, x_1.mcap, ... as one recording")
    add("--on-error", choices=["raise", "skip"], default="raise", help="skip leaves out what is unreadable or unfit")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster: HOST:PORT, or auto on one of its nodes")


def run(arguments: argparse.Namespace) -> int:
    os.environ.setdefault("DAFT_PROGRESS_BAR", "0")
    from daft_mcap.cli.cluster import join_cluster
    from daft_mcap.cli.job.config import load_config, read_toml
    from daft_mcap.cli.job.plan import EXTRAS, open_episodes
    from daft_mcap.cli.lerobot_fields import as_toml, origin_of, propose, text_of, to_fields
    from daft_mcap.errors import McapError
    from daft_mcap.io_config import storage_options
    from daft_mcap.lerobot.topics import TASK_TOPIC
    from daft_mcap.lerobot.write import usual_fps, write_lerobot
    from daft_mcap.samples.fields import CustomField
    from daft_mcap.scan.arguments import scan_options
    from daft_mcap.storage import open_folder

    storage = storage_options(None)
    source, document = read_toml(arguments.config, storage) if arguments.config else ("", {})
    if arguments.ray:
        join_cluster(arguments.ray)
    options = scan_options(storage, arguments.merge_splits, on_error=arguments.on_error)
    catalog = open_episodes(arguments.inputs, replace(load_config(None, storage), scan=options))
    if catalog.columns is not None:
        table = catalog.columns.flatten()
        names = [name.removeprefix(f"{EXTRAS}.") for name in table.column_names]
        catalog = replace(catalog, columns=table.rename_columns(names))
    if not catalog.episodes:
        raise McapError("None of the recordings can be read. Check them with `daft-mcap info`.")
    first = catalog.episodes[0].recording
    origin = {} if arguments.config else origin_of(first)
    if not arguments.config:
        source, document = first.path, propose(catalog, origin)
    fields = to_fields(source, document, arguments.resize)
    if arguments.dry_run:
        print(as_toml(document))
        return 0
    if not arguments.config:
        print(
            f"Proposed fields. To change them, save this and pass --config:\n\n{as_toml(document)}\n", file=sys.stderr
        )

    fps = float(origin.get("fps") or usual_fps(catalog, fields)) if arguments.fps is None else arguments.fps
    topic = arguments.task_topic
    if "task" in origin and catalog.columns is None and not (arguments.task or arguments.task_key):
        topic = topic or TASK_TOPIC
    summary = write_lerobot(
        catalog,
        fields,
        arguments.out,
        fps,
        CustomField(topic, text_of, str) if topic else arguments.task,
        task_key=arguments.task_key or "task",
        robot_type=arguments.robot_type or origin.get("robot_type"),
        **{name: getattr(arguments, name) for name in ("codec", "crf", "gop", "clock")},
    ).to_pydict()
    print(
        f"{open_folder(arguments.out, storage).path}: episodes: {len(summary['length']):,}; "
        f"frames: {sum(summary['length']):,} at {fps:g} fps; repeated camera frames: "
        f"{sum(summary['repeated_frames']):,}; ticks trimmed at the starts: {sum(summary['trimmed_ticks']):,}"
    )
    return 0
