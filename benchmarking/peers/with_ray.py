"""`ray.data.read_mcap`, with the tuned decode step in `map_batches`. Starting Ray and its workers is set-up."""

from __future__ import annotations

import os
from collections.abc import Callable
from unittest import mock

import pyarrow as pa

from benchmarking.clips.by_hand import Tally, files_of, total
from benchmarking.clips.schemas import CAMERAS, JOINTS
from benchmarking.harness import ROOT
from benchmarking.peers.step import cores, decode


def _decode_block(block: pa.Table, codec: str, threads: int) -> pa.Table:
    messages = zip(block["topic"].to_pylist(), block["log_time"].to_pylist(), block["data"], strict=True)
    return pa.Table.from_pylist([decode(messages, codec, threads, pa.BinaryScalar.as_py)])


def _start() -> None:
    os.environ.update(
        PYTHONPATH=str(ROOT),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        AWS_EC2_METADATA_DISABLED="true",
    )
    import ray

    # Ray's API server asks the clouds' metadata addresses where it is, even with usage statistics turned off.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init("local", num_cpus=cores(), include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    # Video cannot be decoded from a block that begins between keyframes.
    context.target_max_block_size = None


def clips(folder: str, codec: str, warm_up: str) -> Callable[[], Tally]:
    """A file is one task's work. JPEG, where reading weighs most, is faster as a task for each camera."""
    _start()
    import ray.data

    per_camera = codec == "jpeg"

    def job(folder: str, codec: str) -> Tally:
        paths = files_of(folder)
        selections = [[CAMERAS[0], JOINTS], [CAMERAS[1]]] if per_camera else [[*CAMERAS, JOINTS]]
        blocks = min(len(paths), cores())
        step = {"codec": codec, "threads": max(1, cores() // (blocks * len(selections)))}
        first, *others = (
            ray.data.read_mcap(paths, topics=topics, include_metadata=False, override_num_blocks=blocks).map_batches(
                _decode_block, batch_size=None, batch_format="pyarrow", zero_copy_batch=True, fn_kwargs=step
            )
            for topics in selections
        )
        return total((first.union(*others) if others else first).take_all())

    job(warm_up, "h264")
    return lambda: job(folder, codec)
