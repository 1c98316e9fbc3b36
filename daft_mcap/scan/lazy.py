"""Plans the episodes of a large input as the work reaches them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from daft_mcap.container import Recording
from daft_mcap.errors import McapError, reason_of
from daft_mcap.runtime import read_ahead
from daft_mcap.scan.episodes import Catalog, Episode, EpisodeListing, LeftOut
from daft_mcap.scan.plan import Plan, Task
from daft_mcap.scan.rows import MAX_TASK_BYTES, RowSource
from daft_mcap.storage.base import File, FileChangedError, OutageError
from daft_mcap.timeline.spans import ALWAYS, Spans, intersection
from daft_mcap.timeline.units import FOREVER

_FIRST_FILES = 8
_FIRST_BLOCK, _LARGEST_BLOCK = 8, 128
_SAMPLES = (64, 256, 1024)
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class LazyCatalog:
    """Stands in for a `Catalog`. `sample` has the few episodes that settled the columns."""

    listing: EpisodeListing
    sample: Catalog
    source_for: Callable[[Recording], RowSource]
    """Picklable. It raises where the recording needs a column that the sample did not."""
    readable: File
    """One that could be read at the call. It tells a store that fails from a file that does."""
    all_messages: bool = False
    """As `Catalog.with_all_messages`."""

    def tasks(
        self, times: Spans = ALWAYS, at_most: int = MAX_TASK_BYTES, share: tuple[int, int] = (0, 1)
    ) -> Iterator[tuple[RowSource, list[Task]]]:
        """Those of a few episodes after another, in order. A `share` of (k, n) is the kth nth of a single episode."""
        for catalog in self._catalogs():
            episodes = (catalog.with_all_messages() if self.all_messages else catalog).episodes
            for source, run in self._runs(episodes):
                own = times if share[1] == 1 else intersection(times, [_share_of(run[0], *share)])
                yield source, Plan(run, source).tasks(catalog.options.task_bytes, own, at_most)

    def _catalogs(self) -> Iterator[Catalog]:
        """All episodes in order, a few at first and then more at a time. A file's error comes after those before it."""
        listing = self.listing
        ahead = int(bool(len(listing)) and listing.wanted[0].location.files[0].remote)
        for opened in read_ahead(self._open, growing_blocks(len(listing)), ahead):
            for failed, run in groupby(opened, key=lambda one: isinstance(one, LeftOut)):
                some: list[Any] = list(run)
                if not failed:
                    yield Catalog(some, listing.columns, listing.options)
                for one in some if failed else ():
                    if isinstance(one.error, FileChangedError):
                        raise one.error
                    listing.options.settings.skip_or_raise(one.path, "file", one.error, "The file is left out")

    def _open(self, indexes: range) -> list[Episode | LeftOut]:
        """A key may expire, or a network fail, hours into a query. `on_error` must not then skip all that is left."""
        listing = self.listing.quietly()
        opened = dict(zip(indexes, listing.open_each(indexes), strict=True))
        errors = {index: one.error for index, one in opened.items() if isinstance(one, LeftOut)}
        if errors and listing.options.settings.skip_errors:
            self._check_store(errors.values())
            # The store answers now, so what it failed to give may be there.
            again = [index for index, error in errors.items() if isinstance(error, OutageError)]
            opened.update(zip(again, listing.open_each(again), strict=True))
        return list(opened.values())

    def _check_store(self, errors: Iterable[McapError]) -> None:
        try:
            self.readable.read(0, 1)
        except McapError as failure:
            if alike := next((error for error in errors if type(error) is type(failure)), None):
                raise McapError(
                    f"{reason_of(alike)} {self.readable.path} could be read at the call and now fails too, so "
                    'on_error="skip" does not pass over this.',
                    path=alike.path,
                ) from None

    def _runs(self, episodes: list[Episode]) -> Iterator[tuple[RowSource, list[Episode]]]:
        """An episode's error comes after the episodes before it."""
        sources, error = [], None
        try:
            for episode in episodes:
                sources.append(self.source_for(episode.recording))
        except Exception as raised:
            error = raised
        for source, run in groupby(zip(sources, episodes, strict=False), key=lambda pair: pair[0]):
            yield source, [episode for _, episode in run]
        if error is not None:
            raise error


def growing_blocks(count: int) -> Iterator[range]:
    """The indexes of the episodes that are opened together."""
    first, size = 0, _FIRST_BLOCK
    while first < count:
        yield range(first, min(first + size, count))
        first, size = first + size, min(2 * size, _LARGEST_BLOCK)


def _share_of(episode: Episode, number: int, count: int) -> tuple[int, int]:
    """The times of an equal part of its bytes. They depend on the recording alone, so any machine finds the same."""
    recording = episode.recording
    chunks = recording.chunks[recording.chunks_with(recording.channels, episode.start_ns, episode.end_ns)]
    if not len(chunks):
        return 0, 0
    chunks = chunks[np.argsort(chunks["last"], kind="stable")]
    before = np.cumsum(chunks["size"])
    first, last = np.searchsorted(before, [int(before[-1]) * part // count for part in (number, number + 1)])
    return (
        int(chunks["last"][first]) + 1 if number else -FOREVER,
        int(chunks["last"][last]) + 1 if number + 1 < count else FOREVER,
    )


def growing_samples(listing: EpisodeListing, spread: bool) -> Iterator[Catalog]:
    """The first few episodes and then, or with `spread` at once, more and more from all over the listing.

    Those that cannot be opened are passed over. Their errors are for the work that reaches them.
    """
    first = range(min(_FIRST_FILES, len(listing)))
    scattered = (np.arange(1, _SAMPLES[-1]) * _GOLDEN_RATIO % 1 * len(listing)).astype(np.int64).tolist()
    order = list(dict.fromkeys([*first, len(listing) - 1, *scattered]))
    opened: dict[int, Episode] = {}
    done = 0
    for size in _SAMPLES if spread else (len(first), *_SAMPLES):
        some, done = order[done:size], size
        found = zip(some, listing.quietly().open_each(some), strict=True)
        opened |= {index: one for index, one in found if isinstance(one, Episode)}
        if not opened:
            return
        yield Catalog([opened[index] for index in sorted(opened)], listing.columns, listing.options)
