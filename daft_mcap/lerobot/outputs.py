"""What the two conversions share: a folder that they never take from anyone, filled an episode at a time by Daft."""

from __future__ import annotations

import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, TypeVar

import daft
from daft import DataType, Series, col
from tqdm import tqdm

from daft_mcap.errors import McapError
from daft_mcap.jobs.lock import STATE, exclusive
from daft_mcap.jobs.record import RECORD, JobRecord, read_job
from daft_mcap.runtime.process import cores
from daft_mcap.storage import Folder
from daft_mcap.temporary import TEMPORARY_PREFIX

T = TypeVar("T")
R = TypeVar("R")

_UPLOAD_BYTES = 8 << 20
_LOG_EVERY_S = 30


class UnfitError(McapError):
    """A recording has nothing that fits the dataset. `on_error="skip"` leaves it out."""


@contextmanager
def claimed(folder: Folder) -> Iterator[tuple[JobRecord | None, Callable[[], None]]]:
    """Holds a folder that is empty or a job's. Gives that job, and a check to call before publishing."""
    if folder.get(RECORD) is None:
        # A fresh clone of a Hub repository, or a folder that a file browser has seen, holds only hidden files.
        foreign = (name for name, _ in folder.list() if not name.startswith((".", f"{STATE}/")))
        if name := next(foreign, None):
            raise McapError(
                f"the folder already holds files, such as {name}, and nothing is overwritten. "
                "Choose a new folder, or delete this one.",
                path=folder.path,
            )
    with exclusive(folder) as check_held:
        folder.sweep(deep=True)
        yield read_job(folder), check_held


def upload(folder: Folder, name: str, file: IO[bytes]) -> None:
    file.seek(0)
    folder.put(name, iter(partial(file.read, _UPLOAD_BYTES), b""))


def copy_file(folder: Folder, name: str, target: str) -> None:
    file = folder.file(name)
    folder.put(target, (file.read(at, _UPLOAD_BYTES) for at in range(0, file.size, _UPLOAD_BYTES)))


def encoder_threads(episodes: int) -> int:
    """Episodes run side by side, a thread each. Where they are too few for that, an encoder takes every core."""
    return 1 if episodes >= cores() else cores()


def convert_each(convert: Callable[[T], R], items: Sequence[T], done: int) -> list[R | McapError]:
    """Runs on Daft's runner. One item's error does not stop the rest: it is returned in the item's place."""
    if not items:
        return []
    with tempfile.NamedTemporaryFile(prefix=TEMPORARY_PREFIX) as running:
        return _convert_while(running.name, convert, items, done)


def _convert_while(marker: str, convert: Callable[[T], R], items: Sequence[T], done: int) -> list[R | McapError]:
    """On this machine, no item is begun once the file `marker` has gone."""
    is_local = daft.get_or_infer_runner_type() != "ray"

    @daft.func.batch(return_dtype=DataType.binary(), batch_size=1)
    def convert_episode(pickled: Series) -> list[bytes]:
        # Daft runs a query to its end, also after an error or Ctrl-C has left the call.
        if is_local and not os.path.exists(marker):
            return [b""] * len(pickled)
        return [pickle.dumps(_attempt(convert, pickle.loads(item))) for item in pickled.to_pylist()]

    work = daft.from_pydict({"place": list(range(len(items))), "item": [pickle.dumps(item) for item in items]})
    if not is_local:
        work = work.into_partitions(len(items))
    live = sys.stderr.isatty()
    rows = work.select("place", convert_episode(col("item")).alias("outcome")).iter_rows()
    pace = {"mininterval": 0.2 if live else _LOG_EVERY_S, "delay": 1 if live else _LOG_EVERY_S}
    shown = tqdm(rows, "Episodes", done + len(items), initial=done, unit="", smoothing=0, **pace)
    outcomes = {row["place"]: pickle.loads(row["outcome"]) for row in shown}
    return [outcomes[place] for place in range(len(items))]


def _attempt(convert: Callable[[T], R], item: T) -> R | McapError:
    try:
        return convert(item)
    except McapError as error:
        return error
