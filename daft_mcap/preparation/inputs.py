"""Opens a job's input: one manifest, or recordings."""

from __future__ import annotations

import os
from collections.abc import Sequence

from daft_mcap.dataframe.manifest import load_manifest
from daft_mcap.errors import McapError
from daft_mcap.preparation.config import Config
from daft_mcap.preparation.roots import relative_paths
from daft_mcap.scan.episode_table import WINDOW_COLUMNS
from daft_mcap.scan.episodes import Catalog, open_catalog
from daft_mcap.storage import File, open_file

EXTRAS = "manifest:extras"
"""The column that holds a manifest's other columns, where no camera's name can clash with them."""

_MANIFESTS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".xls")


def open_episodes(inputs: Sequence[str], config: Config, keep_going: bool = False) -> Catalog:
    """With `keep_going`, what cannot be opened is listed in the catalog's `left_out`."""
    if (manifest := _manifest(_files(inputs, config))) is None:
        return open_catalog(inputs, config.scan, keep_going=keep_going)
    table = load_manifest(manifest)
    if extras := [name for name in table.column_names if name not in ("path", "task", "start_time", "end_time")]:
        table = table.append_column(EXTRAS, table.select(extras).to_struct_array())
        table = table.drop_columns([name for name in extras if name not in WINDOW_COLUMNS])
    return open_catalog(table, config.scan, keep_going=keep_going)


def public_paths(inputs: Sequence[str], config: Config, catalog: Catalog) -> dict[str, str]:
    """What the output folder calls each recording, those left out included."""
    files = _files(inputs, config)
    paths = [*(one.path for one in catalog.recordings), *(one.path for one in catalog.left_out)]
    if manifest := _manifest(files):
        return relative_paths(paths, [], manifest.path)
    return relative_paths(paths, [file.path for file in files], None)


def _files(inputs: Sequence[str], config: Config) -> list[File]:
    return [open_file(location, config.scan.settings.storage) for location in inputs]


def _manifest(files: Sequence[File]) -> File | None:
    manifests = [file for file in files if file.path.lower().endswith(_MANIFESTS) and not os.path.isdir(file.path)]
    if manifests and len(files) > 1:
        raise McapError("a manifest must be the only input. List the other recordings in it.", path=manifests[0].path)
    return manifests[0] if manifests else None
