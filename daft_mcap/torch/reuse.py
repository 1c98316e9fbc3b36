"""Spares a dataset without a `FrameCache` from reading again what one of its workers has read, in any epoch."""

from __future__ import annotations

import time
from collections.abc import Collection, Hashable, Sequence
from contextlib import AbstractContextManager
from uuid import uuid4

import numpy as np
from torch.utils.data import get_worker_info

from daft_mcap.container import Reader, Recording
from daft_mcap.runtime import cache
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.sampler import Sampler
from daft_mcap.scan.episodes import Episode
from daft_mcap.torch.index import SampleIndex
from daft_mcap.torch.page_format import Page
from daft_mcap.torch.pages import SamplePages, SampleSet, pageable
from daft_mcap.torch.resolving import resolve_samples
from daft_mcap.torch.scratch import open_scratch, tag_of
from daft_mcap.torch.scratch_reader import DatasetScratch, ScratchReader
from daft_mcap.torch.sharding.layout import SampleProfile

# Pages save the most for each byte, so messages leave room for them.
_WITH_CAMERAS, _WITHOUT_CAMERAS = (3 / 4, 7 / 8), (1 / 4, 1 / 4)
_FEW_SAMPLES = 16
"""More than these, close together, cost no more to resolve than their part of a page."""
_SHARE_AS_SINGLES, _FEWEST_SINGLES = 1 / 32, 4
"""Of the pages. A process that has asked for more is going through the dataset, and will come back to each."""
_PAGE_WEIGHT = 8
"""A page comes back with no file to open and no checksum, so few need stay in memory."""
_LOCAL_TRUST_S, _REMOTE_TRUST_S = 0.05, 600


class ReusedReads:
    """Keeps the messages of the dataset's topics, and pages of its numbers, in the scratch file."""

    def __init__(
        self, sampler: Sampler, episodes: Sequence[Episode], index: SampleIndex, profile: SampleProfile, enabled: bool
    ) -> None:
        self._sampler, self._episodes, self._index, self._resolved = sampler, episodes, index, 0
        self.kept: DatasetScratch | None = None
        self._pages: _ScratchPages | None = None
        if not enabled or (file := open_scratch()) is None:
            return
        parts = (part for bound in sampler.fields.values() for part in bound.descendants)
        topics = sampler.topics.union(*(part.side_topics for part in parts))
        self.kept = DatasetScratch(file, uuid4().hex, topics, *(_WITH_CAMERAS if sampler.cameras else _WITHOUT_CAMERAS))
        if names := [name for name in pageable(sampler) if name not in sampler.cameras]:
            self._pages = _ScratchPages(SampleSet(sampler, episodes, index, profile), names, self.kept)

    def reader(self, recording: Recording) -> Reader:
        return Reader(recording) if self.kept is None else ScratchReader(recording, self.kept)

    def resolve(
        self, episode: int, samples: np.ndarray, times: np.ndarray, reader: Reader, names: Collection[str]
    ) -> tuple[dict[str, Entries], list[str]]:
        """As `resolve_samples`. A reader that is not one of its own keeps nothing, and is given nothing."""
        owner, kept = self._episodes[episode], self.kept
        if kept is None or not isinstance(reader, ScratchReader):
            return resolve_samples(self._sampler, self._index, owner, episode, samples, reader, names)
        # With no room for messages, only pages spare the next run from reading the same chunks.
        if self._pages and (len(samples) <= _FEW_SAMPLES or not (self._sampler.cameras or kept.admits_messages)):
            resolved = self._pages.resolve(episode, samples, times, reader, names)
        else:
            resolved = resolve_samples(self._sampler, self._index, owner, episode, samples, reader, names)
        self._require_unchanged(reader, kept.token)
        self._resolved += len(samples)
        return resolved

    def _require_unchanged(self, reader: ScratchReader, token: str) -> None:
        """What is kept would hide that a file has changed. So each is asked: in every epoch, and now and then."""
        recording, worker, now = reader.recording, get_worker_info(), time.monotonic()
        key, checks = (token, recording.path), cache("stream_properties")
        epoch = self._resolved * (1 if worker is None else worker.num_workers) // len(self._index)
        last, until = checks.get(key, (-1, 0))
        if last == epoch and now < until:
            return
        for part in () if reader.has_fetched and len(recording.parts) == 1 else recording.parts:
            part.index.file.read(0, 1)
        checks.put(key, (epoch, now + (_REMOTE_TRUST_S if recording.remote else _LOCAL_TRUST_S)))


class _ScratchPages(SamplePages):
    """While messages are kept too, a page is made alone. At first that waits for its second sample, so one is cheap."""

    def __init__(self, samples: SampleSet, names: list[str], kept: DatasetScratch) -> None:
        super().__init__(samples, names)
        self._kept, self._scratch = kept, kept.file
        pages = len(self._index) * samples.profile.interval_ns >> self._bits
        self._singles_left = max(int(pages * _SHARE_AS_SINGLES), _FEWEST_SINGLES)

    def _tag(self, episode: int, number: int, kind: str = "page") -> bytes:
        return tag_of(self._kept.token, kind, int(episode), number)

    def _owner(self, episode: int) -> Hashable:
        return self._kept.token, episode

    def _get(self, episode: int, number: int) -> np.ndarray | None:
        extent = self._scratch.find(self._tag(episode, number))
        return None if extent is None else self._scratch.read(*extent)

    def _listed(self, episode: int, numbers: list[int]) -> Collection[int]:
        return {number for number in numbers if self._scratch.find(self._tag(episode, number))}

    def _put(self, episode: int, number: int, data: np.ndarray) -> None:
        self._scratch.put(self._tag(episode, number), [data.data])

    def _is_full(self) -> bool:
        return not self._scratch.has_room(31 / 32)

    def _filling(self, episode: int, first: int) -> AbstractContextManager[object]:
        return self._scratch.turn(self._tag(episode, first))

    def _is_worth_making(self, episode: int, number: int) -> bool:
        tag = self._tag(episode, number, "asked for")
        if self._singles_left > 0 and self._kept.admits_messages and not self._scratch.find(tag):
            self._scratch.put(tag, [])
            self._singles_left -= 1
            return False
        return not self._is_full()

    def _stretch(self, episode: int, number: int) -> tuple[int, int]:
        return (number, number + 1) if self._kept.admits_messages else super()._stretch(episode, number)

    def _weigh(self, page: Page) -> int:
        return _PAGE_WEIGHT * page.nbytes

    def _reader(self, episode: int) -> Reader:
        return ScratchReader(self._episodes[episode].recording, self._kept)
