"""`read_samples` on two 720p H.264 cameras (30 fps, 4 Mbit/s, GOP 30) and joint states at 100 Hz, planning included.

Aligned clips are 3.2 s at 10 Hz and 256×256, with an interpolated state and five actions for each tick; they are timed
against `read` of the two cameras alone, on 105 s. A row per tick has both cameras at 30 Hz, the state and a chunk of 50
actions; its history is the frames 9, 6, 3 and 0 ticks back. Memory is the peak on 1,050 s against that on the first
350 s, which is enough to fill every queue.
"""

from __future__ import annotations

from collections.abc import Iterator

from benchmarking.clips.schemas import CAMERAS
from benchmarking.clips.workloads import WORKLOADS, folder_of
from benchmarking.harness import Contender, Figure, race, run_once

_WORK = "benchmarking.sample_work:"
_HISTORY = [-9, -6, -3, 0]


def run(repeats: int) -> Iterator[Figure]:
    short, long = {"folder": folder_of("h264")}, {"folder": folder_of("h264 x10")}
    plain, aligned = race(
        {name: Contender(_WORK + name, short) for name in ("plain_clips", "aligned_clips")}, repeats
    ).values()
    if abs(plain.output["level"] - aligned.output["level"]) > 1e-3 or plain.output["rows"] != aligned.output["rows"]:
        raise AssertionError(f"The contenders disagree: {plain.output} and {aligned.output}")
    detail = f"{aligned.seconds:.2f} s and {plain.seconds:.2f} s; CPU {aligned.cpu_seconds / plain.cpu_seconds:.2f}×"
    yield Figure("Aligned clips: time against `read`", aligned.seconds / plain.seconds, at_most=1.1, detail=detail)

    for title, seconds, options in (
        ("A row per tick", 45, {}),
        ("A row per tick, with history", 45, {"history": _HISTORY}),
        ("A row per tick, with history at full size", 15, {"history": _HISTORY, "resize": False}),
    ):
        timing = run_once(Contender(_WORK + "ticks", short | {"rate_hz": 30, "seconds": seconds, **options}))
        packets = len(CAMERAS) * seconds * WORKLOADS["h264"].fps
        detail = f"{timing.output['rows'] / timing.seconds:,.0f} rows/s in {timing.peak_mib:,.0f} MiB"
        yield Figure(f"{title}: decodes per packet", timing.output["packets"] / packets, at_most=1.15, detail=detail)

    for title, options in (
        ("Cameras with history at 1 Hz", {"rate_hz": 1, "history": [-1, 0]}),
        ("States and action chunks at 200 Hz", {"rate_hz": 200, "video": False}),
    ):
        part, whole = (
            run_once(Contender(_WORK + "ticks", long | options | {"seconds": seconds})) for seconds in (350, 1050)
        )
        detail = (
            f"{whole.peak_mib:,.0f} and {part.peak_mib:,.0f} MiB; {whole.output['rows'] / whole.seconds:,.0f} rows/s"
        )
        yield Figure(
            f"{title}: peak memory at three times the length",
            whole.peak_mib / part.peak_mib,
            at_most=1.2,
            detail=detail,
        )
