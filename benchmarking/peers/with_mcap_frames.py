"""`mcap-frames`, which decodes frames by number at full size, with Pillow to shrink them. It reads no joints."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from itertools import product

import numpy as np
from PIL import Image

from benchmarking.clips.by_hand import Tally, files_of, tally, total
from benchmarking.clips.schemas import CAMERAS, FPS, SECOND, SIZE
from benchmarking.harness import CACHE
from benchmarking.peers.step import cores

VERSION = "0.1.0"
_HOME = CACHE / f"mcap-frames-{VERSION}"


def install() -> None:
    """Into a folder of its own, on the first call. What it depends on, this package does too."""
    if not (_HOME / "mcap_frames").exists():
        command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", _HOME, f"mcap-frames=={VERSION}"]
        subprocess.run(command, check=True, stdout=sys.stderr)


def _one_camera(job: tuple[str, str], workers: int) -> Tally:
    path, topic = job
    with import_module("mcap_frames").open(path) as recording:
        video = recording.video(topic)
        _, kept = np.unique(video.log_times_ns // (SECOND // FPS), return_index=True)
        frames = video.iter_frames(kept.tolist(), workers=workers, decoder_threads=1)
        return tally(
            np.asarray(Image.fromarray(frame.image).resize(SIZE[::-1], Image.Resampling.BOX, reducing_gap=1))[None]
            for frame in frames
        )


def clips(folder: str) -> Callable[[], Tally]:
    sys.path.append(str(_HOME))
    import_module("mcap_frames.decode")

    def work() -> Tally:
        jobs = list(product(files_of(folder), CAMERAS))
        with ProcessPoolExecutor(cores()) as pool:
            return total(pool.map(partial(_one_camera, workers=max(1, cores() // len(jobs))), jobs))

    return work
