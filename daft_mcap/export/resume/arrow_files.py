"""Small Arrow tables as files in an output folder."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

from daft_mcap.errors import McapError
from daft_mcap.runtime import read_ahead
from daft_mcap.storage import Buffer, Folder

_REQUESTS_AT_ONCE = 32

Item = TypeVar("Item")
Result = TypeVar("Result")


def table_bytes(table: pa.Table, compression: str | None = None) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table.combine_chunks())
    return bytes(sink.getvalue().to_pybytes())


def parse_table(data: Buffer, path: str) -> pa.Table:
    try:
        return pa.ipc.open_stream(pa.py_buffer(data), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
    except (pa.ArrowInvalid, OSError) as error:
        raise McapError("the file is damaged. Delete it, and a rerun makes its rows again.", path=path) from error


def read_table(folder: Folder, name: str, schema: pa.Schema) -> pa.Table:
    """Empty where a running job has just removed the file."""
    data = folder.get(name)
    return schema.empty_table() if data is None else parse_table(data, f"{folder.path}/{name}")


def read_tables(folder: Folder, names: Iterable[str], schema: pa.Schema) -> Iterator[pa.Table]:
    return fetch_each(folder, lambda name: read_table(folder, name, schema), names)


def fetch_each(folder: Folder, fetch: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with several requests in flight where the folder is remote."""
    return read_ahead(fetch, items, _REQUESTS_AT_ONCE if folder.remote else 0)
