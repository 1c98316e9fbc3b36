"""Finds, for stored rows whose ids no reader gives any more, the episode of the input that they belong to.

Ids change when version 1 gives way to version 2, when a recording grows or is repaired, and when splits are joined.
"""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from daft_mcap.container import Location, Settings, locate, open_recording
from daft_mcap.container.splits import Split, split_path
from daft_mcap.errors import McapError, SilentWarner
from daft_mcap.export.resume.row_ids import EpisodeId
from daft_mcap.export.resume.stored_rows import Extent, RowOrigin
from daft_mcap.jobs.source_digests import closeness, path_digest, whole_digest
from daft_mcap.jobs.state import STATE, reading_state
from daft_mcap.storage import Buffer, File, Folder, StorageOptions, open_file
from daft_mcap.storage.local import LocalFile
from daft_mcap.timeline.units import FOREVER

_RECORD = f"{STATE}/successors.json"
_FAULTY = f"{STATE}/faulty.json"
UNKNOWN = "?"
"""The fingerprint of rows that any of several recordings with one id could have made."""
_STAMP = re.compile(r"_\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d$")
_ONE_FILE = re.compile(r"[^{]*\.mcap(\.zstd?)?", re.IGNORECASE)


class Candidate(NamedTuple):
    """An episode of the input. `path` is None where its rows have none."""

    episode: EpisodeId
    path: str | None


