"""Plans the episodes of a large input as the work reaches them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from daft_mcap.container import Recording
from daft_mcap.scan.episodes import Catalog, Episode, EpisodeListing
from daft_mcap.scan.plan import Plan, Task
from daft_mcap.scan.rows import MAX_TASK_BYTES, RowSource
from daft_mcap.timeline.spans import ALWAYS, Spans, intersection
from daft_mcap.timeline.units import FOREVER

_FIRST_FILES = 8
_SAMPLES = (64, 256, 1024)
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class LazyCatalog:
    """Stands in for a `Catalog`. `sample` has the few episodes that settled the columns."""

    listing: EpisodeListing
    sample: Catalog
    source_for: Callable[[Recording], RowSource]
    """Picklable. It raises where the recording needs a column that the sample did not."""
    all_messages: bool = False
    """As `Catalog.with_all_messages`."""

    def tasks(
        self, times: Spans = ALWAYS, at_most: int = MAX_TASK_BYTES, share: tuple[int, int] = (0, 1)
    ) -> Iterator[tuple[RowSource, list[Task]]]:
        """Those of a few episodes after another, in order. A `share` of (k, n) is the kth nth of a single episode."""
        for catalog in self.listing.stream():
            episodes = (catalog.with_all_messages() if self.all_messages else catalog).episodes
            for source, run in self._runs(episodes):
                own = times if share[1] == 1 else intersection(times, [_share_of(run[0], *share)])
                yield source, Plan(run, source).tasks(catalog.options.task_bytes, own, at_most)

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
