"""A small job for the resumable writers, to run in a test or as a process of its own."""

import os
import signal
import sys

import daft
from daft import DataType, Series, col

import daft_mcap as dm
from daft_mcap.storage.local import LocalFolder

MEMBERS = {"bin": "blob", "json": ["path", "number"]}
made = []


def row_id(number):
    return f"ep_{number % 7}.mcap#[{number},{number + 1})@abc"


def rows(numbers, batch=4):
    """`made` gathers the number of each row that this process computes."""

    @daft.func.batch(return_dtype=DataType.binary(), use_process=False)
    def blob(numbers: Series):
        made.extend(numbers.to_pylist())
        return [bytes([number % 256]) * (100 + number) for number in numbers.to_pylist()]

    numbers = list(numbers)
    columns = {"row_id": [row_id(n) for n in numbers], "path": [f"/ep_{n % 7}.mcap" for n in numbers]}
    return daft.from_pydict({**columns, "number": numbers}).into_batches(batch).with_column("blob", blob(col("number")))


def write(df, out, writer="webdataset", **options):
    if writer == "webdataset":
        return dm.write_webdataset(df, out, MEMBERS, samples_per_shard=10, **options)
    return dm.write_annotations(df, out, rows_per_file=10, **options)


def _die_in_change(number):
    """Sends SIGKILL in the middle of this process's `number`th change to a local folder."""
    changes = iter(range(1, 10**9))
    put, delete = LocalFolder.put, LocalFolder.delete

    def dying(parts):
        if next(changes) == number:
            os.kill(os.getpid(), signal.SIGKILL)
        yield from parts

    LocalFolder.put = lambda self, name, parts: put(self, name, dying([parts] if isinstance(parts, bytes) else parts))
    LocalFolder.delete = lambda self, names: delete(self, dying(names))


if __name__ == "__main__":
    out, writer, change = sys.argv[1:]
    _die_in_change(int(change))
    write(rows(range(35)), out, writer)
