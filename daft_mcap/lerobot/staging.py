"""A converted episode, kept under `_job/` until the dataset is put together. Its videos are already in place."""

from __future__ import annotations

import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daft_mcap.errors import McapError
from daft_mcap.export.lock import STATE
from daft_mcap.lerobot.info import FILES_PER_CHUNK, VIDEO_PATH
from daft_mcap.lerobot.statistics import Stats
from daft_mcap.storage import Folder

STAGED = f"{STATE}/episodes"
_KEY = b"daft_mcap"


@dataclass(frozen=True)
class Staged:
    """`rows` has the features that are not video, `timestamp`, and `task` where a topic gave it."""

    rows: pa.Table
    stats: dict[str, Stats]
    start_time: int
    trimmed_ticks: int
    repeated_frames: int


def staged_name(number: int) -> str:
    return f"{STAGED}/{number:09d}.parquet"


def file_place(number: int) -> dict[str, int]:
    return {"chunk_index": number // FILES_PER_CHUNK, "file_index": number % FILES_PER_CHUNK}


def video_name(key: str, number: int) -> str:
    return VIDEO_PATH.format(video_key=key, **file_place(number))


def parquet_bytes(table: pa.Table) -> memoryview:
    pq.write_table(table, sink := pa.BufferOutputStream())
    return memoryview(sink.getvalue())


def stage(folder: Folder, number: int, episode: Staged) -> None:
    about = {name: value for name, value in vars(episode).items() if name != "rows"}
    described = episode.rows.replace_schema_metadata({_KEY: json.dumps(about, default=np.ndarray.tolist)})
    folder.put(staged_name(number), parquet_bytes(described))


def load(folder: Folder, number: int) -> Staged:
    try:
        rows = pq.ParquetFile(pa.BufferReader(folder.get(staged_name(number)) or b"")).read(use_threads=False)
        about = json.loads(rows.schema.metadata[_KEY])
        stats = {key: {name: np.array(one) for name, one in own.items()} for key, own in about.pop("stats").items()}
        return Staged(rows.replace_schema_metadata(), stats, **about)
    except (pa.ArrowException, ValueError, KeyError, TypeError) as error:
        raise McapError(
            f"{folder.path}/{staged_name(number)}: the file is damaged. Delete it and run again."
        ) from error
