"""One file or a bag's splits, with any sidecars, as one table of chunks."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from daft_mcap.container.discovery import Location
from daft_mcap.container.file_plan import ChannelSets, FilePlan
from daft_mcap.container.index import FileIndex
from daft_mcap.container.plan_cache import PlanCache
from daft_mcap.container.records import Channel
from daft_mcap.container.settings import Settings
from daft_mcap.container.splits import trailing_number
from daft_mcap.errors import McapError
from daft_mcap.runtime import cache
from daft_mcap.storage import File, MissingFileError

_TRAVELS_WHOLE = 128


@dataclass(frozen=True, eq=False)
class RecordingFile:
    """A file of the recording. Its chunks are in the recording's table, and not in `index`."""

    index: FileIndex
    channel_ids: Mapping[int, int]
    """From the file's ids to the recording's."""
    index_lengths: np.ndarray
    """For each of the file's chunks, in order: `ChunkEntry.index_length`."""
    is_sidecar: bool = False


class SidecarLoss(NamedTuple):
    """A sidecar is cut short at this log time. One that cannot be read at all has no channels, and a time of -1."""

    channel_ids: frozenset[int]
    since_ns: int


@dataclass(frozen=True, eq=False)
class Recording:
    """Immutable, and cheap to pickle. `start_ns` is the first message's time, and `end_ns` one past the last's."""

    path: str
    digest: bytes
    """Of the splits' sizes and summaries, and the sidecars' fingerprints. Distinct recordings may share it."""
    fingerprint: bytes
    """Of those and a sample of the data. It is the same wherever the files lie."""
    channels: Mapping[int, Channel]
    parts: tuple[RecordingFile, ...]
    """The splits, and then the sidecars."""
    chunks: np.ndarray
    channel_sets: ChannelSets
    start_ns: int
    end_ns: int
    settings: Settings
    own_span: tuple[int, int]
    """`start_ns` and `end_ns` without the sidecars, which may have been written at any time. It bounds episodes."""
    sidecar_losses: tuple[SidecarLoss, ...] = ()
    stamp: bytes = b""
    """Stands for these versions of its files in the plan cache. Empty where any of them is not kept there."""

    @property
    def own_fingerprint(self) -> bytes:
        """Without the sidecars, so that a recording stays itself when it is labelled again."""
        return _fingerprint([part.index for part in self.splits]) if self.parts[-1].is_sidecar else self.fingerprint

    @property
    def own_digest(self) -> bytes:
        return _digest([part.index for part in self.splits], [])

    @property
    def splits(self) -> tuple[RecordingFile, ...]:
        return tuple(part for part in self.parts if not part.is_sidecar)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2].rpartition(os.sep)[2]

    @property
    def remote(self) -> bool:
        """Whether reading it crosses a network."""
        return self.parts[0].index.file.remote

    @property
    def key(self) -> tuple[str, bytes, str]:
        """Tells this version of this recording from any other, in caches."""
        version = self.parts[0].index.file.version
        if self.parts[-1].is_sidecar:
            version += "".join(f" {part.index.file.version}" for part in self.parts if part.is_sidecar)
        return self.path, self.fingerprint, version

    @property
    def damaged(self) -> bool:
        """Whether planning passed over something, so that a repair would change `fingerprint`."""
        return bool(self.sidecar_losses) or any(part.index.damaged for part in self.parts)

    @property
    def ends_early(self) -> bool:
        """Whether messages may follow the last one that can be read."""
        last = self.splits[-1].index
        return last.ends_early or last.cut_at is not None

    def channel_ids(self, topics: Collection[str]) -> frozenset[int]:
        return frozenset(channel.id for channel in self.channels.values() if channel.topic in topics)

    def stated_count(self, channel_ids: Collection[int]) -> int | None:
        """How many messages these channels have, where every file's index says."""
        total = 0
        for part in self.parts:
            if part.index.counts is None:
                return None
            total += sum(count for own, count in part.index.counts.items() if part.channel_ids.get(own) in channel_ids)
        return total

    def chunks_with(self, channel_ids: Collection[int], start_ns: int, end_ns: int) -> np.ndarray:
        """The numbers of the chunks that may hold a message of these channels in `[start_ns, end_ns)`."""
        start_ns, end_ns = max(start_ns, self.start_ns), min(end_ns, self.end_ns)
        if start_ns >= end_ns or not channel_ids:
            return np.empty(0, np.intp)
        holds = np.array([ids is None or not ids.isdisjoint(channel_ids) for ids in self.channel_sets])
        chunks = self.chunks
        return np.flatnonzero(holds[chunks["channel_set"]] & (chunks["start"] < end_ns) & (chunks["last"] >= start_ns))

    def __reduce__(self) -> tuple[Any, ...]:
        # A long recording has many tasks. Each worker reads its summary once, so that no task carries it.
        reopens_alike = not self.damaged and all(part.index.from_summary for part in self.parts)
        if len(self.chunks) > _TRAVELS_WHOLE and reopens_alike:
            files, splits = tuple(part.index.file for part in self.parts), len(self.splits)
            return _Unopened, (Location(self.path, files[:splits]), files[splits:], self.key, self.settings)
        return Recording, tuple(getattr(self, field.name) for field in fields(Recording))


