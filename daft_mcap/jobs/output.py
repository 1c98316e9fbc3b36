"""Opens an output folder, and claims it for one job."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from daft_mcap.errors import McapError
from daft_mcap.io_config import storage_options
from daft_mcap.jobs.lock import exclusive
from daft_mcap.jobs.record import RECORD, JobRecord, read_job
from daft_mcap.jobs.state import STATE
from daft_mcap.storage import Folder, open_folder

if TYPE_CHECKING:
    from daft.io import IOConfig


class Claim(NamedTuple):
    """`earlier` is the job that the folder records. `check_held` raises if the lock is lost: call it to publish."""

    earlier: JobRecord | None
    check_held: Callable[[], None]


def open_output(out: str | os.PathLike[str], io_config: IOConfig | None) -> Folder:
    if not os.fspath(out):
        raise ValueError("out must name a folder, not ''.")
    return open_folder(os.fspath(out), storage_options(io_config))


@contextmanager
def claim(folder: Folder, *, whole: bool) -> Iterator[Claim]:
    """Locks the folder. A job that owns the `whole` of it refuses one that holds files and is no job's."""
    if whole and folder.get(RECORD) is None:
        # A fresh clone of a Hub repository, or a folder that a file browser has seen, holds only hidden files.
        foreign = (name for name, _ in folder.list() if not name.startswith((".", f"{STATE}/")))
        if name := next(foreign, None):
            raise McapError(
                f"the folder already holds files, such as {name}, and nothing is overwritten. "
                "Choose a new folder, or delete this one.",
                path=folder.path,
            )
    with exclusive(folder) as check_held:
        if whole:
            folder.sweep(deep=True)
        yield Claim(read_job(folder), check_held)
