"""Works out, from summaries and the ledger, which clips a run still has to make: a round of episodes at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from daft_mcap.errors import McapError
from daft_mcap.export.resume.row_ids import episode_key
from daft_mcap.export.resume.writer import Output
from daft_mcap.jobs.record import PROVISIONAL
from daft_mcap.jobs.totals import with_path
from daft_mcap.preparation.clip_rows import presumed_timetable
from daft_mcap.preparation.config import Config
from daft_mcap.preparation.fields import JobFields, choose_fields
from daft_mcap.preparation.preview import Preview
from daft_mcap.samples.planning import Unfinished
from daft_mcap.samples.resume import Finished, Remainder, remainder
from daft_mcap.samples.sampler import Sampler
from daft_mcap.scan.episodes import Catalog, Episode, EpisodeListing, LeftOut
from daft_mcap.scan.ids import INCOMPLETE
from daft_mcap.scan.topics import UnknownTopicError
from daft_mcap.timeline.units import FOREVER

T = TypeVar("T")
_Example = tuple[str, str]
"""An id that a clip of an episode would have, and its recording's path."""

PLANNED_WHOLE = 1000
"""Episodes. Planning so many takes about a second."""
ROUND_SIZES = 64, 512, 4096
"""The last repeats. Cores idle at the end of each round, so it is as large as memory comfortably allows."""


@dataclass(slots=True)
class PlannedEpisode:
    """All that is kept of an episode once its round is over."""

    path: str
    task: str | None
    unfinished: bool = False


@dataclass(frozen=True)
class Round:
    """`catalog` has the episodes that are no copies of earlier ones."""

    fields: JobFields
    catalog: Catalog
    left: Remainder

    def only(self, part: slice) -> Round:
        """With a part of the episodes that are left. The counts stay those of the whole."""
        catalog = replace(self.left.catalog, episodes=self.left.catalog.episodes[part])
        return replace(self, left=replace(self.left, catalog=catalog))


class OtherTopicsError(Exception):
    """The whole input gives other topics than its first episodes did. It comes between two queries."""

    def __init__(self, preview: Preview) -> None:
        self.preview = preview


