"""Keeps resolved samples as pages, made a stretch at a time, so that any order reads each chunk about once."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daft_mcap.container import Reader
from daft_mcap.errors import McapError
from daft_mcap.runtime import cache
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.fields import shifts_ns
from daft_mcap.samples.sampler import Sampler
from daft_mcap.scan.episodes import Episode
from daft_mcap.storage import UnavailableError
from daft_mcap.timeline.units import FOREVER, SECOND
from daft_mcap.torch.index import SampleIndex
from daft_mcap.torch.page_format import Page, concatenated
from daft_mcap.torch.resolving import resolve_samples
from daft_mcap.torch.sharding.layout import SampleProfile

_LARGEST_VALUE_BYTES = 128 << 10
_PAGE_ROWS, _FEWEST_PAGE_ROWS = 384, 16
_PAGE_CHUNK_BYTES = 12 << 20
_PAGE_BYTES = 1 << 20
_OVERLAPS_PER_STRETCH = 8
"""Neighbouring stretches both read the chunks where they meet, and those that offsets reach: an eighth more at most."""
_MOST_STRETCH_PAGES = 256
_NOT_MADE = Page()


class SampleSet(NamedTuple):
    """A dataset's numbered samples."""

    sampler: Sampler
    episodes: Sequence[Episode]
    numbering: SampleIndex
    profile: SampleProfile


def pageable(sampler: Sampler) -> list[str]:
    """The fields whose values are small, and follow from their arguments. A user's code may have changed since."""
    return [
        name
        for name, bound in sampler.fields.items()
        if name in sampler.cameras
        or not (bound.field.runs_user_code or sampler.known_bytes.get(name, math.inf) > _LARGEST_VALUE_BYTES)
    ]


