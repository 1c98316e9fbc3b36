"""Puts staged episodes together as a v3 dataset: all of it but `meta/info.json`, which makes it one."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from daft_mcap.lerobot.info import DATA_PATH, EPISODES_PATH, FILES_PER_CHUNK, INDEX_COLUMNS, STATS, TASKS, VIDEO_PATH
from daft_mcap.lerobot.writing import staging
from daft_mcap.lerobot.writing.features import TASK, DatasetSchema
from daft_mcap.lerobot.writing.staging import Staged, file_indexes, parquet_bytes, video_name
from daft_mcap.lerobot.writing.statistics import Stats, combine, vector_stats
from daft_mcap.runtime import overlapped
from daft_mcap.storage import Folder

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

COLUMNS = pa.schema(
    {
        "episode_index": pa.int64(),
        "path": pa.large_string(),
        "start_time": pa.int64(),
        "length": pa.int64(),
        "task": pa.large_string(),
        "trimmed_ticks": pa.int64(),
        "repeated_frames": pa.int64(),
        "held_ticks": pa.int64(),
        "dropped_ticks": pa.int64(),
    }
)


class Publication:
    def __init__(self, folder: Folder, schema: DatasetSchema) -> None:
        self._folder, self._schema, self._cameras = folder, schema, schema.videos
        self._tasks: dict[str, int] = {}
        self._stats: dict[str, list[Stats]] = defaultdict(list)
        self._names: set[str] = set()
        self._episodes: list[dict[str, Any]] = []
        self._frames = self._data_files = self._count = 0

    def write(self, sources: Sequence[tuple[int, str | None]]) -> list[list[str]]:
        """From each source's number and task. Returns, for each, the first task of each of its episodes."""
        pending: list[pa.Table] = []
        firsts: list[list[str]] = []
        size = 0
        for (number, task), staged in zip(sources, self._load([number for number, _ in sources]), strict=True):
            firsts.append([])
            before = 0
            for span, stats in zip(staged.spans, staged.stats, strict=True):
                rows = staged.rows.slice(before, span.length)
                if pending and size + rows.nbytes > _DATA_FILE_MB << 20:
                    self._write_data(pending)
                    pending, size = [], 0
                pending.append(self._add(rows, stats, task, number, before))
                firsts[-1].append(self._episodes[-1]["tasks"][0])
                size, before = size + pending[-1].nbytes, before + span.length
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
        return firsts

    def info(self, robot_type: str | None) -> bytes:
        schema = self._schema
        fps = int(schema.fps) if schema.fps.denominator == 1 else float(schema.fps)
        features: dict[str, dict[str, Any]] = {key: dict(vars(column)) for key, column in schema.columns.items()}
        for key in self._cameras:
            height, width, channels = schema.columns[key].shape
            size = {"video.height": height, "video.width": width, "video.channels": channels, "video.fps": fps}
            features[key]["info"] = {**size, **schema.encoding.info, "has_audio": False, "is_depth_map": False}
        features.setdefault("timestamp", {"dtype": "float32", "shape": [1], "names": None})
        features |= {key: {"dtype": "int64", "shape": [1], "names": None} for key in INDEX_COLUMNS}
        info = {
            "codebase_version": "v3.0",
            "robot_type": robot_type,
            "total_episodes": self._count,
            "total_frames": self._frames,
            "total_tasks": len(self._tasks),
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": _DATA_FILE_MB,
            "video_files_size_in_mb": _VIDEO_FILE_MB,
            "fps": fps,
            "splits": {"train": f"0:{self._count}"},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if self._cameras else None,
            "features": features,
            **schema.extras,
        }
        return json.dumps(info, indent=4).encode() + b"\n"

    def _load(self, numbers: Sequence[int]) -> Iterator[Staged]:
        step = 1 if any(column.dtype == "image" for column in self._schema.columns.values()) else _LOADED_AT_ONCE
        for first in range(0, len(numbers), step):
            some = numbers[first : first + step]
            yield from (one for one, _ in overlapped(partial(staging.load, self._folder), some, self._folder.remote))

    def _add(self, rows: pa.Table, stats: dict[str, Stats], task: str | None, number: int, before: int) -> pa.Table:
        """So many frames lie `before` the episode in its videos."""
        index, length, fps = self._count, rows.num_rows, self._schema.fps
        texts, codes = [task or ""], np.zeros(length, np.int64)
        if TASK in rows.column_names:
            coded, rows = pc.dictionary_encode(rows[TASK].combine_chunks()), rows.drop_columns(TASK)
            # A manifest has room for only the first text of an episode whose task changes.
            if task in (None, coded.dictionary[0].as_py().strip()):
                texts, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        numbers = {
            "frame_index": np.arange(length),
            "episode_index": np.full(length, index),
            "index": self._frames + np.arange(length),
            "task_index": np.array([self._tasks.setdefault(text, len(self._tasks)) for text in texts])[codes],
        }
        stats = stats | {key: vector_stats(values) for key, values in numbers.items()}

        about: dict[str, Any] = {"episode_index": index, "tasks": texts, "length": length}
        about |= _under("data", file_indexes(self._data_files))
        about |= {"dataset_from_index": self._frames, "dataset_to_index": self._frames + length}
        frames = max(length, round(rows["timestamp"][-1].as_py() * fps) + 1)
        span = {"from_timestamp": float(before / fps), "to_timestamp": float((before + frames) / fps)}
        for key in self._cameras:
            about |= _under(f"videos/{key}", {**file_indexes(number), **span})
            self._names.add(video_name(key, number))
        for key, own in stats.items():
            about |= _under(f"stats/{key}", {name: value.tolist() for name, value in own.items()})
            self._stats[key].append(own)
        self._episodes.append(about | _under("meta/episodes", file_indexes(index // _EPISODES_PER_FILE)))

        self._frames, self._count = self._frames + length, index + 1
        return pa.table({**dict(zip(rows.column_names, rows.columns, strict=True)), **numbers})

    def _write_data(self, episodes: Sequence[pa.Table]) -> None:
        """A row group for each episode, so that a reader can fetch one alone."""
        schema = pa.unify_schemas([rows.schema for rows in episodes], promote_options="permissive")
        with pq.ParquetWriter(sink := pa.BufferOutputStream(), schema) as writer:
            for rows in episodes:
                writer.write_table(rows.cast(schema), rows.num_rows)
        self._put(DATA_PATH.format(**file_indexes(self._data_files)), memoryview(sink.getvalue()))
        self._data_files += 1

    def _write_episodes(self) -> None:
        if self._episodes:
            indexes = file_indexes(self._episodes[0]["episode_index"] // _EPISODES_PER_FILE)
            self._put(
                EPISODES_PATH.format(**indexes), parquet_bytes(pa.Table.from_struct_array(pa.array(self._episodes)))
            )
            self._episodes = []

    def _put(self, name: str, data: bytes | memoryview) -> None:
        self._folder.put(name, data)
        self._names.add(name)


def _under(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}
