"""Opens the folders that version 1 of `write_lerobot` left."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from daft_mcap.jobs.record import JobRecord
from daft_mcap.jobs.state import reading_state
from daft_mcap.lerobot.writing.finished import SUMMARY, other_dataset
from daft_mcap.lerobot.writing.sources import SourceEpisode
from daft_mcap.lerobot.writing.staging import DELETE_IT, STAGED, Staged, as_arrays, described_rows
from daft_mcap.scan.episodes import Catalog, Episode, split_episodes
from daft_mcap.scan.ids import content_hash
from daft_mcap.storage import Folder


def staged_name(number: int) -> str:
    return f"{STAGED}/{number:09d}.parquet"


def carried_numbers(job: JobRecord, sources: Sequence[SourceEpisode]) -> dict[str, int]:
    """The numbers of the sources that version 1 knew beyond doubt. A key that twins share names none of them."""
    numbers, keys = dict(job.found["numbers"]), _keys([source.episode for source in sources])
    return {source.key: numbers.pop(key) for source, key in zip(sources, keys, strict=True) if key in numbers}


def confirmed(folder: Folder, number: int, predicted: Staged) -> Staged | None:
    """An episode that version 1 staged, where it is the one that would be made now: it may hold frozen rows."""
    with reading_state(folder, staged_name(number), DELETE_IT):
        rows, about = described_rows(folder, staged_name(number))
        spans = [(span.start_time, span.repeated_frames) for span in predicted.spans]
        same = spans == [(about["start_time"], about["repeated_frames"])] and rows.equals(predicted.rows)
        return replace(predicted, stats=[as_arrays(about["stats"])]) if same else None


def finished_summary(
    folder: Folder, catalog: Catalog, tasks_of: Callable[[Catalog], Sequence[object]], robot_type: str | None
) -> tuple[list[dict[str, Any]], Catalog]:
    """The rows of a finished dataset of this input, and the input as version 1 saw it."""
    with reading_state(folder, SUMMARY):
        summary = json.loads(folder.get(SUMMARY) or "{}")
    for seen in _spellings(catalog):
        inputs = json.dumps([_keys(seen.episodes), tasks_of(seen), robot_type])
        if hashlib.sha256(inputs.encode()).hexdigest() == summary.get("inputs"):
            return summary["episodes"], seen
    raise other_dataset(folder)


def comparable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 never chose `"dejitter"`."""
    return {
        name: {**value, "match": "previous"} if isinstance(value, dict) and value.get("match") == "dejitter" else value
        for name, value in options.items()
    }


def _spellings(catalog: Catalog) -> Iterator[Catalog]:
    """A bag's splits were recordings of their own, unless its folder was named."""
    yield catalog
    for is_split in (lambda one: one.joined, lambda one: one.recording.path != one.recording.parts[0].index.file.path):
        if any(map(is_split, catalog.episodes)):
            own = (split_episodes(one, catalog.options) if is_split(one) else [one] for one in catalog.episodes)
            episodes = [split for splits in own for split in splits]
            yield replace(catalog, episodes=episodes)
            yield replace(catalog, episodes=sorted(episodes, key=lambda one: one.recording.path))


def _keys(episodes: Sequence[Episode]) -> list[str]:
    keys = [content_hash(one, [one.recording.name, one.start_ns, one.end_ns]) for one in episodes]
    counts = Counter(keys)
    return [
        key if counts[key] == 1 else content_hash(one, [one.recording.path, key])
        for key, one in zip(keys, episodes, strict=True)
    ]
