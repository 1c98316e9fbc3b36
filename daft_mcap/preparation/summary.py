"""Counts what an output folder holds, from its ledger."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate

import pyarrow as pa

from daft_mcap.export.resume.stored_rows import RowOrigin, each_row
from daft_mcap.export.resume.writer import Output
from daft_mcap.jobs.source_digests import path_digest, whole_digest
from daft_mcap.preparation.plan import JobPlan


@dataclass(frozen=True)
class Note:
    """What the ledger keeps of a clip. A problem reads `front: dark`. `error` is its caption's.

    A row with a `fault` is no clip, and is never stored.
    """

    task: str | None
    problems: tuple[str, ...]
    error: str | None
    fault: str | None = None

    def text(self) -> str:
        parts = [self.task, self.problems, self.error, *[self.fault] * bool(self.fault)]
        return json.dumps(parts, ensure_ascii=False, separators=(",", ":"))

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str) -> Note:
        task, problems, *errors = json.loads(text)
        return Note(task, tuple(problems), *errors)


@dataclass(frozen=True)
class SampleLocation:
    """Where a sample lies, and its episode's path."""

    shard: str
    offset: int
    length: int
    path: str


@dataclass
class EpisodeSummary:
    """`path` is fit to be published. An episode is `stale` where the input no longer has it."""

    path: str
    task: str | None
    stale: bool
    clips: int = 0
    dropped: int = 0
    flawed: int = 0
    problems: Counter[str] = field(default_factory=Counter)
    sound_clip: SampleLocation | None = None
    flawed_clip: SampleLocation | None = None

    def count(self, note: Note, location: SampleLocation | None) -> None:
        """A clip with no location was dropped."""
        self.clips += 1
        self.dropped += location is None
        if note.problems:
            self.flawed += 1
            self.problems.update(note.problems)
            self.flawed_clip = self.flawed_clip or location
        else:
            self.sound_clip = self.sound_clip or location


@dataclass
class Summary:
    episodes: dict[str, EpisodeSummary] = field(default_factory=dict)
    written: int = 0
    dropped: int = 0
    waiting: int = 0
    incomplete: int = 0
    superseded: int = 0
    shards: int = 0
    size_bytes: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    faults: dict[str, str] = field(default_factory=dict)
    """An error for each recording that failed in this run. Both hold paths, so they are for the terminal alone."""

    @property
    def flawed(self) -> int:
        return sum(episode.flawed for episode in self.episodes.values())

    @property
    def problems(self) -> Counter[str]:
        return sum((episode.problems for episode in self.episodes.values()), Counter())


def summarize(output: Output, plan: JobPlan, public_paths: Mapping[str, str]) -> Summary:
    ledger, is_superseded = output.ledger, output.ledger.is_superseded()
    summary = Summary(shards=len(ledger.files), size_bytes=sum(ledger.sizes[name] for name in ledger.files))
    unread = {path_digest(one.path): one.path for one in plan.left_out}

    def episode_of(origin: RowOrigin, task: str | None) -> EpisodeSummary:
        current = output.history.successors.current(origin)
        if current.text not in summary.episodes:
            listed = plan.episodes.get(current.text)
            path = listed.path if listed else unread.get(whole_digest(origin.source or ""))
            summary.episodes[current.text] = EpisodeSummary(
                public_paths[path] if path else current.name, task, not path
            )
        return summary.episodes[current.text]

    def count(rows: pa.Table, shard: str | None) -> int:
        notes, lengths, old = rows["note"].to_pylist(), rows["length"].to_pylist(), is_superseded(rows)
        offsets = [0, *accumulate(lengths)]
        for number, origin, row in each_row(rows):
            if old[number]:
                summary.superseded += shard is not None
                continue
            note = Note.parse(notes[number])
            episode = episode_of(origin, note.task)
            episode.count(
                note, SampleLocation(shard, offsets[number], lengths[number], episode.path) if shard else None
            )
            summary.incomplete += row.incomplete and shard is not None
            if note.error:
                summary.errors[note.error] += 1
        return int((~old).sum())

    summary.written = sum(map(count, ledger.packed(), ledger.files))
    summary.dropped = sum(count(rows, None) for rows in ledger.dropped())
    for path, text in zip(output.failed["path"].to_pylist(), output.failed["note"].to_pylist(), strict=True):
        if (note := Note.parse(text)).fault:
            summary.faults[path] = min(note.fault, summary.faults.get(path, note.fault))
        elif note.error:
            summary.waiting += 1
            summary.errors[note.error] += 1
    return summary