class Successors:
    """`of` has the episode whose rows those of a stored origin count as."""

    def __init__(self, folder: Folder, stored: Mapping[RowOrigin, Extent]) -> None:
        self._folder, self._stored = folder, stored
        self.of: dict[RowOrigin, EpisodeId] = {}
        self.fingerprints: dict[RowOrigin, str] = {}
        """For rows of version 1 that have no successor yet: of the file that lay at their path."""
        self._saved = folder.get(_RECORD)
        with reading_state(folder, _RECORD):
            for entry in json.loads(self._saved or b"[]"):
                origin = RowOrigin(EpisodeId.parse(entry["episode"]), entry["path"])
                if "successor" in entry:
                    self.of[origin] = EpisodeId.parse(entry["successor"])
                else:
                    self.fingerprints[origin] = entry["fingerprint"]
        with reading_state(folder, _FAULTY):
            self._faulty = set(map(EpisodeId.parse, json.loads(folder.get(_FAULTY) or b"[]")))

    def current(self, origin: RowOrigin) -> EpisodeId:
        return self.of.get(origin, origin.episode)

    def may_change(self, origin: RowOrigin) -> bool:
        """Whether a later input could give this episode other ids."""
        episode = self.current(origin)
        lacking = self._stored[origin].incomplete and origin not in self.of
        amiss = episode.truncated_at is not None or episode.damaged or episode in self._faulty
        return not episode.fingerprint or amiss or lacking

    def record_faults(self, failed: Mapping[str, bool]) -> None:
        """Whether a part of each of these episodes could not be read. A repair may change its fingerprint."""
        replaced = {origin.episode for origin in self.of}
        faulty = {one for one in self._faulty - replaced if one.text not in failed}
        faulty |= {EpisodeId.parse(text) for text, has_failed in failed.items() if has_failed}
        if faulty and faulty != self._faulty:
            self._folder.put(_FAULTY, json.dumps(sorted(one.text for one in faulty), indent=1).encode() + b"\n")
        elif self._faulty and not faulty:
            self._folder.delete([_FAULTY])
        self._faulty = faulty

    def may_find(self, episodes: Iterable[EpisodeId]) -> bool:
        """Whether `find`, not called yet, could make one of these a successor. Rows of version 1 leave that open."""
        begun, lineages = self._begun_and_changing
        return not all(episode.fingerprint for episode in begun) or any(
            _lineage(episode) in lineages or (_is_bag(episode) and _bag_name(episode.name) in self._split_series)
            for episode in episodes
            if episode not in begun
        )

    @cached_property
    def _begun_and_changing(self) -> tuple[set[EpisodeId], set[tuple[object, ...]]]:
        changing = (self.current(origin) for origin in self._stored if self.may_change(origin))
        return set(map(self.current, self._stored)), set(map(_lineage, changing))

    @cached_property
    def _split_series(self) -> set[str]:
        return set(filter(None, map(_series_of_split, {origin.episode.name for origin in self._stored})))

    def find(self, candidates: Iterable[Candidate], plain_paths: Iterable[str], storage: StorageOptions) -> None:
        """`plain_paths` are those that format 1 stored."""
        given = _Candidates(candidates, storage)
        paths = {path_digest(path): path for path in plain_paths}
        changing = {self.current(origin) for origin in self._stored if self.may_change(origin)}
        begun = {self.current(origin) for origin in self._stored}
        for origin, extent in self._stored.items():
            episode = self.current(origin)
            if episode in given.episodes:
                continue
            path = paths.get(whole_digest(origin.source or ""))
            successor = None if episode.fingerprint else self._of_version_1(origin, given, path)
            if not successor and episode.fingerprint and episode in changing:
                successor = given.continuing(episode, origin.source, begun)
                if successor and episode in self._faulty and episode.truncated_at is None and not episode.damaged:
                    # Its summary was sound, and a repaired chunk leaves that as it is.
                    successor = successor if successor.hash == episode.hash else None
            if not successor and (origin not in self.of or episode.name != origin.episode.name):
                successor = given.joined(origin, extent, unmoved=origin in self.fingerprints)
            if successor:
                self.of[origin] = successor
                self.fingerprints.pop(origin, None)

    def _of_version_1(self, origin: RowOrigin, given: _Candidates, path: str | None) -> EpisodeId | None:
        """Of the recordings that share a version 1 id, the one that made the rows."""
        alike = given.with_old_id(origin.episode)
        if origin not in self.fingerprints:
            if there := [one for one in alike if _same_path(origin.source, one.path)]:
                return there[0].episode
            if path and (fingerprint := _fingerprint_at(path)):
                self.fingerprints[origin] = fingerprint
        if origin in self.fingerprints:
            return next((one.episode for one in alike if one.episode.fingerprint == self.fingerprints[origin]), None)
        nearest = _nearest(
            [(closeness(origin.source, one.path) if origin.source and one.path else 0, one.episode) for one in alike]
        )
        if alike and not nearest:
            self.fingerprints[origin] = UNKNOWN
        return nearest

    def save(self) -> None:
        facts = {origin: {"fingerprint": value} for origin, value in self.fingerprints.items()}
        facts |= {origin: {"successor": episode.text} for origin, episode in self.of.items()}
        entries = [{"episode": origin.episode.text, "path": origin.source, **fact} for origin, fact in facts.items()]
        data = json.dumps(sorted(entries, key=str), indent=1).encode() + b"\n"
        if entries and data != self._saved:
            self._folder.put(_RECORD, data)
            self._saved = data


