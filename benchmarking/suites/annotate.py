"""Encoding clips, checking them and tracking hands.

- **`encode_mp4`** and **`video_quality`** take 32 frames of 256×256 from real footage at 10 fps, on one core. The time
  is the mean of 20 passes.
- **Hands** are tracked in each of 150 frames of 720p H.264 at 4 Mbit/s, with a keyframe a second, from the disk and
  from a web server that waits 50 ms before each answer. We run `track_hands(decode_frame(...))`, which runs MediaPipe's
  two networks in LiteRT. For each row, the peer opens the file with the `mcap` package, seeks to the keyframe, whose
  time it is told, decodes from there with PyAV and calls MediaPipe. It has a thread for each core. From the server,
  every seventh row is timed, and the time is scaled up. The floor decodes each packet once, from memory, and runs our
  tracker, five sixths of which is the networks. It is timed on one core, and its time is divided by the cores. Loading
  the model is not timed, and all poses must agree within a pixel. MediaPipe sends usage metrics unless the network is
  blocked.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np

from benchmarking.annotate_work import FOOTAGE, FRAMES, PASSES, ROOT, hand_recording
from benchmarking.hand_model import hand_model
from benchmarking.harness import Contender, Figure, race
from tests.support.web_server import WebServer


def _contender(function: str, cores: int | None = None, **arguments: object) -> Contender:
    return Contender(f"benchmarking.annotate_work:{function}", arguments, cores)


def _clips(repeats: int) -> Iterator[Figure]:
    for footage in FOOTAGE:
        timings = race({name: _contender(name, 1, footage=footage) for name in ("encoding", "checking")}, repeats)
        encoding, checking = timings["encoding"], timings["checking"]
        yield Figure(f"encode_mp4 of {footage}, size", encoding.output / 1000, "KB", at_most=80)
        yield Figure(f"encode_mp4 of {footage}, time", 1000 * encoding.seconds / PASSES, "ms", at_most=25)
        yield Figure(f"video_quality of {footage}, time", 1000 * checking.seconds / PASSES, "ms")


def _agree(first: list, second: list) -> bool:
    """The same hands in each frame, with every landmark within a pixel."""
    sides = [[[side for side, _ in hands] for hands in frames] for frames in (first, second)]
    points = [np.array([kp2d for hands in frames for _, kp2d in hands]) for frames in (first, second)]
    return sides[0] == sides[1] and np.linalg.norm(points[0] - points[1], axis=-1).max() < 1


def _hands(source: str, path: str, step: int, repeats: int) -> Iterator[Figure]:
    contenders = {
        "ours": _contender("pipeline", path=path),
        "peer": _contender("seek_for_each_row", path=path, step=step),
    }
    if step == 1:
        contenders["floor"] = _contender("decoding_and_networks", 1, path=path)
    timings = race(contenders, repeats)
    ours = timings.pop("ours")
    if not all(ours.output) or not all(_agree(other.output, ours.output[::step]) for other in timings.values()):
        raise RuntimeError(f"From {source}, a frame has no hand or the poses differ.")
    seconds = {name: other.seconds * FRAMES / len(other.output) for name, other in timings.items()}
    title = f"Decoding from {source} plus hand tracking, against"
    peer, floor = seconds["peer"], seconds.get("floor", 0) / len(os.sched_getaffinity(0))
    detail = f"{ours.seconds:.2f} s against {peer:.2f} s"
    yield Figure(f"{title} a seek for each row", peer / ours.seconds, at_least=5, detail=detail)
    if floor:
        detail = f"{ours.seconds:.2f} s against {floor:.2f} s, which is {peer / floor:.1f}× the seek for each row"
        yield Figure(f"{title} the floor", floor / ours.seconds, detail=detail, of_floor=floor / ours.seconds)


def run(repeats: int) -> Iterator[Figure]:
    yield from _clips(repeats)
    hand_model()
    path = hand_recording()
    yield from _hands("the disk", str(path), 1, repeats)
    with WebServer(ROOT, delay_s=0.05) as server:
        yield from _hands("a server", f"{server.url}/{path.name}", 7, repeats)
