"""The job of the `clips` suite, done by each way there is to get frames out of MCAP in Python, on all cores.

The recordings are that suite's 105 s of JPEG and of H.264, and 50 of its short episodes. All contenders must give the
same number of frames, with the same mean level to within the differences between scalers. Imports and starting Ray are
not timed; planning is. Only daft-mcap checks chunk CRCs and looks for lost packets, and only it and the hand-written
loop group frames and joints into windows.

- **The hand-written loop** uses `mcap`, `av` and Pillow, and converts only the frames that it keeps. With **a process
  per file** it runs on the episodes alone, since on one file it is the same loop.
- **`ray.data.read_mcap`** and **`daft.read_mcap`** give encoded messages, so we add the fastest decode step that we
  could write: GOPs on a thread pool, our own way of scaling, JPEG decoded at a quarter of its size, and nothing decoded
  that no kept frame needs. Ray runs it fused with the read, with blocks left whole, no metadata columns, and for JPEG a
  task for each camera. Daft gives each payload as the text `b'…'`, which the step turns back into bytes. It gets a
  query for each file, since one query for all the episodes stalls.
- **`mcap` with the same step** is no library's offer. It shows what an expert gets from code written for these files.
- **`mcap-frames`** 0.1.0 decodes frames by number, at full size, and reads no joints. Each camera has a process, and
  Pillow shrinks the frames with its box filter.
- **The floor** has its packets in memory already, decodes them at full size and scales the kept frames.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from benchmarking.clips.workloads import WORKLOADS, Workload, folder_of, paged_in
from benchmarking.harness import Contender, Figure, race
from benchmarking.peers import with_mcap_frames
from benchmarking.suites.clips import check_agreement

_BY_HAND, _PEERS = "benchmarking.clips.by_hand:", "benchmarking.peers."
_OURS, _FLOOR, _EXPERT = "daft-mcap", "The decoder's floor", "`mcap` + tuned decode"
_WORKLOADS = {
    "JPEG, 1280×1024": ("jpeg", WORKLOADS["jpeg"]),
    "H.264, 720p": ("h264", WORKLOADS["h264"]),
    "50 short episodes": ("50 episodes", replace(WORKLOADS["episodes"], files=50)),
}


def _contenders(name: str, workload: Workload) -> dict[str, Contender]:
    files = {"folder": paged_in(folder_of(name, workload))}
    stream = files | {"codec": workload.codec}
    warm_up = {"warm_up": folder_of("4 episodes", replace(WORKLOADS["episodes"], files=4))}
    contenders = {
        _OURS: Contender("benchmarking.clips.product:clips", files),
        _FLOOR: Contender(_BY_HAND + "floor", files),
        _EXPERT: Contender(_PEERS + "with_mcap:clips", stream),
        "`ray.data.read_mcap` + tuned decode": Contender(_PEERS + "with_ray:clips", stream | warm_up),
        "`daft.read_mcap` + tuned decode": Contender(_PEERS + "with_daft:clips", stream),
        "`mcap-frames` + resize": Contender(_PEERS + "with_mcap_frames:clips", files),
        "Hand-written loop": Contender(_BY_HAND + "loop", files),
    }
    if workload.files > 1:
        contenders["Loop, a process per file"] = Contender(_BY_HAND + "process_per_file", files)
    return contenders


def run(repeats: int) -> Iterator[Figure]:
    with_mcap_frames.install()
    for title, (name, workload) in _WORKLOADS.items():
        timings = race(_contenders(name, workload), repeats)
        check_agreement(timings)
        ours = timings[_OURS].seconds
        for contender, timing in timings.items():
            against = "" if contender == _OURS else f"; daft-mcap runs at {timing.seconds / ours:.2f}× its speed"
            rate = timing.output["frames"] / timing.seconds
            yield Figure(f"{title}: {contender}", rate, "frames/s", detail=f"{timing.seconds:.2f} s{against}")
        best = min(timings.keys() - {_OURS, _FLOOR, _EXPERT}, key=lambda peer: timings[peer].seconds)
        yield Figure(f"{title}: against the fastest peer", timings[best].seconds / ours, at_least=1, detail=best)
