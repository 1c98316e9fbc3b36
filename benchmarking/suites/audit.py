"""Finding planted faults, and the time and memory of `daft-mcap audit`.

- **Faults** are planted one in each episode, at a random place and strength, with seeds that are new on every run.
  There are 19 kinds, and a fleet has each twice, among 40 clean episodes. Four fleets are drawn: H.264 and JPEG, with
  and without sensor noise, with smooth, abrupt and endless motion. Each has a camera that sees nothing move, and an
  unused joint. A fifth, where the real data is there, has real footage and the 19 joints of a teleoperated robot. A
  fault is found where its own check rejects the episode, blames the right field, and gives a span that overlaps the
  planted one by half, or lies within 0.3 s of it at both ends.
- **Time** is that of the whole job, into an empty folder, on 4 episodes of 20 s with two cameras of 640×480 H.264 at
  30 fps: with sensor noise, as a camera's, and with none, which is far cheaper to decode. One peer is `read`, which
  decodes every frame once, to 224×224, and keeps nothing. The other is the bare decoder: `mcap` and PyAV, a thread for
  each core, and no picture converted or looked at. All have first run on one short episode, so imports are not timed.
- **Memory** is the process's peak for one episode of 2 minutes and for one of 16, with two small cameras.
"""

from __future__ import annotations

import multiprocessing
import os
import secrets
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path

import daft_mcap as dm
from benchmarking.harness import CACHE, SHARED, Contender, Figure, race
from tests.support.faulty_episodes import CHECK_OF, TOPICS, Fleet, write_fleet

_CAMERAS = ("front", "wrist")
_FLEETS = (
    Fleet("h264", 0, (96, 128), 30),
    Fleet("h264", 3, (96, 128), 30, joint_hz=200, motion="endless"),
    Fleet("jpeg", 0, joint_noise=0, motion="abrupt"),
    Fleet("jpeg", 2, fps=15, joint_hz=30, joint_noise=0.004),
)
_REAL = Fleet("h264", 0, (128, 160), 15, 30, 0, 8, cameras=_CAMERAS, real=str(SHARED))
_SHORT = Fleet("h264", 3, (96, 128), 30, seconds=3, cameras=_CAMERAS)
_TOPICS = [TOPICS[camera] for camera in _CAMERAS]


def _judged(fleet: Fleet, seed: int) -> tuple[list[tuple[str, bool]], list[bool]]:
    """Whether each fault is found, and whether each clean episode is rejected."""
    with tempfile.TemporaryDirectory() as folder:
        planted = write_fleet(folder, fleet, [*CHECK_OF, *CHECK_OF, *[None] * 40], seed)
        rows = {row["path"]: row for row in dm.check_episodes(folder).to_pylist()}
    found = [(one.kind, one.is_found(rows[one.path]["findings"])) for one in planted if one.kind]
    return found, [not rows[one.path]["ok"] for one in planted if not one.kind]


def _faults() -> Iterator[Figure]:
    seed, fleets = secrets.randbelow(10**9), [*_FLEETS, *[_REAL] * SHARED.is_dir()]
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")) as pool:
        judged = list(pool.map(_judged, fleets, range(seed, seed + len(fleets))))
    found, rejected = (list(chain.from_iterable(parts)) for parts in zip(*judged, strict=True))
    missed = [kind for kind, is_found in found if not is_found]
    detail = f"of {len(found)}, with seed {seed}; missed: {', '.join(missed) or 'none'}"
    yield Figure("Planted faults found", 100 - 100 * len(missed) / len(found), "%", at_least=95, detail=detail)
    share = 100 * sum(rejected) / len(rejected)
    yield Figure("Clean episodes rejected", share, "%", at_most=2, detail=f"{sum(rejected)} of {len(rejected)}")


def _recordings(name: str, fleet: Fleet, count: int) -> str:
    folder = CACHE / "audit" / name
    if not (done := Path(f"{folder}.done")).exists():
        write_fleet(folder, fleet, [None] * count, 0)
        done.touch()
    return str(folder)


def _contender(function: str, paths: str, **more: object) -> Contender:
    arguments = {"paths": paths, "warm_up": _recordings("short", _SHORT, 1), **more}
    return Contender(f"benchmarking.audit_work:{function}", arguments)


def _times(repeats: int) -> Iterator[Figure]:
    for footage, noise in ("noisy", 3), ("noiseless", 0):
        paths = _recordings(footage, replace(_SHORT, noise=noise, size=(480, 640), seconds=20), 4)
        contenders = {
            "audit": _contender("auditing", paths),
            "`read`": _contender("decoding", paths, topics=_TOPICS),
            "the bare decoder": _contender("bare_decoding", paths, topics=_TOPICS),
        }
        timings = race(contenders, repeats)
        ours = timings.pop("audit")
        for name, peer in timings.items():
            if ours.output != peer.output:
                raise RuntimeError(f"The audit decoded {ours.output} frames, and {name} {peer.output}.")
            detail = f"{ours.seconds:.2f} s against {peer.seconds:.2f} s, for {ours.output:,} frames"
            title = f"Time of audit, against {name}, on {footage} footage"
            yield Figure(title, ours.seconds / peer.seconds, at_most=1.5, detail=detail)


def _memory() -> Iterator[Figure]:
    peaks = []
    for minutes in 2, 16:
        paths = _recordings(f"{minutes}_minutes", replace(_SHORT, seconds=60 * minutes), 1)
        peaks.append(race({"audit": _contender("auditing", paths)}, 1)["audit"].peak_mib)
    detail = f"{peaks[1]:.0f} MiB against {peaks[0]:.0f} MiB"
    yield Figure("Memory of audit, for an episode 8 times as long", peaks[1] / peaks[0], at_most=1.25, detail=detail)


def run(repeats: int) -> Iterator[Figure]:
    yield from _faults()
    yield from _times(repeats)
    yield from _memory()
