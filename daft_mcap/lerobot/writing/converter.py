"""Takes one source to its staged file."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Protocol

from daft_mcap.errors import Warner
from daft_mcap.lerobot.writing import format_1
from daft_mcap.lerobot.writing.features import DatasetSchema
from daft_mcap.lerobot.writing.sources import SourceEpisode
from daft_mcap.lerobot.writing.staging import Receipt, Staged, stage
from daft_mcap.scan.episodes import Episode
from daft_mcap.storage import Folder

Work = tuple[SourceEpisode, int, bool]
"""A source, its number, and whether version 1 staged that number."""


class Converter(Protocol):
    """A way from a recording to a dataset's episodes. Picklable."""

    @property
    def schema(self) -> DatasetSchema: ...

    @property
    def settings(self) -> dict[str, object]:
        """What a rerun must agree with."""

    def ticks_in(self, episode: Episode) -> int: ...

    def convert(self, episode: Episode, folder: Folder, number: int, threads: int) -> Staged:
        """Puts the videos in their place."""

    def predict(self, episode: Episode) -> Staged | None:
        """What `convert` would give, but for the cameras, where that can be told without decoding."""


@dataclass(frozen=True)
class _NotingWarner(Warner):
    """Notes that there was something to warn of, also where the warning has been given before."""

    causes: set[str] = field(default_factory=set, compare=False)

    def first(self, path: str, cause: str) -> bool:
        self.causes.add(cause)
        return super().first(path, cause)


@dataclass(frozen=True)
class Worker:
    converter: Converter
    folder: Folder
    threads: int

    def stage(self, work: Work) -> Receipt:
        """The staged file comes last, so a source that has one is whole."""
        source, number, has_format_1 = work
        recording = source.episode.recording
        warner = _NotingWarner(recording.settings.warner.call)
        recording = replace(recording, settings=replace(recording.settings, warner=warner))
        episode, staged = replace(source.episode, recording=recording), None
        if has_format_1 and (predicted := self.converter.predict(episode)):
            staged = format_1.confirmed(self.folder, number, predicted)
        if staged is None:
            # Its videos are about to be replaced.
            self.folder.delete([format_1.staged_name(number)] * has_format_1)
            staged = self.converter.convert(episode, self.folder, number, self.threads)
        indexed = all(part.index.from_summary for part in recording.parts)
        tentative = bool(warner.causes or staged.causes) or not indexed
        stage(self.folder, number, staged, receipt := Receipt(staged.spans, staged.causes, tentative, source.version))
        return receipt
