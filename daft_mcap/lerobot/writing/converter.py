"""Takes one source to its staged file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace

from daft_mcap.container import Recording
from daft_mcap.errors import NotingWarner
from daft_mcap.lerobot.writing import format_1
from daft_mcap.lerobot.writing.features import V3, DatasetSchema
from daft_mcap.lerobot.writing.sources import SourceEpisode
from daft_mcap.lerobot.writing.staging import Receipt, Staged, stage
from daft_mcap.samples.fields import BoundField
from daft_mcap.scan.episodes import Episode
from daft_mcap.storage import Folder

Work = tuple[SourceEpisode, int, bool]
"""A source, its number, and whether version 1 staged that number."""


@dataclass(frozen=True)
class EpisodeConverter(ABC):
    """A way from a recording to a dataset's episodes. Picklable."""

    schema: DatasetSchema

    @property
    @abstractmethod
    def settings(self) -> dict[str, object]:
        """What a rerun must agree with."""

    @abstractmethod
    def ticks_in(self, episode: Episode) -> int: ...

    @abstractmethod
    def convert(self, episode: Episode, folder: Folder, number: int, threads: int) -> Staged:
        """Writes the videos too."""

    def predict(self, episode: Episode) -> Staged | None:
        """What `convert` gives if every picture decodes, but for the cameras, where that can be told undecoded."""
        return None

    def identity_in(self, episode: Episode) -> dict[str, object]:
        """What shapes an episode's rows beside its recording and `settings`, such as its labels."""
        return {}

    def describe(self, folder: Folder, recordings: Mapping[int, Recording]) -> None:  # noqa: B027
        """Writes what the dataset must know of these sources, given by number."""

    def follow(self, folder: Folder, recordings: Mapping[int, Recording]) -> None:  # noqa: B027
        """As `describe`, for sources that are in the dataset already and may have moved."""

    def shared_settings(self, fields: Mapping[str, BoundField], max_gap_s: float | None) -> dict[str, object]:
        schema = self.schema
        depths = {key: column.depth for key, column in schema.columns.items() if column.depth}
        return {
            **{f"field {key}": bound.identity for key, bound in fields.items()},
            "fps": float(schema.fps),
            "max_gap_s": None if max_gap_s is None else str(float(max_gap_s)),
            **({"video": "link"} if schema.linked else vars(schema.encoding)),
            **({} if schema.version == V3 else {"version": schema.version}),
            **{f"depth of {key}": vars(depth) for key, depth in depths.items()},
            **{f"column {key}": column.dtype for key, column in schema.kept.items()},
        }

    def stage(self, folder: Folder, threads: int, work: Work) -> Receipt:
        """The staged file comes last, so a source that has one is whole."""
        source, number, has_format_1 = work
        recording = source.episode.recording
        warner = NotingWarner(recording.settings.warner.call)
        recording = replace(recording, settings=replace(recording.settings, warner=warner))
        episode, staged = replace(source.episode, recording=recording), None
        if has_format_1 and (predicted := self.predict(episode)):
            staged = format_1.confirmed(folder, number, predicted)
        if staged is None:
            # Its videos are about to be replaced.
            folder.delete([format_1.staged_name(number)] * has_format_1)
            staged = self.convert(episode, folder, number, threads)
        indexed = all(part.index.from_summary for part in recording.parts)
        tentative = bool(warner.causes or staged.causes) or not indexed
        stage(folder, number, staged, receipt := Receipt(staged.spans, staged.causes, tentative, source.version))
        return receipt