class SamplePages(ABC):
    """A page has the samples whose times agree but for their low bits. The latest are in memory, and all in a store."""

    def __init__(self, samples: SampleSet, names: list[str]) -> None:
        sampler, episodes, index, profile = samples
        self._sampler, self._episodes, self._index, self._names = sampler, episodes, index, names
        numbers = sum(sampler.known_bytes[name] for name in names if name not in sampler.cameras)
        rows = min(_PAGE_ROWS, _PAGE_CHUNK_BYTES / max(profile.chunk_bytes, 1), _PAGE_BYTES / max(numbers, 1))
        self._bits = int(max(rows, _FEWEST_PAGE_ROWS) * profile.interval_ns).bit_length() - 1
        parts = [part.field for name in names for part in sampler.fields[name].parts]
        shifts = [0, *(shift for one in parts for shift in shifts_ns(one, lambda ticks: ticks * profile.interval_ns))]
        self._back_ns = max(profile.gop_ns, SECOND) - min(shifts)
        self._reach_ns = max(shifts) - min(shifts) + sampler.timetable.length_ns

    @abstractmethod
    def _owner(self, episode: int) -> Hashable:
        """Tells the episode's pages from all others in this process."""

    @abstractmethod
    def _get(self, episode: int, number: int) -> np.ndarray | None: ...

    @abstractmethod
    def _listed(self, episode: int, numbers: list[int]) -> Collection[int]:
        """Those of the pages that are stored."""

    @abstractmethod
    def _put(self, episode: int, number: int, data: np.ndarray) -> None: ...

    @abstractmethod
    def _is_full(self) -> bool: ...

    @abstractmethod
    def _filling(self, episode: int, first: int) -> AbstractContextManager[object]:
        """Has others wait who would fill the same stretch."""

    def _is_worth_making(self, episode: int, number: int) -> bool:
        # A page that cannot be kept would cost far more than the one sample that is wanted of it.
        return not self._is_full()

    def _weigh(self, page: Page) -> int:
        return page.nbytes

    def _reader(self, episode: int) -> Reader:
        return Reader(self._episodes[episode].recording)

    def resolve(
        self, episode: int, samples: np.ndarray, times: np.ndarray, reader: Reader, names: Collection[str]
    ) -> tuple[dict[str, Entries], list[str]]:
        """As `resolve_samples`. What the pages lack is read from the recording."""
        found, ids = self._paged(episode, samples, times)
        if lacking := [name for name in names if name not in found]:
            own, ids = self._resolve(episode, samples, reader, lacking)
            found = {name: found[name] if name in found else own[name] for name in names}
        return found, ids

    def _paged(self, episode: int, samples: np.ndarray, times: np.ndarray) -> tuple[dict[str, Entries], list[str]]:
        """The fields that the pages have of some ascending samples and, if there are any, the samples' row ids."""
        numbers, own = times >> self._bits, samples - self._index.bounds[episode]
        edges = [0, len(own)] if numbers[0] == numbers[-1] else [0, *(np.flatnonzero(np.diff(numbers)) + 1), len(own)]
        pages = [self._page(episode, int(numbers[first])) for first in edges[:-1]]
        if not (names := [name for name in pages[0].fields if all(name in page.fields for page in pages)]):
            return {}, []
        parts = [(page, own[slice(*span)] - page.first) for page, span in zip(pages, pairwise(edges), strict=True)]
        found = {name: concatenated([page.entries(name, rows) for page, rows in parts]) for name in names}
        ids = [one for page, rows in parts for one in page.ids(rows)]
        return {name: entries for name, entries in found.items() if entries is not None}, ids

    def _page(self, episode: int, number: int) -> Page:
        key = self._owner(episode), number
        page = cache("sample_pages").load(key, lambda: self._load(episode, number), self._weigh)
        if page is _NOT_MADE:
            cache("sample_pages").discard(key, page)
        return page

    def _load(self, episode: int, number: int) -> Page:
        if (data := self._get(episode, number)) is None:
            if not self._is_worth_making(episode, number):
                return _NOT_MADE
            first, stop = self._stretch(episode, number)
            with self._filling(episode, first):
                if (data := self._get(episode, number)) is None:
                    return self._fill(episode, first, stop, number)
        return Page.from_bytes(data)

    def _stretch(self, episode: int, number: int) -> tuple[int, int]:
        """The first page of the stretch that has this one, and the first of the next. An episode's are about even."""
        bounds, chunks = self._index.bounds, self._episodes[episode].recording.chunks
        first, last = (self._index.times(episode, bounds[episode : episode + 2] - [0, 1]) >> self._bits).tolist()
        overlap_ns = self._reach_ns + int(np.median(chunks["last"] - chunks["start"]))
        # With cameras the chunks are read again anyway, and the first batches should not wait for long stretches.
        overlaps = _OVERLAPS_PER_STRETCH // (4 if self._sampler.cameras else 1)
        pages, count = min((overlaps * overlap_ns >> self._bits) + 1, _MOST_STRETCH_PAGES), last + 1 - first
        stretches = max(count // pages, 1)
        own = (number - first) * stretches // count
        return first - (-own * count // stretches), first - (-(own + 1) * count // stretches)

    def _fill(self, episode: int, first: int, stop: int, wanted: int) -> Page:
        """Stores the pages that a stretch lacks, and gives one."""
        index, found = self._index, Page()
        samples = np.arange(
            *(index.first_from(episode, min(number << self._bits, FOREVER)) for number in (first, stop))
        )
        times, reader = index.times(episode, samples), self._reader(episode)
        numbers, starts = np.unique(times >> self._bits, return_index=True)
        listed = self._listed(episode, numbers.tolist())
        for number, start, end in zip(numbers.tolist(), starts, [*starts[1:], len(samples)], strict=True):
            if number == wanted or not (number in listed or self._is_full()):
                reader.keep_only(int(times[start]) - self._back_ns, FOREVER)
                page = self._make(episode, samples[start:end], reader)
                if page.fields:
                    self._put(episode, number, page.to_bytes())
                found = page if number == wanted else found
        return found

    def _make(self, episode: int, samples: np.ndarray, reader: Reader) -> Page:
        """Empty where anything is amiss, so that each sample gets its own error or warning, in every run."""
        try:
            resolved, ids = self._resolve(episode, samples, reader, self._names)
        except UnavailableError:
            raise
        except McapError:
            return Page()
        if any(entries.damaged is not None for entries in resolved.values()):
            return Page()
        return Page.of(int(samples[0] - self._index.bounds[episode]), ids, resolved)

    def _resolve(
        self, episode: int, samples: np.ndarray, reader: Reader, names: list[str]
    ) -> tuple[dict[str, Entries], list[str]]:
        return resolve_samples(self._sampler, self._index, self._episodes[episode], episode, samples, reader, names)
