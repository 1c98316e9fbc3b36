"""The arguments of `read` and `iter_windows`, checked and planned."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from daft_mcap.argument_checks import check_count
from daft_mcap.scan.arguments import ScanOptions
from daft_mcap.scan.cameras import Cameras
from daft_mcap.scan.episodes import Catalog, EpisodeListing, Paths, list_paths
from daft_mcap.scan.lazy import LazyCatalog, growing_samples
from daft_mcap.scan.rows import RowSource
from daft_mcap.scan.sources import ReadArguments, Sources
from daft_mcap.scan.topics import UnknownTopicError, topic_list
from daft_mcap.timeline.windows import WindowSpec
from daft_mcap.video.options import VideoOptions, VideoPlan

MAX_ROW_BYTES = 1 << 30
PLANNED_AT_THE_CALL = 1000
"""Recordings. More are planned as they are read."""


@dataclass(frozen=True)
class ReadCall:
    source: RowSource
    catalog: Catalog | LazyCatalog
    cameras: Cameras | None


def plan_reading(
    paths: Paths,
    topics: str | Sequence[str] | None,
    window: WindowSpec | None,
    video: VideoOptions | None,
    video_topics: str | Sequence[str] | None,
    max_row_bytes: int,
    options: ScanOptions,
) -> ReadCall:
    patterns = None if topics is None else topic_list("topics", topics)
    if patterns == []:
        raise ValueError("topics is empty. Name at least one, or pass None for all.")
    named = [] if video_topics is None else topic_list("video_topics", video_topics)
    if not isinstance(window, WindowSpec | None):
        raise TypeError(f"window must be a WindowSpec, such as WindowSpec(3.2), not {window!r}.")
    if named and video is None:
        raise ValueError("video_topics names cameras to decode, so it needs video=VideoOptions().")
    plan = None if video is None else VideoPlan.of(video)
    max_row_bytes = check_count("max_row_bytes", max_row_bytes)

    request, listing = ReadArguments(patterns, named, window, plan, max_row_bytes), list_paths(paths, options)
    if len(set(listing.paths)) > PLANNED_AT_THE_CALL and (lazy := _lazy_call(request, listing)):
        return lazy
    catalog = listing.open() if window else listing.open().with_all_messages()
    sources = Sources(request, catalog.recordings)
    return ReadCall(sources.source, catalog.beside(sources.source.columns), sources.cameras)


def _lazy_call(request: ReadArguments, listing: EpisodeListing) -> ReadCall | None:
    """None where no sample has every topic. Only all the files can then tell a rare topic from a mistyped one."""
    for sample in growing_samples(listing, spread=request.may_add_cameras):
        with suppress(UnknownTopicError):
            if (sources := Sources(request, sample.recordings)).found_all:
                sample = sample.beside(sources.source.columns)
                listing, readable = replace(listing, columns=sample.columns), sample.recordings[0].parts[0].index.file
                catalog = LazyCatalog(listing, sample, sources, readable, not request.window)
                return ReadCall(sources.source, catalog, sources.cameras)
    return None
