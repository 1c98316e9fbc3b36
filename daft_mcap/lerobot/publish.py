"""Puts staged episodes together as a v3 dataset: all of it but `meta/info.json`, which makes it one."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from daft_mcap.lerobot import staging
from daft_mcap.lerobot.episode import Conversion
from daft_mcap.lerobot.features import TASK
from daft_mcap.lerobot.info import (
    DATA_PATH,
    EPISODES_PATH,
    FILES_PER_CHUNK,
    OWN_COLUMNS,
    STATS,
    TASKS,
    VIDEO_PATH,
)
from daft_mcap.lerobot.staging import Staged, file_place, parquet_bytes, video_name
from daft_mcap.lerobot.statistics import Stats, combine, vector_stats
from daft_mcap.scan.opening import overlapped

_DATA_FILE_MB = 100
_VIDEO_FILE_MB = 200
_EPISODES_PER_FILE = 10_000
_LOADED_AT_ONCE = 64
_PANDAS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": "task_index", "field_name": "task_index", "pandas_type": "int64", "numpy_type": "int64"},
        {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object"},
    ],
}
"""LeRobot reads the tasks with pandas, and expects the text as the index."""

SUMMARY = pa.schema(
    {
        "episode_index": pa.int64(),
        "path": pa.large_string(),
        "start_time": pa.int64(),
        "length": pa.int64(),
        "task": pa.large_string(),
        "trimmed_ticks": pa.int64(),
        "repeated_frames": pa.int64(),
    }
)


@dataclass(frozen=True)
class Member:
    """An episode of the dataset. `number` names its videos and its staged file."""

    number: int
    path: str
    task: str | None


class Publication:
    def __init__(self, conversion: Conversion) -> None:
        self._conversion, self._folder = conversion, conversion.folder
        self._cameras = [key for key, column in conversion.columns.items() if column.dtype == "video"]
        self._tasks: dict[str, int] = {}
        self._stats: dict[str, list[Stats]] = defaultdict(list)
        self._names: set[str] = set()
        self._episodes: list[dict[str, Any]] = []
        self._frames = self._data_files = 0
        self.summary: list[dict[str, Any]] = []

    def write(self, members: Sequence[Member]) -> None:
        pending: list[pa.Table] = []
        size = 0
        for member, staged in self._load(members):
            if pending and size + staged.rows.nbytes > _DATA_FILE_MB << 20:
                self._write_data(pending)
                pending, size = [], 0
            pending.append(self._add(member, staged))
            size += pending[-1].nbytes
            if len(self._episodes) == _EPISODES_PER_FILE:
                self._write_episodes()
        self._write_data(pending)
        self._write_episodes()

        tasks = pa.table({"task_index": list(self._tasks.values()), "task": list(self._tasks)})
        self._put(TASKS, parquet_bytes(tasks.replace_schema_metadata({"pandas": json.dumps(_PANDAS_INDEX)})))
        stats = {key: combine(own) for key, own in self._stats.items()}
        self._put(STATS, json.dumps(stats, default=np.ndarray.tolist, indent=4).encode())
        # An earlier run may have had episodes that this one lacks.
        found = (name for part in ("data", "videos", "meta/episodes") for name, _ in self._folder.list(part))
        self._folder.delete([name for name in found if name not in self._names and name.endswith((".mp4", ".parquet"))])

    def info(self, robot_type: str | None) -> bytes:
        conversion = self._conversion
        fps = int(conversion.fps) if conversion.fps.denominator == 1 else float(conversion.fps)
        features: dict[str, dict[str, Any]] = {key: dict(vars(column)) for key, column in conversion.columns.items()}
        for key in self._cameras:
            height, width, channels = conversion.columns[key].shape
            size = {"video.height": height, "video.width": width, "video.channels": channels, "video.fps": fps}
            features[key]["info"] = {**size, **conversion.encoding.info, "has_audio": False, "is_depth_map": False}
        for key in OWN_COLUMNS:
            features[key] = {"dtype": "float32" if key == "timestamp" else "int64", "shape": [1], "names": None}
        info = {
            "codebase_version": "v3.0",
            "robot_type": robot_type,
            "total_episodes": len(self.summary),
            "total_frames": self._frames,
            "total_tasks": len(self._tasks),
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": _DATA_FILE_MB,
            "video_files_size_in_mb": _VIDEO_FILE_MB,
            "fps": fps,
            "splits": {"train": f"0:{len(self.summary)}"},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if self._cameras else None,
            "features": features,
        }
        return json.dumps(info, indent=4).encode() + b"\n"

    def _load(self, members: Sequence[Member]) -> Iterator[tuple[Member, Staged]]:
        for first in range(0, len(members), _LOADED_AT_ONCE):
            some = members[first : first + _LOADED_AT_ONCE]
            loaded = overlapped(partial(staging.load, self._folder), [one.number for one in some], self._folder.remote)
            yield from zip(some, loaded, strict=True)

    def _add(self, member: Member, staged: Staged) -> pa.Table:
        index, length, rows = len(self.summary), staged.rows.num_rows, staged.rows
        if member.task is None:
            coded = pc.dictionary_encode(rows[TASK]).combine_chunks()
            texts, places, rows = coded.dictionary.to_pylist(), coded.indices.to_numpy(), rows.drop_columns(TASK)
        else:
            texts, places = [member.task], np.zeros(length, np.int64)
        numbers = {
            "frame_index": np.arange(length),
            "episode_index": np.full(length, index),
            "index": self._frames + np.arange(length),
            "task_index": np.array([self._tasks.setdefault(text, len(self._tasks)) for text in texts])[places],
        }
        stats = staged.stats | {key: vector_stats(values) for key, values in numbers.items()}

        about: dict[str, Any] = {"episode_index": index, "tasks": texts, "length": length}
        about |= _under("data", file_place(self._data_files))
        about |= {"dataset_from_index": self._frames, "dataset_to_index": self._frames + length}
        for key in self._cameras:
            span = {"from_timestamp": 0.0, "to_timestamp": float(length / self._conversion.fps)}
            about |= _under(f"videos/{key}", {**file_place(member.number), **span})
            self._names.add(video_name(key, member.number))
        for key, own in stats.items():
            about |= _under(f"stats/{key}", {name: value.tolist() for name, value in own.items()})
            self._stats[key].append(own)
        self._episodes.append(about | _under("meta/episodes", file_place(index // _EPISODES_PER_FILE)))

        figures = index, member.path, staged.start_time, length, texts[0], staged.trimmed_ticks, staged.repeated_frames
        self.summary.append(dict(zip(SUMMARY.names, figures, strict=True)))
        self._frames += length
        return pa.table({**dict(zip(rows.column_names, rows.columns, strict=True)), **numbers})

    def _write_data(self, episodes: Sequence[pa.Table]) -> None:
        """A row group for each episode, so that a reader can fetch one alone."""
        with pq.ParquetWriter(sink := pa.BufferOutputStream(), episodes[0].schema) as writer:
            for rows in episodes:
                writer.write_table(rows, rows.num_rows)
        self._put(DATA_PATH.format(**file_place(self._data_files)), memoryview(sink.getvalue()))
        self._data_files += 1

    def _write_episodes(self) -> None:
        if self._episodes:
            place = file_place(self._episodes[0]["episode_index"] // _EPISODES_PER_FILE)
            self._put(EPISODES_PATH.format(**place), parquet_bytes(pa.Table.from_pylist(self._episodes)))
            self._episodes = []

    def _put(self, name: str, data: bytes | memoryview) -> None:
        self._folder.put(name, data)
        self._names.add(name)


def _under(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}