class _Unopened(Recording):
    """Becomes its recording when first used. Ray's scheduler unpickles every task of a job, and uses none."""

    def __init__(
        self, location: Location, sidecars: Sequence[File], key: tuple[str, bytes, str], settings: Settings
    ) -> None:
        recipe = location, sidecars, key, settings
        vars(self).update(_recipe=recipe, path=location.path, fingerprint=key[1], settings=settings)

    @property
    def remote(self) -> bool:
        return bool(self._recipe[0].files[0].remote)

    def __getattr__(self, name: str) -> Any:
        if name not in Recording.__dataclass_fields__:
            raise AttributeError(name)
        location, sidecars, key, settings = self._recipe
        if (recording := cache("recordings").get((key, settings))) is None:
            # Skipping a split that planning could read would renumber the chunks.
            strict = replace(settings, skip_errors=False)
            recording = open_recording(location, strict, sidecars, PlanCache([*location.files, *sidecars], strict))
            recording = replace(recording, settings=settings)
            cache("recordings").put((key, settings), recording, len(recording.chunks))
        vars(self).update(vars(recording))
        object.__setattr__(self, "__class__", Recording)
        return vars(self)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Unopened, self._recipe


def sidecars_of(location: Location, settings: Settings) -> Sequence[File]:
    """Those that it may have."""
    return settings.sidecars.beside(location.path, location.files) if location.sidecars is None else location.sidecars


def open_recording(
    location: Location, settings: Settings, sidecars: Sequence[File] | None = None, known: PlanCache | None = None
) -> Recording:
    """Reads the summaries. A split or a sidecar that cannot be read is subject to `on_error`; a lone file raises.

    `sidecars` are those that the recording had when it was first opened. Otherwise they are looked for. The summaries
    that are `known` are not read.
    """
    known = known or PlanCache((), settings)
    plans: list[FilePlan] = []
    for file in location.files:
        try:
            plans.append(known.plan(file))
        except McapError as error:
            if not settings.skip_errors or (file.path == location.files[-1].path and not plans):
                raise
            settings.skip_or_raise(file.path, "file", error, "This split is left out")
            if plans:
                plans[-1] = plans[-1]._replace(summary=replace(plans[-1].summary, ends_early=True))
    splits, losses = len(plans), list[SidecarLoss]()
    if splits < len(location.files):
        plans[0] = plans[0]._replace(summary=replace(plans[0].summary, damaged=True), stamp=b"")
    for file in sidecars_of(location, settings) if sidecars is None else sidecars:
        try:
            plans.append(known.plan(file))
        except McapError as error:
            # A dangling link stands for labels that were not fetched.
            if sidecars is not None or not isinstance(error, MissingFileError) or os.path.islink(file.path):
                settings.skip_or_raise(file.path, "file", error, "This sidecar is left out")
                losses.append(SidecarLoss(frozenset(), -1))
    if len(plans) > 1 or losses:
        return _joined(location.path, plans, splits, losses, settings)
    # Most recordings of a fleet are one file, whose plan is theirs as it stands.
    index, chunks, sets, index_lengths, span, stamp = plans[0]
    parts = (RecordingFile(index, _same_ids(tuple(index.channels)), index_lengths),)
    digests = hashlib.sha256(index.digest).digest(), hashlib.sha256(index.fingerprint).digest()
    return Recording(location.path, *digests, index.channels, parts, chunks, sets, *span, settings, span, (), stamp)


