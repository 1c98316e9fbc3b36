"""`daft-mcap prepare` with no config, on two H.264 cameras of 640×480 at 30 fps and two joint topics.

The floor makes the same mp4s, byte for byte, with plain PyAV in a process for each core. Its packets are in memory, and
its decoders and scalers are open. It decodes only the packets that every third frame needs, scales those frames to
256×256 planar RGB and on to YUV, as the job does for its quality checks, and encodes each 32. The job also reads and
checks the files, aligns the joints, checks quality, stages each batch on disk, packs the shards and writes the report.
Imports are not timed, those at first use included.

The target was set as 0.85 of a floor that decoded every packet, and converted less exactly. Side by side in one run,
this floor took 0.99 of that one's CPU time. The same speed is thus 0.85 × 0.99 of it, which rounds up to 0.85.

The slow captioner is a local server that takes one request at a time and holds the first for 25 s, in which the
decoders could make over 2 GiB of frames.

For resuming, 10,000 recordings of 100 clips each are finished and one is new. The figure is that run's time less the
time of the new recording alone, so it includes reading every summary and writing the report. The folder of a job that
was killed before it packed holds a million clips in 250,000 staged files.
"""

from __future__ import annotations

from collections.abc import Iterator

from benchmarking.harness import Contender, Figure, race, run_once
from benchmarking.prepare_workloads import CLIPS_PER_EPISODE, FLEET_EPISODES, episodes, finished_fleet, fleet

_WORK = "benchmarking.prepare_work"
_MOST_MIB = 1536
_OF_FLOOR = 0.85


def run(repeats: int) -> Iterator[Figure]:
    yield from speed(repeats)
    yield from memory()
    yield from resume()


def speed(repeats: int) -> Iterator[Figure]:
    arguments = {"manifest": str(episodes(10))}
    contenders = {name: Contender(f"{_WORK}:{name}", arguments) for name in ("floor", "checked_job")}
    floor, job = race(contenders, repeats, [("checked_job", "floor", _OF_FLOOR)]).values()
    if floor.output != job.output or (clips := job.output["clips"]) != 10 * CLIPS_PER_EPISODE:
        raise RuntimeError("The job and its floor made different mp4s.")
    detail, ratio = (
        f"{clips / job.seconds:.1f} clips/s against {clips / floor.seconds:.1f}",
        floor.seconds / job.seconds,
    )
    yield Figure("The job, against decoding plus encoding", ratio, at_least=_OF_FLOOR, detail=detail, of_floor=ratio)
    yield Figure(f"Peak memory, {clips} clips", job.peak_mib, "MiB", at_most=_MOST_MIB)


def memory() -> Iterator[Figure]:
    for label, count, stall_s in (("", 30, 0), (", slow captioner", 20, 25)):
        job = run_once(Contender(f"{_WORK}:job", {"manifest": str(episodes(count)), "stall_s": stall_s}))
        assert job.output == count * CLIPS_PER_EPISODE
        yield Figure(f"Peak memory, {job.output} clips{label}", job.peak_mib, "MiB", at_most=_MOST_MIB)


def resume() -> Iterator[Figure]:
    packed, staged = finished_fleet()
    (everything, config), (new, _) = fleet(range(FLEET_EPISODES + 1)), fleet(range(FLEET_EPISODES, FLEET_EPISODES + 1))
    alone = run_once(Contender(f"{_WORK}:job", {"manifest": str(new), "config": str(config)}))
    arguments = {"manifest": str(everything), "config": str(config), "out": str(packed)}
    resumed = run_once(Contender(f"{_WORK}:resumed_job", arguments))
    assert alone.output == resumed.output
    yield Figure("Resuming past a million finished clips", resumed.seconds - alone.seconds, "s", at_most=60)
    yield Figure("Peak memory, resuming past a million clips", resumed.peak_mib, "MiB", at_most=_MOST_MIB)
    reopened = run_once(Contender(f"{_WORK}:reopening", {"out": str(staged)}))
    assert reopened.output == 1_000_000
    yield Figure("Finding a million staged clips after a kill", reopened.seconds, "s", at_most=60)
