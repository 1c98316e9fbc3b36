"""The least work that gives the samples' pixels: each GOP is decoded once, as far as its last wanted frame."""

from __future__ import annotations

import pickle
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np

from benchmarking.all_cores import on_all_cores
from benchmarking.clips.schemas import GRID
from benchmarking.peers.step import open_decoder, packet_of
from benchmarking.shrinker import rgb_planes
from benchmarking.training.shape import FRAMES, GOP, WORKERS
from daft_mcap.video.scaler import Scaler


def _planes_of(first: av.VideoFrame) -> Callable[[av.VideoFrame], list[np.ndarray]]:
    """FFmpeg makes planar RGB faster than packed, but with the same pixels only on some CPUs."""
    scaler = Scaler()

    def planar(frame: av.VideoFrame) -> list[np.ndarray]:
        return rgb_planes(scaler.scale(frame, "gbrp"))

    def packed(frame: av.VideoFrame) -> list[np.ndarray]:
        return list(scaler.scale(frame, "rgb24").to_ndarray().transpose(2, 0, 1))

    return planar if np.array_equal(planar(first), packed(first)) else packed


def decoder(contents: str, frames: list[int] | int) -> Callable[[], dict[str, float]]:
    """`frames` are numbered through all episodes. One number stands for all below it."""
    packets, wanted = list(map(packet_of, pickle.loads(Path(contents).read_bytes())[0])), defaultdict(set)
    for frame in (frames := range(frames) if isinstance(frames, int) else frames):
        wanted[frame // GOP].add(frame % FRAMES)

    def make_worker() -> Callable[[set[int]], int]:
        context = open_decoder("h264")
        planes_of = _planes_of(*context.decode(packets[0]))

        def level(kept: set[int]) -> int:
            found = 0
            for number in range(min(kept) // GOP * GOP, max(kept) + 1):
                (frame,) = context.decode(packets[number])
                if number in kept:
                    found += sum(int(plane[GRID, GRID].sum()) for plane in planes_of(frame))
            return found

        return level

    levels = on_all_cores(sorted(wanted.values(), key=lambda kept: -(max(kept) % GOP)), make_worker, WORKERS)

    def work() -> dict[str, float]:
        began = time.perf_counter()
        return {"level": sum(levels()), "rate": len(frames) / (time.perf_counter() - began)}

    return work
