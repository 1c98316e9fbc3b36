"""The distinct episodes of a call's input, and what a dataset's folder knows them by."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from daft_mcap.jobs.source_digests import path_digest
from daft_mcap.scan.episodes import Episode
from daft_mcap.scan.ids import content_hash


@dataclass(frozen=True)
class SourceEpisode:
    """A recording, or a row of a table. `key` follows from its content, and survives a move."""

    episode: Episode
    task: str | None
    key: str

    @property
    def path(self) -> str:
        return self.episode.recording.path

    @property
    def origin(self) -> str:
        """Where it was read from, whatever was there."""
        return path_digest(f"{self.path}#{self.episode.start_time},{self.episode.end_time}")

    @property
    def version(self) -> str:
        """Changes when a file is written, also where a repair leaves the key as it was."""
        return path_digest(" ".join(part.index.file.version for part in self.episode.recording.parts))


def distinct_sources(episodes: Sequence[Episode], tasks: Sequence[str | None]) -> list[SourceEpisode]:
    """Of true copies the first stays. The same span under another task is another episode."""
    found: dict[tuple[str, str | None], SourceEpisode] = {}
    seen: Counter[str] = Counter()
    for episode, task in zip(episodes, tasks, strict=True):
        recording = episode.recording
        key = content_hash(episode, [recording.name, episode.start_ns, episode.end_ns, recording.fingerprint.hex()])
        if (key, task) not in found:
            found[key, task] = SourceEpisode(episode, task, f"{key}.{seen[key]}" if seen[key] else key)
            seen[key] += 1
    return list(found.values())
