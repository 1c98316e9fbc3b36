"""Pairs a dataset's episodes with the rows of a sample manifest."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence

import pyarrow as pa

from daft_mcap.container.splits import split_path
from daft_mcap.errors import McapError
from daft_mcap.jobs.source_digests import closeness
from daft_mcap.scan.episodes import Episode
from daft_mcap.torch.source import content_key

Key = tuple[str, int | None, int | None]


def episode_key(episode: Episode, version: int) -> Key:
    return content_key(episode.recording, version), episode.start_time, episode.end_time


def stored_keys(table: pa.Table, version: int) -> list[Key]:
    names = "digest" if version == 1 else "fingerprint", "start_time", "end_time"
    return list(zip(*(table[name].to_pylist() for name in names), strict=True))


def rows_of(table: pa.Table, episodes: Sequence[Episode], version: int) -> list[int | None]:
    """The row of each episode, or None for one that is new. Every rank must have all rows, or steps would differ."""
    paths, keys = table["path"].to_pylist(), stored_keys(table, version)
    stored, given = defaultdict[Key, list[int]](list), defaultdict[Key, list[int]](list)
    for row, key in enumerate(keys):
        stored[key].append(row)
    for number, episode in enumerate(episodes):
        given[episode_key(episode, version)].append(number)

    rows: dict[int, int] = {}
    for key in stored.keys() & given.keys():
        own = {number: episodes[number].recording for number in given[key]}
        # Recordings share a key where they differ in a part that it does not cover. Then their paths tell.
        paired = _by_path({row: paths[row] for row in stored[key]}, {n: one.path for n, one in own.items()})
        by_content = {own[number].fingerprint: row for number, row in paired.items()}
        rows |= {n: by_content[one.fingerprint] for n, one in own.items() if one.fingerprint in by_content} | paired

    new = [episode for number, episode in enumerate(episodes) if number not in rows]
    if absent := [row for row, key in enumerate(keys) if key not in given]:
        raise _mismatch(paths[absent[0]], keys[absent[0]], new, version)
    if new:
        recording, others = new[0].recording, f", nor were {len(new) - 1:,} others" if len(new) > 1 else ""
        recording.settings.warner.warn(
            recording.path,
            "not in the manifest",
            f"this episode was not in the dataset when the sample manifest was built{others}. Only the manifest's "
            "samples are given. Build it again to train on all episodes.",
        )
    return [rows.get(number) for number in range(len(episodes))]


def _by_path(stored: dict[int, str], given: dict[int, str]) -> dict[int, int]:
    """Each episode's row: that of the path that ends most like its own, or else the next."""
    rows, numbers = ({key: path.split("/")[::-1] for key, path in paths.items()} for paths in (stored, given))
    paired = {}
    for depth in range(max(map(len, rows.values())), -1, -1):
        waiting = defaultdict[tuple[str, ...], deque[int]](deque)
        for row, parts in rows.items():
            waiting[tuple(parts[:depth])].append(row)
        for number, parts in list(numbers.items()):
            if alike := waiting[tuple(parts[:depth])]:
                paired[number] = alike.popleft()
                del rows[paired[number]], numbers[number]
    return paired


def _mismatch(path: str, key: Key, new: Sequence[Episode], version: int) -> McapError:
    namesakes = [
        one for one in new if one.recording.name == split_path(path)[1] and episode_key(one, version)[1:] == key[1:]
    ]
    if namesakes:
        changed = max((one.recording.path for one in namesakes), key=lambda other: closeness(path, other))
        return McapError(
            f"the recording has changed since the sample manifest was built from {path}. Build the manifest again.",
            path=changed,
        )
    return McapError(
        "the sample manifest has an episode of it that the dataset lacks. Give the dataset the same episodes, or build "
        "the manifest again.",
        path=path,
    )
