"""The decode step that a reader of messages lacks, tuned as far as a user can take it.

It trusts its input: no lost packets, no B-frames, and parameter sets at the head of every keyframe.
"""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import av
import numpy as np

from benchmarking.clips.by_hand import Tally, tally, total
from benchmarking.clips.schemas import CAMERAS, FPS, SECOND, SIZE, camera_types
from benchmarking.shrinker import Shrinker

Message = tuple[str, int, Any]
"""Topic, log time and payload."""
_Run = list[tuple[bytes, bool]]
_STILLS_PER_RUN, _SEQUENCE_PARAMETER_SET = 16, 7
_LARGE_PACKET = 64 << 10
_own = threading.local()


def cores() -> int:
    return len(os.sched_getaffinity(0))


def runs_of(messages: Iterable[Message], codec: str, unwrap: Callable[[Any], bytes]) -> Iterator[_Run]:
    """Packets that decode on their own, and whether each is kept."""
    parse = camera_types()["CompressedImage" if codec == "jpeg" else "CompressedVideo"].message.FromString
    runs: dict[str, _Run] = defaultdict(list)
    slots: dict[str, int] = {}
    for topic, time, payload in messages:
        keep, slots[topic] = slots.get(topic) != time * FPS // SECOND, time * FPS // SECOND
        if topic not in CAMERAS or (codec == "jpeg" and not keep):
            continue
        data = parse(unwrap(payload)).data
        begins = len(runs[topic]) == _STILLS_PER_RUN if codec == "jpeg" else data[4] & 31 == _SEQUENCE_PARAMETER_SET
        if begins and runs[topic]:
            yield runs.pop(topic)
        runs[topic].append((data, keep))
    yield from runs.values()


def open_decoder(codec: str) -> av.VideoCodecContext:
    context = av.CodecContext.create("mjpeg" if codec == "jpeg" else codec, "r")
    context.thread_count, context.options = 1, {"lowres": "2"} if codec == "jpeg" else {}
    return context


def packet_of(data: bytes) -> av.Packet:
    """A padded copy, which FFmpeg does not copy again. NumPy makes it without the GIL, which pays for a large one."""
    packet = av.Packet(len(data))
    if len(data) < _LARGE_PACKET:
        packet.update(data)
    else:
        np.copyto(np.frombuffer(packet, np.uint8), np.frombuffer(data, np.uint8))
    return packet


def _decode(run: _Run, codec: str) -> Tally:
    if not hasattr(_own, "context"):
        _own.context, _own.shrinker = open_decoder(codec), Shrinker(SIZE)
    clip, filled = np.empty((sum(keep for _, keep in run), *SIZE, 3), np.uint8), 0
    for data, keep in run:
        if filled == len(clip):
            break
        for frame in _own.context.decode(packet_of(data)):
            if keep:
                clip[filled], filled = _own.shrinker.packed(frame), filled + 1
    return tally([clip[:filled]])


def decode(messages: Iterable[Message], codec: str, threads: int, unwrap: Callable[[Any], bytes] = bytes) -> Tally:
    """Decodes while it reads. `unwrap` makes bytes of a payload, and is called only on those that are needed.

    It reads only a little ahead, so that the packets' memory is used again.
    """
    room, futures = threading.Semaphore(3 * threads), []
    with ThreadPoolExecutor(threads) as pool:
        for run in runs_of(messages, codec, unwrap):
            room.acquire()
            futures.append(pool.submit(_decode, run, codec))
            futures[-1].add_done_callback(lambda _: room.release())
    return total(future.result() for future in futures)
