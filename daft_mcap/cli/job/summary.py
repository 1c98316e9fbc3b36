"""Counts what an output folder holds, from its ledger."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache

import pyarrow as pa

from daft_mcap.export.resumable import Output


@dataclass(frozen=True)
class Note:
    """What the ledger keeps of a clip. A problem reads `front: dark`."""

    task: str | None
    problems: tuple[str, ...]
    error: str | None

    def text(self) -> str:
        return json.dumps([self.task, self.problems, self.error], ensure_ascii=False, separators=(",", ":"))

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str) -> Note:
        task, problems, error = json.loads(text)
        return Note(task, tuple(problems), error)


@dataclass(frozen=True)
class Place:
    """Where a sample lies."""

    shard: str
    offset: int
    length: int


@dataclass
class EpisodeSummary:
    path: str
    task: str | None
    clips: int = 0
    flawed: int = 0
    problems: Counter[str] = field(default_factory=Counter)
    sound_clip: Place | None = None
    flawed_clip: Place | None = None


@dataclass
class Summary:
    episodes: dict[str, EpisodeSummary] = field(default_factory=dict)
    written: int = 0
    dropped: int = 0
    waiting: int = 0
    shards: int = 0
    size_bytes: int = 0
    errors: Counter[str] = field(default_factory=Counter)

    @property
    def flawed(self) -> int:
        return sum(episode.flawed for episode in self.episodes.values())

    @property
    def problems(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for episode in self.episodes.values():
            total.update(episode.problems)
        return total

    def count(self, rows: pa.Table, shard: str | None = None) -> int:
        offset = 0
        for row_id, path, text, length in zip(
            *rows.select(["row_id", "path", "note", "length"]).to_pydict().values(), strict=True
        ):
            note, key = Note.parse(text), episode_key(row_id)
            episode = self.episodes.get(key) or self.episodes.setdefault(key, EpisodeSummary(path, note.task))
            episode.clips += 1
            if note.problems:
                episode.flawed += 1
                episode.problems.update(note.problems)
            if note.error:
                self.errors[note.error] += 1
            if shard and note.problems:
                episode.flawed_clip = episode.flawed_clip or Place(shard, offset, length)
            elif shard:
                episode.sound_clip = episode.sound_clip or Place(shard, offset, length)
            offset += length
        return len(rows)


def summarize(output: Output) -> Summary:
    ledger = output.ledger
    summary = Summary(shards=len(ledger.files), size_bytes=sum(ledger.sizes[name] for name in ledger.files))
    summary.written = sum(map(summary.count, ledger.packed(), ledger.files))
    summary.dropped = sum(map(summary.count, ledger.dropped()))
    summary.waiting = summary.count(output.failed)
    return summary


def episode_key(row_id: str) -> str:
    """What the ids of one episode's clips share: `name@hash`."""
    return f"{row_id.rpartition('#[')[0]}@{row_id.rpartition('@')[2]}"
