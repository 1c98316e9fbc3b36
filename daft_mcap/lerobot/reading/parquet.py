"""Reads chosen columns and row groups of a Parquet file, in few requests."""

from __future__ import annotations

import io
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from daft_mcap.errors import McapError
from daft_mcap.storage import Buffer, File, join_ranges

_TAIL_BYTES = 128 << 10
_BRIDGED_BYTES = 256 << 10


class _RangeFile(io.RawIOBase):
    """Serves reads from the byte ranges that were fetched ahead, and any other from the file."""

    def __init__(self, file: File, held: Sequence[tuple[int, Buffer]]) -> None:
        self._file, self._held, self._at = file, held, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        start, self._at = self._at, self._file.size if size < 0 else min(self._at + size, self._file.size)
        for offset, data in self._held:
            if offset <= start and self._at <= offset + len(data):
                return bytes(data[start - offset : self._at - offset])
        return bytes(self._file.read(start, self._at - start))


class ParquetFile:
    """Opening it reads the footer. Safe across threads."""

    def __init__(self, file: File) -> None:
        self.file, tail = file, file.tail(_TAIL_BYTES)
        self._tail = file.size - len(tail), tail
        if tail[:23] == b"version https://git-lfs":
            raise McapError("this is a Git LFS pointer, not the data. Run `git lfs pull`.", path=file.path)
        if tail[-4:] != b"PAR1":
            raise McapError(
                "the Parquet file has no footer: it is cut short, or its recorder died before it "
                "finalised the dataset. Fetch it again, or leave its episodes out with episodes=.",
                path=file.path,
            )
        with self._named():
            opened = pq.ParquetFile(_RangeFile(file, [self._tail]), pre_buffer=False)
            self.footer, self.schema = opened.metadata, opened.schema_arrow

    @property
    def weight(self) -> int:
        return len(self._tail[1]) + 8 * self.footer.serialized_size

    def bounds(self, column: str) -> list[tuple[float, float]]:
        """The least and greatest of a column of numbers in each row group, as far as the footer knows."""
        known = (chunk.statistics for chunk in self._chunks(range(self.footer.num_row_groups), [column]))
        return [(one.min, one.max) if one is not None and one.has_min_max else (-math.inf, math.inf) for one in known]

    def read(self, columns: Collection[str], groups: Sequence[int] | None = None) -> pa.Table:
        """Those of `columns` that the file has."""
        columns = [name for name in self.schema.names if name in columns]
        groups = range(self.footer.num_row_groups) if groups is None else groups
        ranges = self._ranges(groups, columns) if self.file.remote else []
        held = [self._tail, *zip((offset for offset, _ in ranges), self.file.read_ranges(ranges), strict=True)]
        with self._named():
            opened = pq.ParquetFile(_RangeFile(self.file, held), metadata=self.footer, pre_buffer=False)
            return opened.read_row_groups(groups, columns, use_threads=False).select(columns)

    def _chunks(self, groups: Sequence[int], columns: Collection[str]) -> Iterator[pq.ColumnChunkMetaData]:
        nested = tuple(f"{name}." for name in columns if pa.types.is_nested(self.schema.field(name).type))
        paths = [self.footer.schema.column(leaf).path for leaf in range(self.footer.num_columns)]
        leaves = [leaf for leaf, path in enumerate(paths) if path in columns or path.startswith(nested)]
        return (self.footer.row_group(group).column(leaf) for group in groups for leaf in leaves)

    def _ranges(self, groups: Sequence[int], columns: Collection[str]) -> list[tuple[int, int]]:
        chunks = self._chunks(groups, columns)
        spans = ((one.dictionary_page_offset or one.data_page_offset, one.total_compressed_size) for one in chunks)
        joined = join_ranges((span for span in spans if span[0] < self._tail[0]), _BRIDGED_BYTES)
        return [(one.offset, one.length) for one in joined]

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except McapError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise McapError(f"the Parquet file is damaged ({error}). Fetch it again.", path=self.file.path) from error
