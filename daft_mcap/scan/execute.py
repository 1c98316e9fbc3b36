"""Reads the pieces of a task."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from daft_mcap.container import Reader
from daft_mcap.scan.ahead import read_ahead
from daft_mcap.scan.rows import Batch, Piece, RowSource

_LOOK_BACK_NS = 10**10


def read_pieces(
    source: RowSource, pieces: Iterable[Piece], columns: Collection[str], table: pa.Table | None, first_row: int = 0
) -> Iterator[Batch]:
    """`table` holds the episode table's columns from its row `first_row` on."""

    def read(piece: Piece, reader: Reader) -> Iterator[Batch]:
        for batch in source.read(piece, reader, columns):
            added = {}
            if "path" in columns:
                added["path"] = pa.repeat(pa.scalar(reader.recording.path, pa.large_string()), batch.length)
            for name in [] if table is None else table.column_names:
                if table is not None and name in columns:
                    added[name] = table[name].chunk(0).take(np.full(batch.length, piece.episode.row - first_row))
            yield Batch(batch.length, {**batch.columns, **added})

    for remote, run in groupby(pieces, key=lambda piece: piece.episode.recording.parts[0].index.file.remote):
        if remote:
            yield from read_ahead(lambda piece: read(piece, Reader(piece.episode.recording)), run, source.growth)
            continue
        reader = None
        for piece in run:
            recording = piece.episode.recording
            if reader is None or reader.recording is not recording:
                reader = Reader(recording)
            reader.keep_only(max(piece.start_ns, piece.episode.start_ns) - _LOOK_BACK_NS, piece.episode.end_ns)
            yield from read(piece, reader)
