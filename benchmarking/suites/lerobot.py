"""Reading and writing LeRobot datasets, from 128×128 to 1080p.

The footage is a real gripper camera, scaled to each size. Videos have LeRobot's default settings: AV1, CRF 30, preset
12, and a keyframe every second frame.

**Reading** decodes every frame of a one-shard v3 dataset to RGB, from the call to the last row, on local disk and from
an S3 endpoint that delays each request by 50 ms. `daft.datasets.lerobot` must give the same pixels. From the endpoint
it is timed on the first 480 rows, once the dataset is open. The reader that opens the shard for each row is a Daft UDF
on all cores, and is timed on the first rows too. Both are compared by rate. The decoder's floor is dav1d and the
conversion to RGB in a process for each core, with the packets in memory and no column made. It must give our pixels.

**Writing** converts recordings of one H.264 camera and two joint topics. LeRobot's `add_frame` loop runs in its own
environment, once with four threads for its temporary PNGs and once with its streaming encoder. The floor is SVT-AV1
alone on frames that are already decoded, by the faster of two schedules: episodes side by side, or each on all cores.
The target is 3× the loop or 0.85 of the floor, and is put on whichever is nearer to it.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator

from benchmarking import lerobot_workloads as workloads
from benchmarking.harness import Contender, Figure, Timing, race
from tests.support import lerobot_env
from tests.support.web_server import WebServer

_WORK = "benchmarking.lerobot_work"
_READS = {"128×128": ((128, 128), 12, 300), "480×640": ((480, 640), 4, 300), "1080p": ((1080, 1920), 2, 150)}
_WRITES = {"128×128": ((128, 128), 6, 300), "480×640": ((480, 640), 4, 120), "1080p": ((1080, 1920), 2, 60)}
"""The size, the number of episodes, and the frames in each."""
_REMOTE_ROWS = 480


def run(repeats: int) -> Iterator[Figure]:
    for label, shape in _READS.items():
        root = workloads.dataset(*shape)
        frames = yield from _reading(f"{label}, local", str(root), None, 2, shape[2], repeats)
        with WebServer(root.parents[1], delay_s=0.05) as server:
            url = f"s3://{root.parent.name}/{root.name}"
            remote = yield from _reading(f"{label}, 50 ms a request", url, server.url, 3, 16, repeats)
        assert remote == frames, "the endpoint gives other frames than the disk"
    for label, shape in _WRITES.items():
        yield from _writing(label, str(workloads.episodes(*shape)), shape[0], repeats)


def _rate(timing: Timing) -> float:
    return (timing.output[0] if isinstance(timing.output, list) else timing.output) / timing.seconds


def _ratio(name: str, ours: Timing, other: Timing, at_least: float | None, is_floor: bool = False) -> Figure:
    detail = f"{_rate(ours):,.0f} against {_rate(other):,.0f} frames/s"
    value = _rate(ours) / _rate(other)
    return Figure(name, value, at_least=at_least, detail=detail, of_floor=value if is_floor else None)


def _reading(
    label: str, root: str, endpoint: str | None, target: float, rows: int, repeats: int
) -> Generator[Figure, None, list[int]]:
    """Returns the count and the checksum of our frames."""
    where = {"root": root, "endpoint": endpoint}
    contenders = {name: Contender(f"{_WORK}:read_{name}", where) for name in ("ours", "daft")}
    if endpoint is None:
        contenders["floor"] = Contender(f"{_WORK}:decode_alone", {"root": root})
    else:
        contenders["daft"] = Contender(f"{_WORK}:read_daft", {**where, "rows": _REMOTE_ROWS})
    timings = race({**contenders, "row": Contender(f"{_WORK}:read_each_row", {**where, "rows": rows})}, repeats)
    ours = timings["ours"]
    assert endpoint or ours.output == timings["daft"].output, "the readers give different frames"
    yield _ratio(f"Read {label}: against daft.datasets.lerobot", ours, timings["daft"], target)
    yield _ratio(f"Read {label}: against opening the shard for each row", ours, timings["row"], 15)
    if floor := timings.get("floor"):
        assert ours.output == floor.output, "the floor gives different frames"
        yield _ratio(f"Read {label}: share of the decoder's floor", ours, floor, None, is_floor=True)
        yield _ratio(f"Read {label}: the floor against opening the shard for each row", floor, timings["row"], None)
    return ours.output


def _writing(label: str, folder: str, size: tuple[int, int], repeats: int) -> Iterator[Figure]:
    python, loop = str(lerobot_env.interpreter()), {"folder": folder, "size": size}
    timings = race(
        {
            "ours": Contender(f"{_WORK}:write_ours", {"folder": folder}),
            "pngs": Contender(f"{_WORK}:write_add_frame", {**loop, "streaming": False}, python=python),
            "streaming": Contender(f"{_WORK}:write_add_frame", {**loop, "streaming": True}, python=python),
            "side by side": Contender(f"{_WORK}:encode_alone", {"folder": folder, "side_by_side": True}),
            "in turn": Contender(f"{_WORK}:encode_alone", {"folder": folder, "side_by_side": False}),
        },
        repeats,
    )
    assert len({timing.output for timing in timings.values()}) == 1, "the writers write different numbers of frames"
    ours, floor = timings["ours"], max(timings["side by side"], timings["in turn"], key=_rate)
    by_loop = _rate(ours) / _rate(timings["pngs"]) / 3 >= _rate(ours) / _rate(floor) / 0.85
    yield _ratio(f"Write {label}: against the add_frame loop", ours, timings["pngs"], 3 if by_loop else None)
    yield _ratio(f"Write {label}: against the loop with its streaming encoder", ours, timings["streaming"], None)
    yield _ratio(f"Write {label}: share of the encoder's floor", ours, floor, None if by_loop else 0.85, is_floor=True)
