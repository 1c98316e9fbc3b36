"""Tells what a job was given: one manifest, recordings, or a table of episodes."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from daft_mcap.dataframe.manifest import load_manifest
from daft_mcap.errors import McapError
from daft_mcap.scan.episodes import path_list
from daft_mcap.storage import StorageOptions, open_file

if TYPE_CHECKING:
    from daft_mcap.scan.episodes import Paths

_MANIFESTS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".xls")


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
    files = [open_file(name, storage) for name in names]
    manifests = [file for file in files if file.path.lower().endswith(_MANIFESTS) and not os.path.isdir(file.path)]
    if not manifests:
        return JobInput(names, tuple(file.path for file in files))
    if len(files) > 1:
        raise McapError("a manifest must be the only input. List the other recordings in it.", path=manifests[0].path)
    return JobInput(load_manifest(manifests[0]), manifest=manifests[0].path)
