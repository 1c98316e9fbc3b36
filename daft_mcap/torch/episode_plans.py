"""Finds which rows of each episode are samples, or takes that from the plan cache."""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from daft_mcap.container import Recording
from daft_mcap.container.facts import load_facts, save_facts
from daft_mcap.errors import McapError, NotingWarner
from daft_mcap.runtime import overlapped
from daft_mcap.samples.message_times import MessageTimes
from daft_mcap.samples.sampler import Sampler
from daft_mcap.samples.ticks import RateTimetable, RowTimes
from daft_mcap.scan.episodes import Catalog, Episode
from daft_mcap.timeline.units import SECOND
from daft_mcap.torch.coverage import CoveredRows, RowCoverage
from daft_mcap.torch.index import KeptRows, rows_from_bytes, rows_to_bytes
from daft_mcap.torch.topic_index import TopicIndex

VERSION = 1
"""Of the stored plans, and of the rules that make them."""

_TOGETHER = 2048
_SIZES = struct.Struct("<4q")
_WORTH_A_WARNING_NS = SECOND


class EpisodePlan(NamedTuple):
    rows: RowTimes
    covered: CoveredRows


class EpisodePlanner:
    """Without `covers`, as on a manifest, it finds only the rows."""

    def __init__(self, sampler: Sampler, catalog: Catalog, covers: bool) -> None:
        self._sampler, self._episodes = sampler, catalog.episodes
        self._coverage = RowCoverage(sampler) if covers else None
        self._warner = NotingWarner(catalog.options.settings.warner.call)
        self._settings = replace(catalog.options.settings, warner=self._warner)
        bound = [own for one in sampler.fields.values() for part in one.descendants for own in (part, *part.parts)]
        bound += [choice for one in bound for choice in one.choices.values()]
        self._topics = sampler.topics.union(*(one.topics | {one.timed_topic} for one in bound if one.topics))
        self._differs_by_episode = any(one.delay.column or not one.topics for one in bound)
        timetable = sampler.timetable
        ticks = [timetable.rate, timetable.window] if isinstance(timetable, RateTimetable) else [timetable.depth]
        # A field's identity is kept stable for row ids, so it leaves out some of what decides where it has a value.
        described = [[sorted(one.topics), one.field.max_staleness_s, one.dtype, one.shape, one.names] for one in bound]
        options: list[object] = [sampler.identity, list(sampler.fields), described, ticks, sorted(timetable.topics)]
        options += [timetable.max_gap_ns, sampler.clock, covers, self._settings.limits]
        self._name = f"samples {VERSION} {hashlib.sha256(json.dumps(options, default=repr).encode()).hexdigest()}"
        self.facts: list[tuple[Recording, str]] = []

    def plans(self) -> list[EpisodePlan]:
        """An episode that lacks a topic is an error, or is left out with a warning."""
        numbers: dict[Recording, list[int]] = {}
        for number, episode in enumerate(self._episodes):
            numbers.setdefault(episode.recording, []).append(number)
        groups, plans = list(numbers.values()), dict[int, EpisodePlan]()
        for first in range(0, len(groups), _TOGETHER):
            batch = groups[first : first + _TOGETHER]
            found = self._of_recordings([[self._episodes[number] for number in group] for group in batch])
            for group, own in zip(batch, found, strict=True):
                for number, plan in zip(group, own, strict=True):
                    plans[number] = plan
                    if plan.covered.lack:
                        _refuse(self._episodes[number].recording, plan.covered.lack)
        return [plans[number] for number in range(len(plans))]

    def _of_recordings(self, groups: Sequence[Sequence[Episode]]) -> list[list[EpisodePlan]]:
        facts = [(episodes[0].recording, self._name_for(episodes)) for episodes in groups]
        found = {at: list(_decoded(data)) for at, data in enumerate(load_facts(facts)) if data is not None}
        new = [at for at in range(len(groups)) if at not in found]
        planned = overlapped(self._plan, [groups[at] for at in new], any(facts[at][0].remote for at in new))
        found |= zip(new, planned, strict=True)
        save_facts((*facts[at], _encoded(found[at])) for at in new if self._lasts(facts[at][0], found[at]))
        self.facts += facts
        return [found[at] for at in range(len(groups))]

    def _name_for(self, episodes: Sequence[Episode]) -> str:
        own: list[object] = [
            (one.start_time, one.end_time, one.start_ns, one.end_ns, one.tick_spans) for one in episodes
        ]
        if self._differs_by_episode:
            own += [self._sampler.identity_in(episode).get("episode") for episode in episodes]
        return f"{self._name} {own}"

    def _plan(self, episodes: Sequence[Episode]) -> list[EpisodePlan]:
        recording = replace(episodes[0].recording, settings=self._settings)
        times = MessageTimes(recording, recording.channel_ids(self._topics))
        indexes, plans = TopicIndex(times), []
        for episode in (replace(one, recording=recording) for one in episodes):
            rows = self._sampler.timetable.indexed_rows(episode, times)
            covered = CoveredRows() if self._coverage is None else self._coverage.of(episode, rows, indexes)
            plans.append(EpisodePlan(rows, covered))
        return plans

    def _lasts(self, recording: Recording, plans: Sequence[EpisodePlan]) -> bool:
        """A warning must come again, and the user's code may change."""
        warned = not self._warner.paths.isdisjoint(
            [recording.path, *(part.index.file.path for part in recording.parts)]
        )
        return not warned and not any(plan.covered.ran_user_code for plan in plans)


def warn_of_lost_rows(names: Sequence[str], catalog: Catalog, plans: Sequence[EpisodePlan], interval_ns: int) -> None:
    losses = [(plan.covered.lost, one) for plan, one in zip(plans, catalog.episodes, strict=True) if plan.covered.lost]
    for number, name in enumerate(names) if losses else ():
        counts = [lost[number] for lost, _ in losses]
        if (most := max(counts)) * interval_ns > _WORTH_A_WARNING_NS:
            catalog.options.settings.warner.warn(
                losses[counts.index(most)][1].recording.path,
                f"left out {name}",
                f"the field {name!r} has no value at {most:,} ticks here, and at {sum(counts):,} in all "
                "episodes: its topic starts late or falls silent, or no label covers them. They are not samples "
                "of the dataset, unless the field has a default.",
            )


def _refuse(recording: Recording, lack: str) -> None:
    if not recording.settings.skip_errors:
        raise McapError(
            f'{lack} Take it out of paths, or pass on_error="skip" to train on the other episodes.', path=recording.path
        )
    recording.settings.warner.warn(recording.path, lack, f"{lack} It is left out.")


def _encoded(plans: Sequence[EpisodePlan]) -> bytes:
    encoded = []
    for rows, covered in plans:
        lost = struct.pack(f"<{len(covered.lost)}q", *covered.lost)
        parts = rows_to_bytes(rows), covered.kept.to_bytes(), lost, covered.lack.encode()
        encoded += [_SIZES.pack(*map(len, parts)), *parts]
    return b"".join(encoded)


def _decoded(data: bytes) -> Iterator[EpisodePlan]:
    at = 0
    while at < len(data):
        bounds = list(accumulate(_SIZES.unpack_from(data, at), initial=at + _SIZES.size))
        (rows, kept, lost, lack), at = (data[start:stop] for start, stop in pairwise(bounds)), bounds[-1]
        covered = CoveredRows(KeptRows.from_bytes(kept), struct.unpack(f"<{len(lost) // 8}q", lost), lack.decode())
        yield EpisodePlan(rows_from_bytes(rows), covered)