class JobPlan:
    """It grows as `rounds` runs, and then covers the input. `opener` is a thread on which to open the next round.

    A job that chooses its topics makes its first round with those of the first episodes, while it searches the rest for
    others. `searched` is the preview of a plan that met some.
    """

    def __init__(
        self, listing: EpisodeListing, config: Config, output: Output, opener: Executor, searched: Preview | None = None
    ) -> None:
        self._listing, self._config, self._output, self._opener = listing, config, output, opener
        self.starts_again = searched is not None
        self.episodes: dict[str, PlannedEpisode] = {}
        """The distinct ones, by `episode_key`."""
        self.left_out: list[LeftOut] = []
        self.repeats = listing.repeats
        """With the copies."""
        self.unplanned = len(listing)
        self.rows = self.pending = 0
        """The clips of the planned episodes, and those of them that this run has to make."""
        self.expected = 0
        """`pending`, with a guess at those of the unplanned episodes."""
        self.missing = 0
        """The clips that the rounds which are over have not made."""

        # A path in a table of labels is matched among all the recordings.
        has_table = any(not one.needed_topics for one in (*(config.signals or {}).values(), *config.labels.values()))
        self._ranges = [range(len(listing))] if has_table else _round_ranges(len(listing))
        self._next_range: range | None = None
        self._opening: Future[Catalog] | None = None
        self._searches: list[Future[None]] = []
        self._found: Mapping[str, Any] = output.earlier.found if output.earlier else {}
        self._first: Catalog | None = listing.open(self._ranges[0])
        rest = range(self._ranges[0].stop, len(listing))
        self._preview = searched or Preview(listing, self._first.episodes, rest, config, self._found)
        self._provisional = (
            not self._found and bool(self._preview.unsearched) and None in (config.cameras, config.signals)
        )
        self._begun = {(episode.name, episode.fingerprint) for episode, _ in output.history.stored}
        self._examples: list[_Example] | None = [] if output.history.stored else None
        """Those of the rounds so far, for as long as the folder is yet to be set against the whole input."""

    def rounds(self) -> Iterator[Round]:
        """Those with clips to make, and the last. Each is accounted for when the next is asked for."""
        if self._output.is_provisional:
            self._confirm()
        for number, indexes in enumerate(self._ranges):
            catalog = self._first or (self._opening.result() if self._opening else self._listing.open(indexes))
            later = self._ranges[number + 1 :]
            self._first, self._opening, self._next_range = None, None, later[0] if later else None
            self.unplanned -= len(indexes)
            catalog, planned = self._plan_round(catalog)
            self.left_out += catalog.left_out
            if not later:
                self._refuse_if_empty(planned)
            if planned is not None:
                self.expected = self.pending + self.unplanned * planned.left.pending // len(indexes)
                if later and planned.left.pending and planned.left.pending == self.pending:
                    # Alone in a query, the first clip does not share the cores with the ten tasks after it.
                    yield from (planned.only(part) for part in (slice(1), slice(1, None)))
                elif planned.left.pending or not later:
                    yield planned
                self._account(planned)
            if self._provisional:
                self._confirm()

    def open_ahead(self) -> None:
        """For once a round has given a clip, which the opening would otherwise delay."""
        if self._next_range and not self._opening:
            if self._provisional:
                self._searches = [self._opener.submit(self._preview.search_on) for _ in list(self._preview.unsearched)]
            self._opening = self._opener.submit(self._listing.open, self._next_range)

    @property
    def found(self) -> Mapping[str, Any]:
        """For the folder's record."""
        return {**self._found, PROVISIONAL: True} if self._provisional else self._found

    @property
    def errors(self) -> dict[str, McapError]:
        """By the path of each recording that is left out."""
        return _errors(self.left_out)

    def _plan_round(self, catalog: Catalog) -> tuple[Catalog, Round | None]:
        try:
            return self._without_bad(catalog, self._plan)
        except (McapError, ValueError):
            if not self._provisional:
                raise
        # The config may need a camera that only later episodes have.
        self._search_all()
        return self._without_bad(catalog, self._plan)

    def _search_all(self) -> None:
        for search in self._searches:
            search.result()
        while self._preview.unsearched:
            self._preview.search_on()
        self._provisional = False

    def _confirm(self) -> None:
        """Raises `OtherTopicsError`, unless the topics so far are those that the whole input gives."""

        def choose(catalog: Catalog) -> JobFields:
            return choose_fields(self._probed(catalog), self._config, {}, (), self._preview.searched())

        self._search_all()
        if self._found:
            _, fields = self._without_bad(self._listing.open([]), choose)
            if fields is None:
                return
            if any(fields.found.get(table) != self._found.get(table) for table in ("cameras", "signals")):
                raise OtherTopicsError(self._preview)
        self._output.confirm()

    def _without_bad(self, catalog: Catalog, work: Callable[[Catalog], T]) -> tuple[Catalog, T | None]:
        """Planning reads a few messages. A recording in which that fails joins the catalog's `left_out`."""
        while True:
            self._preview.complete(chooses=not self._found)
            if not (probed := self._probed(catalog).episodes):
                return catalog, None
            try:
                return catalog, work(catalog)
            except UnknownTopicError as error:
                if left_out := (*self.left_out, *catalog.left_out):
                    raise _refusal(str(error), left_out) from None
                raise
            except McapError as error:
                if not any(_is_about(error, one) for one in probed):
                    raise
                bad = (LeftOut(one.recording.path, error, one.row) for one in catalog.episodes if _is_about(error, one))
                good = [one for one in catalog.episodes if not _is_about(error, one)]
                catalog = replace(catalog, episodes=good, left_out=(*catalog.left_out, *bad))
                self._preview.discard(partial(_is_about, error))

    def _probed(self, catalog: Catalog) -> Catalog:
        return replace(catalog, episodes=self._preview.before(catalog.episodes))

    def _identify(self, catalog: Catalog) -> tuple[JobFields, list[_Example]]:
        fields = choose_fields(self._probed(catalog), self._config, self._found, self._begun, self._preview.searched())
        return fields, [(fields.example_id(episode), episode.recording.path) for episode in catalog.episodes]

    def _plan(self, catalog: Catalog) -> Round:
        fields, examples = self._identify(catalog)
        self._recognize(examples)
        own: dict[str, Episode] = {}
        for episode, (row_id, _) in zip(catalog.episodes, examples, strict=True):
            # A copy of a recording has the same key. The first stays, so no run can pick the other.
            if (key := episode_key(row_id)) not in self.episodes:
                own.setdefault(key, episode)
        catalog, settled = replace(catalog, episodes=[*own.values()]), self._output.settled
        left = _clips_left(fields.sampler, catalog, settled.has if len(settled) else None, exact=False)

        # Nothing fails from here on, so a second attempt counts nothing twice.
        for (key, episode), task in zip(own.items(), _tasks(catalog), strict=True):
            self.episodes[key] = PlannedEpisode(episode.recording.path, task)
        self._found = self._found or fields.found
        self.repeats += len(examples) - len(own)
        self.rows, self.pending = self.rows + left.rows, self.pending + left.pending
        if self._examples is not None:
            self._examples = self._examples + examples if self.unplanned else None
        return Round(fields, catalog, left)

    def _recognize(self, examples: list[_Example]) -> None:
        """Which stored rows have other ids now, and which are superseded, shows only against the whole input."""
        if self._examples is None:
            return
        storage = self._config.scan.settings.storage
        if not self.unplanned:
            self._output.recognize(self._examples + examples, storage)
        elif self._output.history.may_rename(examples):
            every = (self._without_bad(self._listing.open(some), self._identify)[1] for some in self._ranges)
            self._output.recognize([example for one in every if one for example in one[1]], storage)
            self._examples = None

    def _account(self, planned: Round) -> None:
        """A clip that is masked where its recording is damaged is there."""
        if not planned.left.pending:
            return
        earlier, staged = self._output.settled, self._output.take_staged()

        def is_there(row_ids: list[str]) -> np.ndarray:
            found = earlier.has(row_ids) | staged.has(row_ids)
            absent = np.flatnonzero(~found)
            masked = [row_ids[index] + INCOMPLETE for index in absent.tolist()]
            found[absent] = earlier.has(masked) | staged.has(masked)
            return found

        left = _clips_left(planned.fields.sampler, planned.catalog, is_there, exact=True)
        self.rows, self.missing = self.rows + left.rows - planned.left.rows, self.missing + left.pending
        for episode in left.catalog.episodes:
            self.episodes[episode_key(planned.fields.example_id(episode))].unfinished = True

    def _refuse_if_empty(self, last: Round | None) -> None:
        if last is None or not self.episodes:
            raise _refusal("None of the recordings can be read.", self.left_out)
        if not self.rows:
            advice = "Under [clips] in a config, set a shorter length_s, or drop_partial = false."
            length_s = self._config.window.length_s
            message = f"Of the recordings that can be read, no episode holds a whole clip of {length_s} s."
            raise _refusal(f"{message} {advice}", self.left_out)


