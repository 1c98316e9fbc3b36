"""Builds a dataset's source: checks every recording, binds the fields and numbers the samples."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import cast

import numpy as np

from daft_mcap.container import Reader, Recording, Settings
from daft_mcap.container.facts import export_plans
from daft_mcap.errors import McapError
from daft_mcap.samples.findings import Findings
from daft_mcap.samples.keyframes import Keyframes
from daft_mcap.samples.opening import Sampling, open_sampler
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.scan.episodes import Catalog, Episode, EpisodeListing
from daft_mcap.timeline.spans import touched
from daft_mcap.timeline.units import SECOND
from daft_mcap.torch.episode_plans import EpisodePlanner, warn_of_lost_rows
from daft_mcap.torch.index import SampleIndex
from daft_mcap.torch.packed_episodes import pack_episodes
from daft_mcap.torch.planning_turns import Entries, planning_turn
from daft_mcap.torch.sharding.layout import SampleProfile
from daft_mcap.torch.source import DatasetSource
from daft_mcap.torch.values import converter

_TYPICAL_OF = 256
_SHARED_TOGETHER = 2048


class SourceBuilder:
    """What it learns of the recordings goes into the plan cache."""

    def __init__(self, settings: Settings) -> None:
        self.findings, self._facts = Findings(settings), list[tuple[Recording, str]]()

    def bound(self, arguments: Sampling, catalog: Catalog, include_times: bool, max_row_bytes: int) -> DatasetSource:
        """With no sample yet."""
        fields = arguments.fields
        prefixes = ("", "mask:", "time:") if include_times else ("", "mask:")
        own = ["time", "row_id", *(("window_start", "window_end") if arguments.window else ())]
        catalog = catalog.beside(own)
        sampler = open_sampler(arguments, catalog, TopicProbe(catalog, self.findings))
        extras = [f"{prefix}:{name}" for name, bound in sampler.fields.items() for prefix in bound.extras]
        catalog.row_columns(dict.fromkeys([*own, *(prefix + name for name in fields for prefix in prefixes), *extras]))
        converters = {name: converter(name, bound, len(sampler.axes(name))) for name, bound in sampler.fields.items()}
        source = DatasetSource(
            arguments, sampler, catalog, SampleIndex([]), include_times, max_row_bytes, converters, tuple(fields)
        )
        source.check_size({}, None)
        for name, video in sampler.cameras.items():
            video.check_output_format(name)
        return replace(source, remote=any(episode.recording.remote for episode in catalog.episodes))

    def numbered(self, source: DatasetSource, covers: bool) -> tuple[DatasetSource, DatasetSource]:
        """With every tick as a sample and, if it `covers`, with only those at which the indexes show every field."""
        planner = EpisodePlanner(source.sampler, source.catalog, covers)
        plans = planner.plans()
        self._facts += planner.facts
        source = replace(source, index=SampleIndex([plan.rows for plan in plans]))
        source = _with_profile(source, self.findings) if len(source.index) else source
        if not covers:
            return source, source
        warn_of_lost_rows(list(source.sampler.fields), source.catalog, plans, source.profile.interval_ns)
        return source, replace(source, index=SampleIndex(source.index.rows, [plan.covered.kept for plan in plans]))

    def finish(self) -> Iterator[Entries]:
        """All that the plan cache now has for the dataset, which is looked up only as it is iterated."""
        facts = self._facts + self.findings.facts
        batches = (facts[at : at + _SHARED_TOGETHER] for at in range(0, len(facts), _SHARED_TOGETHER))
        return (export_plans([recording for recording, _ in batch], batch) for batch in batches)


@contextmanager
def building(listing: EpisodeListing, arguments: Sampling) -> Iterator[SourceBuilder]:
    """Of the ranks that build one dataset, the first enters at once, and the others when it has left."""
    key = _turn_key(listing, arguments)
    with nullcontext(lambda _: None) if key is None else planning_turn(key) as share:
        yield (builder := SourceBuilder(listing.options.settings))
        share(builder.finish())


def _turn_key(listing: EpisodeListing, arguments: Sampling) -> str | None:
    """None where the plan cache keeps nothing. Keys that agree or differ wrongly cost only time."""
    with suppress(McapError, IndexError):
        first, last, options = listing.wanted[0], listing.wanted[len(listing) - 1], listing.options
        if (file := first.location.files[0]).origin is not None:
            # Machines that each have their own copy of the files have nothing to share.
            where = [file.origin, None if file.remote else file.validator, listing.paths]
            bounds = [first.start, first.end, last.start, last.end, options.start_ns, options.end_ns]
            described = re.sub(r" at 0x[0-9a-f]+", "", repr(arguments))
            return hashlib.sha256(repr([where, bounds, described]).encode()).hexdigest()[:32]
    return None


def with_episodes(source: DatasetSource, episodes: list[Episode]) -> DatasetSource:
    """With every tick of these episodes as a sample."""
    source = replace(source, catalog=replace(source.catalog, episodes=episodes))
    return SourceBuilder(source.catalog.options.settings).numbered(source, covers=False)[1]


def packed(sources: Sequence[DatasetSource]) -> list[DatasetSource]:
    """The same, with no object for each episode. What they have in common they still share."""
    every = [one for source in sources for one in (source, *source.other_numberings)]
    lists = {id(source.catalog.episodes): source.catalog.episodes for source in every}
    episodes = dict(zip(lists, pack_episodes(list(lists.values())), strict=True))
    indexes: dict[int, SampleIndex] = {}

    def pack(source: DatasetSource) -> DatasetSource:
        alike = indexes.get(id(source.index.rows))
        index = indexes[id(source.index.rows)] = source.index.packed(None if alike is None else alike.rows)
        own = cast(list[Episode], episodes[id(source.catalog.episodes)])
        catalog, others = replace(source.catalog, episodes=own, left_out=()), tuple(map(pack, source.other_numberings))
        return replace(source, catalog=catalog, index=index, other_numberings=others)

    return list(map(pack, sources))


def _with_profile(source: DatasetSource, findings: Findings) -> DatasetSource:
    number, timetable = int(source.index.episodes(0)), source.sampler.timetable
    episode, rows = source.catalog.episodes[number], source.index.rows[number]
    recording, steps = episode.recording, np.diff(rows[:_TYPICAL_OF])
    interval = max(int(np.median(steps)), 1) if len(steps) else SECOND
    ids = recording.channel_ids(source.sampler.topics)
    chunks = recording.chunks[recording.chunks_with(ids, episode.start_ns, episode.end_ns)]
    chunks = chunks[touched(episode.tick_spans, chunks["start"], chunks["last"])]
    keyframes, gop_ns = None, 0
    if video := next((video for video in source.sampler.cameras.values() if not video.stills), None):
        keyframes = Keyframes.of(video, timetable.longest_ns(1) if source.arguments.index is None else interval)
        question, usual_gop_ns = ["GOP", video.camera(recording).topic], keyframes.usual_gop_ns
        gop_ns = findings.of([recording], question, int | None, lambda first: usual_gop_ns(Reader(first[0]))) or SECOND
    profile = SampleProfile(interval, int(chunks["size"].sum()) / len(rows), gop_ns)
    return replace(source, profile=profile, keyframes=keyframes)
