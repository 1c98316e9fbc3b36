"""`write_lerobot`: checks the call, converts the episodes that are not done yet, and publishes the dataset."""

from __future__ import annotations

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import daft
import numpy as np
import pyarrow as pa
from daft import DataFrame

from daft_mcap.container import Messages, Reader
from daft_mcap.dataframe.udf_arguments import check_number
from daft_mcap.errors import McapError
from daft_mcap.export.job import Job, refuse_changes, write_job
from daft_mcap.export.lock import STATE
from daft_mcap.export.skip import open_output
from daft_mcap.io_config import storage_options
from daft_mcap.lerobot.encoding import Encoding
from daft_mcap.lerobot.episode import Conversion, EpisodeError
from daft_mcap.lerobot.features import TASK, column_of, keyed
from daft_mcap.lerobot.info import INFO
from daft_mcap.lerobot.outputs import claimed, convert_each, encoder_threads, first_of
from daft_mcap.lerobot.publish import SUMMARY, Member, Publication
from daft_mcap.lerobot.staging import STAGED, staged_name
from daft_mcap.lerobot.tasks import check_task, episode_tasks
from daft_mcap.limits import Limits
from daft_mcap.samples.fields import ConcatField, CustomField, Field, VideoField
from daft_mcap.samples.opening import MAX_GAP_S, MAX_SKEW_S, open_sampler, sampling
from daft_mcap.samples.survey import Survey
from daft_mcap.scan.arguments import TimeRange, scan_options
from daft_mcap.scan.episodes import Catalog, Episode, open_catalog
from daft_mcap.scan.ids import content_hash
from daft_mcap.storage import Folder
from daft_mcap.timeline.units import SECOND, exact

if TYPE_CHECKING:
    from daft.io import IOConfig

    from daft_mcap.scan.episodes import Paths

_WRITER = "write_lerobot"
_SUMMARY = f"{STATE}/summary.json"
_MOST_FPS = 1000
_TIMED_MESSAGES = 100


def write_lerobot(
    paths: Paths,
    fields: Mapping[str, Field],
    out: str | os.PathLike[str],
    fps: float | None = None,
    task: str | CustomField | None = None,
    *,
    task_key: str = "task",
    robot_type: str | None = None,
    codec: str = "av1",
    crf: int = 30,
    gop: int = 2,
    clock: str = "log",
    max_gap_s: float | None = MAX_GAP_S,
    max_skew_s: float = MAX_SKEW_S,
    merge_splits: bool = False,
    time_range: TimeRange | None = None,
    on_error: str = "raise",
    limits: Limits | None = None,
    io_config: IOConfig | None = None,
) -> DataFrame:
    """Writes a LeRobot v3 dataset, with an episode for each recording or table row.

    An episode begins at the first tick at which every field has a value. After that, a field with none repeats its
    last. `meta/info.json` is written last, so an interrupted run leaves no dataset, and the same call resumes it.
    Nothing that is already in `out` is ever overwritten.

    Args:
        paths: A file, folder, glob or URL, or a list of them; or a table of episodes with `path` and optionally
            `start_time`, `end_time` and `task`.
        fields: As for `read_samples`. A camera `front` becomes `observation.images.front`, `state` becomes
            `observation.state`, and `actions` becomes `action`. Any other name, or one with a dot, is kept.
        out: A new folder, local or in a bucket.
        fps: The dataset's rate. None is that of the first camera, or else the first field, to the nearest whole number.
        task: The text for every episode, or a `CustomField` that takes it from a topic. None looks for `task_key`.
        task_key: The table's column that holds the text or, where that is empty, its key in the recording's metadata.
        robot_type: A label for `meta/info.json`.
        codec: `"av1"`, `"h264"` or `"h265"`. The defaults of this, `crf` and `gop` are LeRobot's own.
        crf: Quality: lower is better and larger.
        gop: Frames from one keyframe to the next. Longer is smaller, and slower to read at random.
        clock: The time that a message counts at: `"log"`, `"publish"` or `"header"`.
        max_gap_s: A longer silence of all the fields' topics is cut out, with a warning. None is no limit.
        max_skew_s: The furthest that a header stamp or publish time may be from its log time.
        merge_splits: Reads `x_0.mcap`, `x_1.mcap`, … as one recording. A rosbag2 folder always is.
        time_range: `(start, end)` in nanoseconds or aware datetimes; either may be None. It narrows every episode.
        on_error: `"raise"`, or `"skip"` to leave out, with a warning, unreadable parts and episodes that lack a field.
        limits: The largest input that is accepted.
        io_config: Credentials and endpoints. Daft's default otherwise.

    Returns:
        A row for each episode: `episode_index`, `path`, `start_time` (of frame 0, in the recording), `length`, `task`,
        `trimmed_ticks`, and `repeated_frames` (pictures that repeat the one before, over all cameras).
    """
    sampling(fields, 1, None, None, clock, max_gap_s, max_skew_s)
    features, encoding = keyed(fields), Encoding(codec, crf, gop)
    check_task(task, task_key)
    if fps is not None:
        check_number("fps", fps, 1 / _MOST_FPS, _MOST_FPS)
    if not isinstance(robot_type, str | None):
        raise TypeError(f"robot_type must be text, not {robot_type!r}.")
    options = scan_options(storage_options(io_config), merge_splits, time_range, on_error, None, limits)
    folder = open_output(out, io_config)
    # The command has opened the recordings already, to propose the fields.
    catalog = paths if isinstance(paths, Catalog) else open_catalog(paths, options)
    if not catalog.episodes:
        raise McapError("there is no episode to write. Check the input with `daft-mcap info`.", path=folder.path)

    rate = exact("fps", usual_fps(catalog, fields) if fps is None else fps).limit_denominator(10_000)
    read = {**features, TASK: task} if isinstance(task, CustomField) else features
    sampler = open_sampler(sampling(read, float(rate), None, None, clock, max_gap_s, max_skew_s), catalog)
    columns = {key: column_of(key, sampler.fields[key], catalog.episodes[0].recording.path) for key in features}
    tasks = episode_tasks(catalog, task, task_key)
    settings = {
        **{f"field {key}": bound.identity for key, bound in sampler.fields.items()},
        **{f"shape of {key}": column.shape for key, column in columns.items()},
        **{"fps": float(rate), "max_gap_s": None if max_gap_s is None else str(float(max_gap_s)), **vars(encoding)},
    }
    conversion = Conversion(folder, sampler, columns, rate, encoding, encoder_threads(len(catalog.episodes)))
    with claimed(folder) as (earlier, check_held):
        if earlier is not None:
            refuse_changes(folder, earlier, Job(_WRITER, settings))
        keys = _keys(catalog.episodes)
        inputs = hashlib.sha256(json.dumps([keys, tasks, robot_type]).encode()).hexdigest()
        if folder.get(INFO) is None:
            numbers = _numbered(keys, earlier.found["numbers"] if earlier else {})
            write_job(folder, Job(_WRITER, settings, {"numbers": numbers}))
            members = _convert(conversion, catalog, [numbers[key] for key in keys], tasks)
            _publish(conversion, members, robot_type, inputs, check_held)
        summary = _finished(folder, inputs)
        folder.delete([name for name, _ in folder.list(STAGED)])
    return daft.from_arrow(pa.Table.from_pylist(summary, SUMMARY))


