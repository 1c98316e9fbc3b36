"""What the two conversions share: a folder that they never take from anyone, filled an episode at a time by Daft."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO, TypeVar

import daft
from daft import DataType, Series, col
from tqdm import tqdm

from daft_mcap.errors import McapError
from daft_mcap.export.job import RECORD, Job, read_job
from daft_mcap.export.lock import STATE, exclusive
from daft_mcap.storage import Folder
from daft_mcap.storage.process import cores

T = TypeVar("T")

_UPLOAD_BYTES = 8 << 20
_LOG_EVERY_S = 30


@contextmanager
def claimed(folder: Folder) -> Iterator[tuple[Job | None, Callable[[], None]]]:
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


def encoder_threads(episodes: int) -> int:
    """Episodes run side by side, a thread each. Where they are too few for that, an encoder takes every core."""
    return 1 if episodes >= cores() else 0


def convert_each(convert: Callable[[T], None], items: Sequence[T], done: int) -> dict[int, McapError]:
    """Runs on Daft's runner. One episode's error does not stop the rest: it is returned under the item's place."""

    @daft.func.batch(return_dtype=DataType.binary(), batch_size=1)
    def convert_episode(pickled: Series) -> list[bytes | None]:
        return [_attempt(convert, pickle.loads(item)) for item in pickled.to_pylist()]

    if not items:
        return {}
    work = daft.from_pydict({"place": list(range(len(items))), "item": [pickle.dumps(item) for item in items]})
    if daft.get_or_infer_runner_type() == "ray":
        work = work.into_partitions(len(items))
    errors, live = {}, sys.stderr.isatty()
    rows = work.select("place", convert_episode(col("item")).alias("error")).iter_rows()
    pace = {"mininterval": 0.2 if live else _LOG_EVERY_S, "delay": 1 if live else _LOG_EVERY_S}
    for row in tqdm(rows, "Episodes", done + len(items), initial=done, unit="", smoothing=0, **pace):
        if row["error"] is not None:
            errors[row["place"]] = pickle.loads(row["error"])
    return dict(sorted(errors.items()))


def _attempt(convert: Callable[[T], None], item: T) -> bytes | None:
    try:
        convert(item)
    except McapError as error:
        return pickle.dumps(error)
    return None


def first_of(errors: Sequence[McapError]) -> McapError:
    others = f" {len(errors) - 1:,} other episodes failed too." if len(errors) > 1 else ""
    return type(errors[0])(f"{errors[0]}{others} Finished episodes are kept: a rerun resumes.")
