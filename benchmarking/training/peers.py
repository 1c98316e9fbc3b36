"""Rerun's loader and `LeRobotDataset` as contenders. Each imports what it needs, in its own environment."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarking.training.loop import timed
from benchmarking.training.shape import ACTIONS, FRAMES, GOP, JOINTS, SIZE


def _write_rerun(contents: str, folder: str, count: int) -> None:
    """A chunk for each GOP, with its keyframe marked."""
    import rerun as rr

    packets, joints = pickle.loads(Path(contents).read_bytes())
    for number in range(count):
        with rr.RecordingStream("training", recording_id=f"{number:03}") as stream:
            stream.save(f"{folder}/{number:03}.rrd")
            stream.log("/camera", rr.VideoStream(codec=rr.VideoCodec.H264), static=True)
            for first in range(0, FRAMES, GOP):
                frames = np.arange(first, first + GOP)
                columns = rr.VideoStream.columns(sample=packets[first : first + GOP], is_keyframe=frames == first)
                stream.send_columns("/camera", [rr.TimeColumn("frame", sequence=frames)], columns)
            for name in ("/state", "/command"):
                columns = rr.Scalars.columns(scalars=np.array(joints))
                stream.send_columns(name, [rr.TimeColumn("frame", sequence=np.arange(FRAMES))], columns)


def rerun(
    folder: str, shuffle: str, samples: int | None, buffer_size: int | None = None
) -> Callable[[], dict[str, float]]:
    import rerun as rr
    from rerun.experimental import dataloader as loader

    fields = {
        "image": loader.Field("/camera:VideoStream:sample", loader.VideoFrameDecoder(codec="h264")),
        "state": loader.Field("/state:Scalars:scalars", loader.NumericDecoder()),
        "actions": loader.Field("/command:Scalars:scalars", loader.NumericDecoder(), window=tuple(range(ACTIONS))),
    }

    def look(batch: dict) -> None:
        assert batch["image"].shape[1:] == (3, *SIZE) and batch["actions"].shape[1:] == (ACTIONS, JOINTS)

    def work() -> dict[str, float]:
        with rr.server.Server(datasets={"training": folder}, temporary=True) as server:
            dataset = loader.RerunIterableDataset(
                loader.DataSource(server.client().get_dataset("training")),
                "frame",
                fields,
                timeline_sampling=loader.TimeAlignedSampling(keyframe_interval=GOP),
                shuffle_strategy=getattr(loader, shuffle)(**({"buffer_size": buffer_size} if buffer_size else {})),
            )
            return timed(dataset, samples, look, collate_fn=loader.PooledBatchCollator())

    return work


def lerobot(samples: int, **where: Any) -> Callable[[], dict[str, float]]:
    from benchmarking.trainers.in_lerobot import opener

    dataset = opener(**where)()
    return lambda: timed(dataset, samples, key="action", shuffle=True)


if __name__ == "__main__":
    _write_rerun(sys.argv[1], sys.argv[2], int(sys.argv[3]))
