"""`daft-mcap demo`: the whole job on synthetic episodes."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from pathlib import Path

from daft_mcap.errors import McapError

_MARK = ".daft-mcap-demo"
_OWN_FILES = ("episodes", "manifest.jsonl", "clips.png")
_JOB = """\
[clips]
length_s = 3.2
fps = 10

[video]
resize = [256, 256]

[cameras]
front = "/camera/front/video"
wrist = "/camera/wrist/video"

[signals.state]
topic = "/robot/joint_states"
select = "position"
match = "linear"

[signals.actions]
topic = "/robot/joint_commands"
select = "position"
offsets_s = [0, 0.02, 0.04, 0.06, 0.08]
"""
_MODELS = {
    "caption": """
[caption]
# This model is small enough for a CPU, and writes poor captions. Remove the line to use the default model.
model = "HuggingFaceTB/SmolVLM-256M-Instruct"
cameras = ["front"]
frames_per_camera = 2
batch_size = 1
""",
    "hands": "\n[hands]\n",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", default="demo", metavar="DIR", help="where to put everything (default: demo)")
    parser.add_argument("--caption", action="store_true", help="also caption each clip; downloads a small model")
    parser.add_argument("--hands", action="store_true", help="also look for human hands; downloads a small model")


def run(arguments: argparse.Namespace) -> int:
    os.environ.setdefault("DAFT_PROGRESS_BAR", "0")
    from daft_mcap.demo.recordings import write_episodes
    from daft_mcap.preparation.config import load_config
    from daft_mcap.preparation.run import run_job
    from daft_mcap.storage import StorageOptions, open_folder

    if "://" in arguments.out:
        raise ValueError("--out must be a local folder.")
    folder = Path(arguments.out).expanduser()
    if not (folder / _MARK).exists() and (taken := [name for name in _OWN_FILES if (folder / name).exists()]):
        raise McapError("the demo would overwrite this. Choose another folder with --out.", path=folder / taken[0])
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()

    # Each choice of models is a job of its own, with its own shards.
    models = [name for name in _MODELS if getattr(arguments, name)]
    config, shards = folder / f"{'-'.join(['job', *models])}.toml", folder / "-".join(["shards", *models])
    if not config.exists():
        text = _JOB + "".join(_MODELS[name] for name in models)
        open_folder(str(folder), StorageOptions()).put(config.name, text.encode())
    load_config(str(config), StorageOptions())  # A missing extra is better named before the wait than after it.

    manifest = folder / "manifest.jsonl"
    if not manifest.exists():
        print(f"Recording 4 episodes, two of them with faults, in {folder / 'episodes'}", file=sys.stderr)
        write_episodes(folder, flaws=True)
    print(f"Drawing their clips in {folder / 'clips.png'}", file=sys.stderr)
    _draw_contact_sheet(manifest, folder / "clips.png")
    command = ["daft-mcap", "prepare", str(manifest), "--out", str(shards), "--config", str(config)]
    print(f"Running: {shlex.join(command)}", file=sys.stderr)
    outcome = run_job([str(manifest)], str(shards), str(config))
    if arguments.caption:
        print(f"The demo's tiny model only shows that captioning runs. For good captions, see {config}.")
    return int(bool(outcome.failed))


def _draw_contact_sheet(manifest: Path, file: Path) -> None:
    """A line for each clip: four frames of each camera."""
    import numpy as np
    from daft import col
    from PIL import Image

    import daft_mcap as dm
    from daft_mcap.demo.recordings import CAMERAS

    topics = list(CAMERAS.values())
    window, video = dm.WindowSpec(3.2, drop_partial=True), dm.VideoOptions(fps=10, resize=(160, 160))
    clips = dm.read(dm.read_manifest(manifest), topics, window, video)
    strips = clips.select(*(dm.thumbnail(col(f"frames:{topic}")).alias(topic) for topic in topics)).to_pylist()
    Image.fromarray(np.vstack([np.hstack(list(row.values())) for row in strips])).save(file)