def _round_ranges(count: int) -> list[range]:
    """They owe nothing to the machine, so that every run chooses its fields from the same episodes."""
    if count <= PLANNED_WHOLE:
        return [range(count)]
    ranges = [range(ROUND_SIZES[0])]
    while (start := ranges[-1].stop) < count:
        ranges.append(range(start, min(start + ROUND_SIZES[min(len(ranges), len(ROUND_SIZES) - 1)], count)))
    return ranges


def _tasks(catalog: Catalog) -> list[str | None]:
    if catalog.columns is None or "task" not in catalog.columns.column_names:
        return [None] * len(catalog.episodes)
    rows = pa.array([episode.row for episode in catalog.episodes], pa.int64())
    return list(catalog.columns["task"].take(rows).to_pylist())


def _errors(left_out: Sequence[LeftOut]) -> dict[str, McapError]:
    return {one.path: with_path(one.error, one.path) for one in left_out}


def _refusal(message: str, left_out: Sequence[LeftOut]) -> McapError:
    return McapError("\n".join([message, *dict.fromkeys(map(str, _errors(left_out).values()))]))


def _is_about(error: McapError, episode: Episode) -> bool:
    recording = episode.recording
    return error.path == recording.path or any(error.path == part.index.file.path for part in recording.parts)


def _clips_left(sampler: Sampler, catalog: Catalog, finished: Finished | None, exact: bool) -> Remainder:
    """Unless `exact`, the counts may include windows in short silences of episodes that are not begun.

    Where chunks span several seconds, only opening them rules out a silence of `max_gap_s`, and planning would read
    every recording. So it presumes that there is none, and looks only where a begun episode has clips missing.
    """
    timetable = presumed_timetable(sampler)
    left = remainder(replace(sampler, timetable=timetable), catalog, finished)
    episodes, silent = [], 0
    for episode in left.catalog.episodes:
        whole = [[-FOREVER, FOREVER]] if exact else []
        if spans := episode.spans.tolist() if isinstance(episode, Unfinished) else whole:
            # Where looking fails the clips count as missing, and making them tells why.
            with suppress(McapError):
                real = sum(len(sampler.rows(episode, *span)) for span in spans)
                silent += sum(len(timetable.rows(episode, span[0], span[1], None)) for span in spans) - real
                if not real:
                    continue
        episodes.append(episode)
    return Remainder(replace(catalog, episodes=episodes), left.rows - silent, left.pending - silent)
