"""`daft-mcap prepare` with no config, on two H.264 cameras of 640×480 at 30 fps and two joint topics.

The floor is plain PyAV on all cores, with the packets already in memory: it decodes both cameras, scales every third
frame to 256×256 RGB, and encodes each 32 with the same x264 settings. The job also reads the files, aligns the joints,
checks quality, stages each batch on disk, packs the shards and writes the report. Imports are not timed.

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


def run(repeats: int) -> Iterator[Figure]:
    yield from speed(repeats)
    yield from memory()
    yield from resume()


def speed(repeats: int) -> Iterator[Figure]:
    arguments = {"manifest": str(episodes(10))}
    contenders = {name: Contender(f"{_WORK}:{name}", arguments) for name in ("floor", "job")}
    floor, job = race(contenders, repeats).values()
    assert floor.output == job.output == 10 * CLIPS_PER_EPISODE
    detail = f"{job.output / job.seconds:.1f} clips/s against {floor.output / floor.seconds:.1f}"
    yield Figure("The job, against decoding plus encoding", floor.seconds / job.seconds, at_least=0.8, detail=detail)
    yield Figure(f"Peak memory, {job.output} clips", job.peak_mib, "MiB", at_most=_MOST_MIB)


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
