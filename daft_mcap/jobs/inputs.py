"""A job's input: one manifest, recordings, or a table of episodes."""

from __future__ import annotations

import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import pyarrow as pa

from daft_mcap.scan.episodes import Paths, path_list
from daft_mcap.scan.manifest import find_manifest, load_manifest
from daft_mcap.storage import StorageOptions, open_file

_TOP = re.compile(r"(\w[\w+.-]*://)?[/\\]?[^/\\]*")


@dataclass(frozen=True)
class JobInput:
    """`episodes` is for `open_catalog`. The others are what was named, absolute and without secrets."""

    episodes: list[str] | pa.Table
    locations: tuple[str, ...] = ()
    manifest: str | None = None


def read_input(paths: Paths, storage: StorageOptions) -> JobInput:
    table = paths.to_arrow() if hasattr(paths, "to_arrow") else paths
    if isinstance(table, pa.Table | pa.RecordBatch):
        return JobInput(pa.table(table))
    names = path_list(paths)
    if (manifest := find_manifest(names, storage)) is None:
        return JobInput(names, tuple(open_file(name, storage).path for name in names))
    return JobInput(load_manifest(manifest), manifest=manifest.path)


class RelativePaths(dict[str, str]):
    """By a recording's absolute path or URL, one from the input's root: it does not tell where they are kept.

    The root is the manifest's folder, or else the deepest folder that holds the inputs and their recordings. Each
    bucket, host and top-level folder has its own, since all that they have in common is the root of everything.
    A path is worked out when it is asked for.
    """

    def __init__(self, recordings: Iterable[str], inputs: Sequence[str], manifest: str | None) -> None:
        self._home = _slashed(manifest).rpartition("/")[0] + "/" if manifest else None
        paths = map(_slashed, recordings) if os.sep != "/" else recordings
        self._others = (
            sorted(path for path in paths if not path.startswith(self._home)) if self._home else sorted(paths)
        )
        # A glob stops agreeing with its matches at its first wildcard.
        self._inputs = sorted(f"{_slashed(path)}/" for path in inputs)

    def __missing__(self, recording: str) -> str:
        path = _slashed(recording)
        if self._home and path.startswith(self._home):
            return path.removeprefix(self._home)
        # What sorted texts have in common, the first and the last have.
        ends = [path]
        for paths in (self._others, self._inputs):
            # "0" is the character after "/".
            first, stop = (bisect_left(paths, _top(path) + after) for after in "/0")
            ends += [paths[first], paths[stop - 1]] if first < stop else []
        levels = zip(*(one.split("/")[:-1] for one in ends), strict=False)
        return path.split("/", len(list(takewhile(lambda names: len(set(names)) == 1, levels))))[-1]


def _slashed(path: str) -> str:
    return path.replace(os.sep, "/")


def _top(path: str) -> str:
    found = _TOP.match(path)
    return found[0] if found else ""
