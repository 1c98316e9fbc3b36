"""`lerobot_to_mcap`: a recording for each episode."""

from __future__ import annotations

import heapq
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING

import daft
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from daft import DataFrame
from mcap.writer import Writer

from daft_mcap import __version__
from daft_mcap.container import Location, Settings, metadata_records, open_recording
from daft_mcap.errors import McapError
from daft_mcap.export.job import Job, refuse_changes, write_job
from daft_mcap.export.skip import open_output
from daft_mcap.io_config import storage_options
from daft_mcap.lerobot.dataset import open_dataset
from daft_mcap.lerobot.encoding import Encoding
from daft_mcap.lerobot.info import OWN_COLUMNS
from daft_mcap.lerobot.outputs import claimed, convert_each, encoder_threads, first_of, upload
from daft_mcap.lerobot.packets import image_stream, video_stream
from daft_mcap.lerobot.parts import Part, find_parts
from daft_mcap.lerobot.rows import Rows
from daft_mcap.lerobot.topics import (
    METADATA,
    METADATA_FORMAT,
    Stream,
    feature_stream,
    schema_of,
    serialised,
    task_stream,
)
from daft_mcap.limits import Limits
from daft_mcap.scan.opening import overlapped
from daft_mcap.storage import Folder
from daft_mcap.timeline.slots import Rate
from daft_mcap.timeline.ticks import tick_times
from daft_mcap.timeline.units import SECOND

if TYPE_CHECKING:
    from daft.io import IOConfig

_WRITER = "lerobot_to_mcap"
_MANIFEST = "manifest.jsonl"
_SUMMARY = pa.schema(
    {
        "episode_index": pa.int64(),
        "path": pa.large_string(),
        "length": pa.int64(),
        "task": pa.large_string(),
        "reencoded": pa.large_list(pa.large_string()),
    }
)


def lerobot_to_mcap(
    root: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    episodes: Iterable[int] | int | None = None,
    cameras: bool | str | Sequence[str] = True,
    crf: int = 18,
    limits: Limits | None = None,
    io_config: IOConfig | None = None,
) -> DataFrame:
    """Writes an indexed recording for each episode of a LeRobot dataset, as `out/episode_000000.mcap`.

    A feature `observation.state` becomes the topic `/observation/state`, and a frame's log time is its `timestamp`.
    A camera's packets are copied where the episode starts at a keyframe and has no B-frames; otherwise it is encoded
    as H.264. `manifest.jsonl` is written last. The same call resumes an interrupted run, and nothing is overwritten.

    Args:
        root: A folder, a URL, or the name of a dataset on the Hugging Face Hub.
        out: A new folder, local or in a bucket.
        episodes: The values of `episode_index` to convert. None is all.
        cameras: A camera's name, a list of names, True for all, or False for none.
        crf: The quality of a camera that must be encoded again, from 1 (best) to 51.
        limits: The largest input that is accepted.
        io_config: Credentials and endpoints. Daft's default otherwise.

    Returns:
        A row for each recording: `episode_index`, `path`, `length`, `task`, and `reencoded`, the cameras that were not
        copied. It is a table of episodes, which any reader takes as `paths`.
    """
    crf, storage = Encoding("h264", crf, 1).crf, storage_options(io_config)
    folder, dataset = open_output(out, io_config), open_dataset(root, storage, limits)
    chosen, keys = dataset.choose(episodes), dataset.cameras("cameras", cameras)
    parts: dict[int, list[Part]] = defaultdict(list)
    for part in find_parts(dataset, list(dataset.episodes) if chosen is None else chosen, chosen is None):
        if not part.episodes:
            message = f"{part.name} has rows of episodes that meta/ does not list. They get no recording."
            dataset.files.warner.warn(dataset.files.folder.path, "unlisted", message)
        for index, episode in part.episodes.items():
            parts[index].append(replace(part, episodes={index: episode}))
    frames = sum(episode.length for episode in dataset.episodes.values())
    job = Job(_WRITER, {"root": dataset.files.folder.path, "frames": frames, "cameras": keys, "crf": crf})
    rows = Rows.of(dataset, chosen)

    with claimed(folder) as (earlier, check_held):
        if earlier is not None:
            refuse_changes(folder, earlier, job)
        write_job(folder, job)
        there = {name for name, _ in folder.list()}
        pending = [(index, parts[index]) for index in sorted(parts) if _name(index) not in there]
        if pending:
            folder.delete([_MANIFEST])
        recorder = _Recorder(folder, rows, keys, crf, encoder_threads(len(pending)))
        if errors := convert_each(recorder.write, pending, len(parts) - len(pending)):
            raise first_of(list(errors.values()))

        written = {name for name, _ in folder.list()}
        indices = [index for index in dataset.episodes if _name(index) in written]
        settings = Settings(storage)
        summary = overlapped(lambda index: _summarise(folder, index, settings), indices, folder.remote)
        lines = (json.dumps({"path": _name(i), "task": row["task"]}) for i, row in zip(indices, summary, strict=True))
        check_held()
        folder.put(_MANIFEST, "".join(f"{line}\n" for line in lines).encode())
    return daft.from_arrow(pa.Table.from_pylist([row for row in summary if row["episode_index"] in parts], _SUMMARY))