class _Candidates:
    def __init__(self, candidates: Iterable[Candidate], storage: StorageOptions) -> None:
        self._storage = storage
        self.episodes: set[EpisodeId] = set()
        self._by_hash: dict[tuple[str, str], list[Candidate]] = defaultdict(list)
        self._by_lineage: dict[tuple[object, ...], list[Candidate]] = defaultdict(list)
        self._bags: dict[str, list[tuple[EpisodeId, str]]] = defaultdict(list)
        for one in sorted(set(candidates), key=lambda one: (one.path or "", one.episode.text)):
            episode = one.episode
            self.episodes.add(episode)
            if not episode.fingerprint:
                continue
            self._by_hash[episode.name, episode.hash].append(one)
            self._by_lineage[_lineage(episode)].append(one)
            if _is_bag(episode):
                path = one.path or episode.name
                folder = split_path(path)[0] if "{" in episode.name else path
                self._bags[_bag_name(episode.name)].append((episode, folder))

    def with_old_id(self, episode: EpisodeId) -> Sequence[Candidate]:
        return self._by_hash.get((episode.name, episode.hash), ())

    def joined(self, origin: RowOrigin, extent: Extent, unmoved: bool) -> EpisodeId | None:
        """The recording that the origin's file is now a split of, or that has more splits than it had."""
        old, series = origin.episode, _series_of_split(origin.episode.name)
        bounded = (old.start_time, old.end_time) != (-FOREVER, FOREVER)
        if bounded or series is None or self.with_old_id(old):
            return None
        bags = self._bags.get(series, [])
        if not bags and origin.source and not old.fingerprint:
            # The folder was renamed after the recording, so only the path tells it.
            bags = [bag for own in self._bags.values() for bag in own]
        middle = (extent.start_ns + extent.end_ns) // 2
        found = []
        for bag, folder in bags:
            path = f"{folder}/{old.name}"
            if bag.name == old.name or not bag.start_time <= middle < bag.end_time:
                continue
            if origin.source is None:
                found.append((0, bag))
            elif (shared := closeness(origin.source, path)) and (not unmoved or _same_path(origin.source, path)):
                found.append((shared, bag))
        return _nearest(found)

    def continuing(self, old: EpisodeId, source: str | None, begun: set[EpisodeId]) -> EpisodeId | None:
        """The same recording, now that it has grown or has been repaired."""
        alike = [one for one in self._by_lineage.get(_lineage(old), ()) if one.episode not in begun]
        there = [one for one in alike if _same_path(source, one.path)]
        for one in there or alike:
            begins_so = self._begins_as(one.path, old)
            unplaced = (source is None or one.path is None) and len({one.episode for one in alike}) == 1
            if begins_so or (begins_so is None and (there or unplaced)):
                return one.episode
        return None

    def _begins_as(self, path: str | None, old: EpisodeId) -> bool | None:
        """Whether the file's beginning is the truncated file. None where that cannot be told."""
        if path is not None and old.truncated_at is not None and path.lower().endswith(".mcap") and "{" not in old.name:
            with suppress(McapError):
                beginning = _FilePrefix(open_file(path, self._storage), old.truncated_at)
                return _fingerprint(Location(path, (beginning,))) == old.fingerprint
        return None


def _lineage(episode: EpisodeId) -> tuple[object, ...]:
    return episode.name, episode.lineage, episode.start_time, episode.end_time


def _nearest(found: Sequence[tuple[int, EpisodeId]]) -> EpisodeId | None:
    """The episode of the greatest closeness, unless that is in doubt."""
    most = max((shared for shared, _ in found), default=0)
    nearest = {episode for shared, episode in found if shared == most}
    return nearest.pop() if len(nearest) == 1 else None


def _bag_name(name: str) -> str:
    """What the names of a bag, of its splits and of a range of them share."""
    split = Split.of(LocalFile(re.sub(r"\{[\d.,]+\}", "0", name)))
    return _STAMP.sub("", split.prefix if split else name)


def _is_bag(episode: EpisodeId) -> bool:
    return not _ONE_FILE.fullmatch(episode.name)


def _series_of_split(name: str) -> str | None:
    """The `_bag_name`, where the name is that of some splits only."""
    return None if (series := _bag_name(name)) == _STAMP.sub("", name) else series


def _same_path(source: str | None, path: str | None) -> bool:
    return source is not None and path is not None and whole_digest(source) == path_digest(path)


def _fingerprint_at(path: str) -> str | None:
    """Only on this machine: a folder from elsewhere must not decide which servers get a request."""
    if os.path.isabs(path):
        with suppress(McapError):
            if len(found := locate(path, Settings(warner=SilentWarner()))) == 1:
                return _fingerprint(found[0])
    return None


def _fingerprint(location: Location) -> str:
    return open_recording(location, Settings(skip_errors=True, warner=SilentWarner())).fingerprint.hex()[:16]


class _FilePrefix(File):
    """A file as it was when it was shorter."""

    remote = True

    def __init__(self, file: File, size: int) -> None:
        self.path, self._file, self._size = file.path, file, size

    @property
    def size(self) -> int:
        return min(self._size, self._file.size)

    @property
    def version(self) -> str:
        return f"{self._file.version}-{self._size}"

    def read(self, offset: int, length: int) -> Buffer:
        return self._file.read(offset, min(length, self.size - offset))