def usual_fps(catalog: Catalog, fields: Mapping[str, Field]) -> int:
    field = next((one for one in fields.values() if isinstance(one, VideoField)), next(iter(fields.values())))
    survey = Survey(catalog)
    topic = survey.topic(vars(field.fields[0] if isinstance(field, ConcatField) else field)["topic"])
    for recording in survey.holders(topic):
        ids, times = recording.channel_ids([topic]), np.empty(0, np.int64)
        for chunk in recording.chunks_with(ids, recording.start_ns, recording.end_ns)[:, None]:
            times = np.union1d(times, Messages.join(Reader(recording).load(chunk)).on(ids).log_time)
            if len(times) > _TIMED_MESSAGES:
                break
        if len(steps := np.diff(times)):
            # Jitter cancels out in a mean, and dropouts must not count in it.
            return int(np.clip(round(SECOND / steps[steps < 1.5 * np.quantile(steps, 0.75)].mean()), 1, _MOST_FPS))
    raise ValueError(f"{topic} has too few messages to tell its rate. Give fps.")


def _keys(episodes: Sequence[Episode]) -> list[str]:
    """They survive a move of the recordings. Only copies of one name are told apart by their paths."""
    keys = [content_hash(one, [one.recording.name, one.start_ns, one.end_ns]) for one in episodes]
    counts = Counter(keys)
    return [
        key if counts[key] == 1 else content_hash(one, [one.recording.path, key])
        for key, one in zip(keys, episodes, strict=True)
    ]


def _numbered(keys: Sequence[str], earlier: Mapping[str, int]) -> dict[str, int]:
    """An episode keeps the number of its files from run to run, whatever is added or removed around it."""
    numbers, free = dict(earlier), max(earlier.values(), default=-1) + 1
    for key in keys:
        if key not in numbers:
            numbers[key], free = free, free + 1
    # LeRobot adds episodes to a dataset in the file after its last episode's, which must therefore be free.
    if numbers[keys[-1]] < max(numbers[key] for key in keys):
        numbers[keys[-1]] = free
    return numbers


def _convert(conversion: Conversion, catalog: Catalog, numbers: list[int], tasks: list[str | None]) -> list[Member]:
    staged, settings = {name for name, _ in conversion.folder.list(STAGED)}, catalog.options.settings
    numbered = list(zip(numbers, catalog.episodes, strict=True))
    pending = [(number, episode) for number, episode in numbered if staged_name(number) not in staged]
    errors = convert_each(conversion.convert, pending, len(numbered) - len(pending))
    fatal = [error for error in errors.values() if not (settings.skip_errors and isinstance(error, EpisodeError))]
    if fatal or len(errors) == len(numbered):
        raise first_of(fatal or list(errors.values()))
    for place, error in errors.items():
        path = pending[place][1].recording.path
        settings.warner.emit(path, f"{str(error).removeprefix(f'{path}: ')} It is left out.")
    failed = {pending[place][0] for place in errors}
    return [
        Member(number, episode.recording.path, task)
        for (number, episode), task in zip(numbered, tasks, strict=True)
        if number not in failed
    ]


def _publish(
    conversion: Conversion, members: list[Member], robot_type: str | None, inputs: str, check_held: Callable[[], None]
) -> None:
    check_held()
    publication = Publication(conversion)
    publication.write(members)
    conversion.folder.put(_SUMMARY, json.dumps({"inputs": inputs, "episodes": publication.summary}).encode())
    check_held()
    conversion.folder.put(INFO, publication.info(robot_type))


def _finished(folder: Folder, inputs: str) -> list[dict[str, Any]]:
    summary = json.loads(folder.get(_SUMMARY) or "{}")
    if summary.get("inputs") != inputs:
        raise McapError(
            "the folder holds a finished dataset of other episodes, tasks or robot_type, and nothing "
            "is overwritten. Choose a new folder, or delete this one.",
            path=folder.path,
        )
    return list(summary["episodes"])