def _name(index: int) -> str:
    return f"episode_{index:06d}.mcap"


def _summarise(folder: Folder, index: int, settings: Settings) -> dict[str, object]:
    """From the recording itself, which an earlier run may have written."""
    file = folder.file(_name(index))
    about = next(
        dict(record.entries) for record in metadata_records(open_recording(Location(file.path, (file,)), settings))
    )
    reencoded = [key for key, one in json.loads(about["features"]).items() if one.get("copied") is False]
    return dict(
        zip(_SUMMARY.names, (index, file.path, int(about["length"]), about.get("task"), reencoded), strict=True)
    )


@dataclass(frozen=True)
class _Recorder:
    folder: Folder
    rows: Rows
    cameras: list[str]
    crf: int
    threads: int

    def write(self, numbered: tuple[int, list[Part]]) -> None:
        (index, parts), files = numbered, self.rows.files
        features = files.info.features
        stored = [camera for camera in self.cameras if features[camera].dtype == "image"]
        whole = pa.concat_tables(self.rows.read(part, [*self.rows.types, *stored]) for part in parts)
        table = whole.filter(pc.field("episode_index") == index).sort_by("timestamp")
        if not table.num_rows:
            files.warner.warn(files.folder.path, "no rows", f"episode {index} has no rows, and gets no recording.")
            return
        timestamps, tasks = table["timestamp"].to_numpy(), table["task"].to_pylist()
        times = self._log_times(index, timestamps)

        own = [key for key in self.rows.types if key not in (*OWN_COLUMNS, "task")]
        streams = {key: feature_stream(key, features.get(key), table[key]) for key in own}
        for camera in self.cameras:
            streams[camera] = (
                image_stream(files, index, camera, table[camera])
                if camera in stored
                else video_stream(files, index, parts[0].episodes[index], camera, timestamps, self.crf, self.threads)
            )
        about = {
            "format": METADATA_FORMAT,
            "task": next(filter(None, tasks), None),
            "episode_index": index,
            "length": table.num_rows,
            "fps": files.info.fps,
            "robot_type": files.info.robot_type,
            "features": json.dumps({key: {"topic": one.topic, **one.about} for key, one in streams.items()}),
        }
        with tempfile.TemporaryFile() as file:
            _record(file, [task_stream(tasks), *streams.values()], times, about)
            upload(self.folder, _name(index), file)

    def _log_times(self, index: int, timestamps: np.ndarray) -> list[int]:
        """A timestamp that is a frame's time but for float32's rounding gets that time exactly."""
        seconds, fps = timestamps.astype(np.float64), self.rows.files.info.fps
        if not ((seconds >= 0) & (seconds < 9e9)).all():
            raise McapError(
                f"episode {index} has a timestamp that is negative, missing or not in "
                "seconds. Leave the episode out with episodes=.",
                path=self.rows.files.folder.path,
            )
        ticks = np.round(seconds * fps)
        on_tick = np.abs(ticks / fps - seconds) <= np.minimum(1e-6 + seconds * 2e-7, 0.01 / fps)
        exact = tick_times(Rate.of("fps", fps), ticks.astype(np.int64))
        return list(np.where(on_tick, exact, np.round(seconds * SECOND).astype(np.int64)).tolist())


def _record(file: IO[bytes], streams: Sequence[Stream], times: list[int], about: dict[str, object]) -> None:
    writer = Writer(file)
    writer.start(library=f"daft-mcap {__version__}")
    writer.add_metadata(METADATA, {key: str(value) for key, value in about.items() if value is not None})
    kinds = dict.fromkeys(stream.kind for stream in streams)
    schemas = {kind: writer.register_schema(kind.DESCRIPTOR.full_name, "protobuf", schema_of(kind)) for kind in kinds}

    def entries(stream: Stream, channel: int) -> Iterator[tuple[int, int, int, bytes]]:
        for sequence, (row, message) in enumerate(stream.messages, 1):
            yield times[row], channel, sequence, serialised(message, times[row])

    channels = [entries(one, writer.register_channel(one.topic, "protobuf", schemas[one.kind])) for one in streams]
    for time, channel, sequence, data in heapq.merge(*channels):
        writer.add_message(channel, time, data, time, sequence)
    writer.finish()
