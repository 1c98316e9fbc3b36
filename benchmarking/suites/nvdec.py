"""NVDEC beside the CPU decoder, through PyAV alone, on the H.264 job: every third frame, as 256×256 RGB in host memory.

Streams are real footage with sensor noise, at 30 fps and GOP 30: 720p at 4 Mbit/s and 1080p at 8. Packets are
in memory, and a clip is four GOPs. "hwaccel" is FFmpeg's `h264` decoder on CUDA: only kept frames leave the card, at
full size, and the CPU scales them. "cuvid" is `h264_cuvid`, which resizes on the card. Each thread keeps its decoder,
except where a row says that it opens one for each clip, as the reader does. The CPU decoder has a thread for each core,
and NVDEC at least eight. Starting CUDA is not timed.

Pixels are compared with the CPU decoder's, in levels of 255. For damage, each of 29 P-frames in turn is cut to half its
length; the decoder notices if it raises an error or marks a picture as corrupt.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator

import av
import numpy as np

from benchmarking import nvdec_work as work
from benchmarking.harness import Contender, Figure, race

_CLIPS_PER_THREAD = {"720p": 6, "1080p": 3}
_WAYS = {
    "CPU": ("cpu", True),
    "hwaccel": ("hwaccel", True),
    "hwaccel, a decoder for each clip": ("hwaccel", False),
    "cuvid": ("cuvid resize", True),
}


def _rates(stream: str, cores: int, repeats: int) -> Iterator[Figure]:
    work.stream_file(stream)
    contenders = {}
    for name, (path, reuse) in _WAYS.items():
        threads = cores if path == "cpu" else max(8, cores)
        clips = _CLIPS_PER_THREAD[stream] * threads
        arguments = {"stream": stream, "path": path, "threads": threads, "clips": clips, "reuse": reuse}
        contenders[name] = Contender("benchmarking.nvdec_work:decode", arguments, cores)
    rates = {name: timing.output / timing.seconds for name, timing in race(contenders, repeats).items()}
    for name, rate in rates.items():
        detail = "" if name == "CPU" else f"{rate / rates['CPU']:.2f}× the CPU"
        yield Figure(f"{stream}, {cores} cores: {name}", rate, "frames/s", detail=detail)


def _exactness() -> Iterator[Figure]:
    packets = work.packets_of("720p")
    expected = work.clip_of(work.open_decoder("cpu"), packets).astype(np.int16)
    for name, (path, reuse) in _WAYS.items():
        if not reuse:
            continue
        decoder = work.open_decoder(path)
        if path != "cpu":
            errors = np.abs(work.clip_of(decoder, packets) - expected)
            yield Figure(
                f"Largest error in a pixel: {name}", int(errors.max()), "levels", detail=f"mean {errors.mean():.2f}"
            )
        noticed = sum(work.notices_damage(path, packets, place) for place in range(1, work.GOP))
        yield Figure(f"Damaged frames noticed: {name}", noticed, f"of {work.GOP - 1}")


def run(repeats: int) -> Iterator[Figure]:
    try:
        work.clip_of(work.open_decoder("hwaccel"), work.packets_of("720p"))
    except (av.FFmpegError, NotImplementedError) as error:
        print(f"nvdec: nothing is measured, since FFmpeg finds no GPU with NVDEC here ({error}).", file=sys.stderr)
        return
    yield from _exactness()
    for cores in sorted({2, len(os.sched_getaffinity(0))}):
        for stream in work.STREAMS:
            yield from _rates(stream, cores, repeats)
