"""What `_job/` remembers of a finished dataset, so that a recording can follow once it is repaired or whole."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from itertools import accumulate, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daft_mcap.errors import McapError
from daft_mcap.jobs.source_digests import path_digest
from daft_mcap.jobs.state import STATE, reading_state
from daft_mcap.lerobot.info import DATA_PATH, INDEX_COLUMNS, TASKS
from daft_mcap.lerobot.writing.features import TASK
from daft_mcap.lerobot.writing.sources import SourceEpisode
from daft_mcap.lerobot.writing.staging import Receipt, Staged, as_arrays, read_table, stage
from daft_mcap.storage import Folder

SUMMARY = f"{STATE}/summary.json"


@dataclass(frozen=True)
class FinishedSource:
    """A source that is in the dataset. `number` names its videos, and `tasks` has each episode's first."""

    key: str
    origin: str
    bounds_ns: list[int]
    task: str | None
    number: int
    receipt: Receipt
    tasks: list[str]

    def became(self, source: SourceEpisode) -> bool:
        """Whether other content at this member's path is the same recording, repaired or grown."""
        start, end = self.bounds_ns
        episode = source.episode
        grown = episode.start_ns <= start and end <= episode.end_ns and episode.end_ns - episode.start_ns > end - start
        return self.receipt.tentative or grown


@dataclass(frozen=True)
class Finished:
    """`info` is a digest of `meta/info.json`. `skipped` has the keys and the paths' digests of what was left out."""

    info: str
    robot_type: str | None
    members: list[FinishedSource]
    skipped: list[str]

    @classmethod
    def read(cls, folder: Folder) -> Finished | None:
        if (data := folder.get(SUMMARY)) is None:
            return None
        with reading_state(folder, SUMMARY):
            stored = json.loads(data)
            members = [
                FinishedSource(**{**one, "receipt": Receipt.from_json(one["receipt"])}) for one in stored["members"]
            ]
            return cls(**{**stored, "members": members})

    def write(self, folder: Folder) -> None:
        folder.put(SUMMARY, json.dumps(asdict(self)).encode())

    def match(self, sources: Sequence[SourceEpisode]) -> dict[str, FinishedSource]:
        """By each source's key, the member that it is, or was before it changed. They are in the dataset's order."""
        by_key = {source.key: source for source in sources}
        known = {member.key for member in self.members}
        by_origin = {source.origin: source for source in sources if source.key not in known}
        matched = {}
        for member in self.members:
            if member.key in by_key:
                matched[member.key] = member
            elif member.origin in by_origin and member.became(by_origin[member.origin]):
                matched[by_origin.pop(member.origin).key] = member
        return matched

    def is_of(
        self, sources: Sequence[SourceEpisode], matched: Mapping[str, FinishedSource], robot_type: str | None
    ) -> bool:
        """Whether the call is the one that made the dataset, but for sources that were skipped or have changed."""
        skipped = set(self.skipped)

        def belongs(source: SourceEpisode) -> bool:
            if source.key in matched:
                return matched[source.key].task == source.task
            # What was skipped may have been a whole folder.
            folders = accumulate(source.path.split("/"), "{}/{}".format)
            return not skipped.isdisjoint([source.key, *map(path_digest, folders)])

        return robot_type == self.robot_type and len(matched) == len(self.members) and all(map(belongs, sources))

    def stage_again(self, folder: Folder) -> None:
        """Takes the dataset apart into staged files, without changing it."""
        with reading_state(folder, "meta", "Restore the dataset, or use a new folder"):
            texts = read_table(folder, TASKS)[TASK].combine_chunks()
            episodes = _episodes(folder)
            for member in self.members:
                tables, stats = zip(*islice(episodes, len(member.receipt.spans)), strict=True)
                rows = pa.concat_tables(tables, promote_options="permissive")
                rows = rows.append_column(TASK, texts.take(rows["task_index"]))
                staged = Staged(rows.drop_columns(list(INDEX_COLUMNS)), list(stats), member.receipt.spans, [])
                stage(folder, member.number, staged, member.receipt)


def info_digest(info: bytes) -> str:
    return hashlib.sha256(info).hexdigest()


def other_dataset(folder: Folder) -> McapError:
    return McapError(
        "the folder holds a finished dataset of other episodes, tasks or robot_type, and nothing is overwritten. "
        "Choose a new folder, or delete this one.",
        path=folder.path,
    )


def _episodes(folder: Folder) -> Iterator[tuple[pa.Table, dict[str, Any]]]:
    """The rows and statistics of each."""
    data_file = lru_cache(1)(partial(read_table, folder))
    for name in sorted(name for name, _ in folder.list("meta/episodes")):
        for about in read_table(folder, name).to_pylist():
            rows = data_file(
                DATA_PATH.format(chunk_index=about["data/chunk_index"], file_index=about["data/file_index"])
            )
            stats: dict[str, dict[str, Any]] = {}
            for column, value in about.items():
                kind, *names = column.split("/")
                if kind == "stats" and names and value is not None and names[0] not in INDEX_COLUMNS:
                    stats.setdefault(names[0], {})[names[-1]] = value
            yield rows.filter(pc.field("episode_index") == about["episode_index"]), as_arrays(stats)