@lru_cache(maxsize=256)
def _same_ids(ids: tuple[int, ...]) -> dict[int, int]:
    return {number: number for number in ids}


def _joined(
    path: str, plans: Sequence[FilePlan], splits: int, losses: list[SidecarLoss], settings: Settings
) -> Recording:
    stamps = [plan.stamp for plan in plans]
    stamp = hashlib.sha256(b"%d " % splits + b"".join(stamps)).digest() if all(stamps) and not losses else b""
    channels: dict[int, Channel] = {}
    known: dict[object, int] = {}
    sets: dict[frozenset[int] | None, int] = {}
    parts, tables, position = [], [], 0
    for number, (index, chunks, own_sets, index_lengths, span, _) in enumerate(plans):
        ids = _unify(index.channels, channels, known)
        if number:
            numbers = [sets.setdefault(own and frozenset(ids[one] for one in own), len(sets)) for own in own_sets]
            chunks = chunks.copy()
            chunks["channel_set"] = np.array(numbers, np.int32)[chunks["channel_set"]]
            chunks["position"] += position
            chunks["part"] = number
        else:
            sets.update(zip(own_sets, range(len(own_sets)), strict=True))
        tables.append(chunks.tobytes())
        position += sum(chunks["size"].tolist())
        parts.append(RecordingFile(index, ids, index_lengths, number >= splits))
        if number >= splits and (index.ends_early or index.cut_at is not None):
            losses.append(SidecarLoss(frozenset(ids.values()), span[1]))
    indexes = [plan.summary for plan in plans]
    return Recording(
        path,
        _digest(indexes[:splits], indexes[splits:]),
        _fingerprint(indexes),
        channels,
        tuple(parts),
        np.frombuffer(b"".join(tables), plans[0].chunks.dtype),
        tuple(sets),
        *_span(plans),
        settings,
        _span(plans[:splits]),
        tuple(losses),
        stamp,
    )


def _digest(splits: Sequence[FileIndex], sidecars: Sequence[FileIndex]) -> bytes:
    as_in_version_1 = sorted(splits, key=lambda index: trailing_number(index.file))
    covered = [index.digest for index in as_in_version_1] + [index.fingerprint for index in sidecars]
    return hashlib.sha256(b"".join(covered)).digest()


def _fingerprint(indexes: Sequence[FileIndex]) -> bytes:
    return hashlib.sha256(b"".join(index.fingerprint for index in indexes)).digest()


def _span(plans: Sequence[FilePlan]) -> tuple[int, int]:
    spans = [plan.span for plan in plans if len(plan.chunks)]
    return (min(start for start, _ in spans), max(end for _, end in spans)) if spans else (0, 0)


def _unify(own: Mapping[int, Channel], channels: dict[int, Channel], known: dict[object, int]) -> dict[int, int]:
    """Splits number their channels independently. The nth channel of a topic and schema is the same in each."""
    ids = {}
    seen: Counter[object] = Counter()
    for channel in own.values():
        kind = channel.topic, channel.message_encoding, channel.schema_name, channel.schema_data
        seen[kind] += 1
        if (kind, seen[kind]) not in known:
            if channel.id in channels:
                free = next(number for number in range(1, 1 << 16) if number not in channels and number not in own)
                channels[free], known[kind, seen[kind]] = replace(channel, id=free), free
            else:
                channels[channel.id], known[kind, seen[kind]] = channel, channel.id
        ids[channel.id] = known[kind, seen[kind]]
    return ids
