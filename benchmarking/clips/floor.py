"""The least work that gives the clips' pixels.

Packets are in memory, and the decoders and scalers are open. No packet is decoded that no kept frame needs, JPEG is
decoded at a quarter of its size, and a picture stays where the scaler puts it, as planar RGB.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

import av
import numpy as np

from benchmarking.all_cores import on_all_cores
from benchmarking.clips.by_hand import Tally, total
from benchmarking.clips.schemas import GRID, SIZE
from benchmarking.peers.step import Message, open_decoder, packet_of, runs_of
from benchmarking.peers.with_mcap import messages_of
from benchmarking.shrinker import Shrinker, rgb_planes

_Job = list[tuple[av.Packet, bool]]


def _jobs(messages: Iterable[Message], codec: str) -> Iterator[_Job]:
    for run in runs_of(messages, codec, bytes):
        while run and not run[-1][1]:
            run.pop()
        yield [(packet_of(data), keep) for data, keep in run]


def _decoder(codec: str) -> Callable[[_Job], Iterator[list[np.ndarray]]]:
    context, shrinker = open_decoder(codec), Shrinker(SIZE)
    return lambda job: (
        rgb_planes(shrinker.planar(frame)) for packet, keep in job for frame in context.decode(packet) if keep
    )


def clips(folder: str, codec: str) -> Callable[[], Tally]:
    def make_worker() -> Callable[[_Job], Tally]:
        decode = _decoder(codec)

        def worker(job: _Job) -> Tally:
            grids = np.array([[plane[GRID, GRID].copy() for plane in planes] for planes in decode(job)])
            return {"frames": len(grids), "level": float(len(grids) * grids.mean())}

        return worker

    work = on_all_cores(list(_jobs(messages_of(folder), codec)), make_worker)
    return lambda: total(work())


def checksums(folder: str, codec: str, end_ns: int) -> Callable[[], list[int]]:
    """Of every pixel of each frame before `end_ns`, in ascending order."""
    jobs, decode = _jobs(takewhile(lambda message: message[1] < end_ns, messages_of(folder)), codec), _decoder(codec)
    return lambda: sorted(zlib.crc32(np.dstack(planes)) for job in jobs for planes in decode(job))
