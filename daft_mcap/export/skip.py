"""Leaves out the rows that an earlier run has finished."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING

import daft

from daft_mcap.errors import McapError
from daft_mcap.export.history import History
from daft_mcap.export.skipped import EARLY, without
from daft_mcap.io_config import storage_options
from daft_mcap.jobs.record import read_job
from daft_mcap.storage import Folder, open_folder

if TYPE_CHECKING:
    from daft.io import IOConfig


def skip_written(df: daft.DataFrame, out: str | os.PathLike[str], io_config: IOConfig | None = None) -> daft.DataFrame:
    """Leaves out the rows that are already settled in an output folder.

    A row is settled once `write_webdataset` or `write_annotations` has stored it, also in a run that was killed, or has
    left it out by `keep`. The folder is read at this call. Daft runs the filter below the UDFs, so a skipped row is
    never decoded. It leaves notes under `_job/`, so that the writer knows which episodes the input still has.

    Args:
        df: Any dataframe with a `row_id` column.
        out: The writer's folder or URL. It need not exist.
        io_config: Credentials for a remote folder.

    Returns:
        The other rows of `df`.
    """
    check_rows(df)
    folder = open_output(out, io_config)
    if read_job(folder) is None:
        return df
    history = History(folder)
    settled = history.settled(history.examples_of(df), storage_options(io_config))
    # The writer will not see the rows that are left out here, so it could not tell whose they are. A folder that
    # cannot be written has no writer.
    with suppress(McapError):
        history.successors.save()
    return without(df, settled, folder, EARLY)


def open_output(out: str | os.PathLike[str], io_config: IOConfig | None) -> Folder:
    if not os.fspath(out):
        raise ValueError("out must name a folder, not ''.")
    return open_folder(os.fspath(out), storage_options(io_config))


def check_rows(df: daft.DataFrame) -> None:
    if not isinstance(df, daft.DataFrame):
        raise TypeError(f"df must be a Daft dataframe, not {type(df).__name__}.")
    if "row_id" not in df.column_names:
        raise ValueError(f"df needs a row_id column, by which a rerun knows each row. It has {df.column_names}.")
    if not (dtype := df.schema()["row_id"].dtype).is_string():
        raise TypeError(f"row_id must be text, not {dtype}. Cast it to a string.")
