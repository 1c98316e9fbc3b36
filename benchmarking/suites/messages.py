"""Typed messages to columns, on one core.

Each recording has 100,000 messages of random numbers in zstd chunks: `JointState` with 7 named joints, the same with 1
to 7 joints in each message, `Imu`, and a stamped pose in Protobuf and in JSON. We run `read_topic(...).to_arrow()`. The
peers loop over the messages as their manuals show, and collect every field: `mcap` with `mcap-ros2-support`,
`mcap-protobuf-support` or `json.loads`, and `rosbags` with `AnyReader`. "Decoding alone" starts from payloads in
memory, so it leaves out the `mcap` reader. Imports and a first read of a tiny file are not timed, and the contenders'
outputs must agree.
"""

from __future__ import annotations

from collections.abc import Iterator

from benchmarking.harness import Contender, Figure, race
from benchmarking.typed_readers import agree
from benchmarking.typed_workloads import recording

COUNT = 100_000
_PEERS = {
    "JointState": {"mcap-ros2-support": 20, "rosbags": 5},
    "Imu": {"mcap-ros2-support": 20, "rosbags": 5},
    "JointState of varying length": {"rosbags": None},
    "Protobuf": {"mcap-protobuf-support": 1},
    "JSON": {"mcap and json": 1},
}


def _contender(function: str, **arguments: object) -> Contender:
    return Contender(f"benchmarking.typed_readers:{function}", arguments, cores=1)


def _compare(
    title: str, contenders: dict[str, Contender], targets: dict[str, int | None], repeats: int
) -> Iterator[Figure]:
    timings = race(contenders, repeats, [("ours", peer, target) for peer, target in targets.items() if target])
    if not agree(timing.output for timing in timings.values()):
        raise RuntimeError(f"{title}: the outputs differ: {timings}")
    ours = timings["ours"].seconds
    for peer, target in targets.items():
        theirs = timings[peer].seconds
        detail = f"{COUNT / ours:,.0f} messages/s against {COUNT / theirs:,.0f}"
        yield Figure(f"{title}, speed against {peer}", theirs / ours, at_least=target, detail=detail)


def run(repeats: int) -> Iterator[Figure]:
    for workload, targets in _PEERS.items():
        files = {"workload": workload, "path": recording(workload, COUNT), "tiny": recording(workload, 10)}
        peers = {peer: _contender("with_rosbags" if peer == "rosbags" else "with_mcap", **files) for peer in targets}
        yield from _compare(workload, {"ours": _contender("ours", **files), **peers}, targets, repeats)
    for workload, peer in (("Protobuf", "protobuf"), ("JSON", "json")):
        path = recording(workload, COUNT)
        pair = {
            name: _contender("in_memory", workload=workload, path=path, library=name == peer) for name in ("ours", peer)
        }
        yield from _compare(f"{workload}, decoding alone", pair, {peer: 1}, repeats)
