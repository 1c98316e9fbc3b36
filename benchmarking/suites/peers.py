"""The job of the `clips` suite, done by each way there is to get frames out of MCAP in Python, on all cores.

The recordings are that suite's 105 s of JPEG and of H.264, and 50 of its short episodes. All contenders must give the
same number of frames, with the same mean level to within the differences between scalers. Imports and starting Ray are
not timed; planning is. Only daft-mcap checks chunk CRCs and looks for lost packets, and only it and the hand-written
loop group frames and joints into windows.

- **The tuned loop** is the streaming reader of `mcap` with the fastest decode step that we could write for these files:
  GOPs on a thread pool, our own scaler, JPEG decoded at a quarter of its size, and nothing decoded that no kept frame
  needs.
- **`ray.data.read_mcap`** and **`daft.read_mcap`** give encoded messages, so they get the same step. Ray runs it fused
  with the read, with blocks left whole, no metadata columns, and for JPEG a task for each camera.
- **Daft**'s reader, in its newest release, is the `mcap` package on one thread. It decodes no video, and gives each
  payload as the text `b'…'`, which the step turns back into bytes. It gets a query for each file, since one query for
  all the episodes stalls, and for JPEG a process for each camera.
- **`mcap-frames`** decodes frames by number, at full size, and reads no joints. Each camera has a process, and Pillow
  shrinks the frames with its box filter.
- **The hand-written loop** uses `mcap`, `av` and Pillow, and converts only the frames that it keeps. With **a process
  per file** it runs on the episodes alone, since on one file it is the same loop.
- **The floor** is that of the [clips](#clips) suite.
"""

from __future__ import annotations

from collections.abc import Iterator
from importlib.metadata import version

from benchmarking.clips.contenders import TAKEN, check_agreement, floor, ours, plain_loop, stream, tuned_loop
from benchmarking.clips.workloads import WORKLOADS, folder_of, paged_in
from benchmarking.harness import Contender, Figure, race
from benchmarking.peers import with_mcap_frames

_PEERS = "benchmarking.peers."
_OURS, _FLOOR, _TUNED = "daft-mcap", "The floor", "Tuned `mcap` loop"
_WORKLOADS = {"JPEG, 1280×1024": "jpeg", "H.264, 720p": "h264", "50 short episodes": "50 episodes"}


def _contenders(name: str) -> dict[str, Contender]:
    files, warm_up = {"folder": paged_in(folder_of(name))}, {"warm_up": folder_of("4 episodes")}
    ray, daft = (f"{package.title()} {version(package)} `read_mcap` + tuned decode" for package in ("ray", "daft"))
    contenders = {
        _OURS: ours(name),
        _FLOOR: floor(name),
        _TUNED: tuned_loop(name),
        ray: Contender(_PEERS + "with_ray:clips", stream(name) | warm_up),
        daft: Contender(_PEERS + "with_daft:clips", stream(name)),
        f"`mcap-frames` {with_mcap_frames.VERSION} + resize": Contender(_PEERS + "with_mcap_frames:clips", files),
        "Hand-written loop": plain_loop(name),
    }
    if WORKLOADS[name].files > 1:
        contenders["Loop, a process per file"] = Contender("benchmarking.clips.by_hand:process_per_file", files)
    return contenders


def _figures(title: str, contenders: dict[str, Contender], repeats: int) -> Iterator[Figure]:
    rivals = [name for name in contenders if name not in (_OURS, _FLOOR)]
    timings = race(contenders, repeats, [(_OURS, _TUNED, 1), (_OURS, _FLOOR, 1), (_TUNED, _FLOOR, 1)], taken=TAKEN)
    # A rival must not lead by the luck of one round.
    leader = min(rivals, key=lambda name: timings[name].seconds)
    timings = race(contenders, repeats, [(_OURS, leader, 1)], taken=TAKEN)
    check_agreement(timings, exact=(_FLOOR, _TUNED))
    seconds = {name: timing.seconds for name, timing in timings.items()}
    for name, timing in timings.items():
        against = "" if name == _OURS else f"; daft-mcap runs at {seconds[name] / seconds[_OURS]:.2f}× its speed"
        rate, detail = timing.output["frames"] / timing.seconds, f"{timing.seconds:.2f} s{against}"
        yield Figure(f"{title}: {name}", rate, "frames/s", detail=detail, of_floor=seconds[_FLOOR] / timing.seconds)
    best = min(rivals, key=seconds.__getitem__)
    yield Figure(f"{title}: against the tuned loop", seconds[_TUNED] / seconds[_OURS], at_least=1)
    yield Figure(f"{title}: against the fastest contender", seconds[best] / seconds[_OURS], at_least=1, detail=best)


def run(repeats: int) -> Iterator[Figure]:
    with_mcap_frames.install()
    for title, name in _WORKLOADS.items():
        yield from _figures(title, _contenders(name), repeats)
