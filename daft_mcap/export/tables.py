"""Small Arrow tables as files in an output folder."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from daft_mcap.errors import McapError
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


def read_table(folder: Folder, name: str) -> pa.Table | None:
    data = folder.get(name)
    return None if data is None else parse_table(data, f"{folder.path}/{name}")


def fetch_each(folder: Folder, fetch: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with several requests in flight where the folder is remote."""
    if not folder.remote:
        yield from map(fetch, items)
        return
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(pool.submit(fetch, item))
            if len(ahead) == _REQUESTS_AT_ONCE:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
