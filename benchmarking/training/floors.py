"""The decoder alone, on packets that are already in memory."""

from __future__ import annotations

import multiprocessing
import pickle
import random
import time
from collections.abc import Callable
from pathlib import Path

import av
from av.video.reformatter import VideoReformatter

from benchmarking.training.shape import FRAMES, GOP, WORKERS


def _decode(packets: list[bytes], samples: int, scattered: bool) -> None:
    decoder, reformatter = av.CodecContext.create("h264", "r"), VideoReformatter()
    decoder.thread_count = 1
    places = random.Random(0).sample(range(FRAMES), FRAMES) if scattered else range(FRAMES)
    for sample in range(samples):
        place = places[sample % FRAMES]
        for packet in packets[place - place % GOP if scattered else place : place + 1]:
            (frame,) = decoder.decode(av.Packet(packet))
        reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray()


def decoder(contents: str, samples: int, scattered: bool) -> Callable[[], dict[str, float]]:
    packets, _ = pickle.loads(Path(contents).read_bytes())

    def work() -> dict[str, float]:
        with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
            began = time.perf_counter()
            pool.starmap(_decode, [(packets, samples // WORKERS, scattered)] * WORKERS, chunksize=1)
            return {"samples": samples, "rate": samples / (time.perf_counter() - began)}

    return work
