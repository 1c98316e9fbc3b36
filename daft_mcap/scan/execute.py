"""Reads the pieces of a task."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from daft_mcap.container import Reader
from daft_mcap.runtime import ReadAhead, thread_pool
from daft_mcap.scan.rows import Batch, Piece, RowSource
from daft_mcap.video.bounded_reader import BoundedReader

_LOOK_BACK_NS = 10**10
_PIECES_AHEAD = 16
_FIRST_LEAD_BYTES = 4 << 20
_LEAD_BYTES = 32 << 20


def read_pieces(
    source: RowSource, pieces: Iterable[Piece], columns: Collection[str], table: pa.Table | None, first_row: int = 0
) -> Iterator[Batch]:
    """`table` holds the episode table's columns from its row `first_row` on."""
    listed = {} if table is None else {name: table[name] for name in table.column_names if name in columns}

    def read(piece: Piece, reader: Reader) -> Iterator[Batch]:
        for batch in source.read(piece, reader, columns):
            added = {}
            if "path" in columns:
                added["path"] = pa.repeat(pa.scalar(reader.recording.path, pa.large_string()), batch.length)
            for name, values in listed.items():
                added[name] = values.chunk(0).take(np.full(batch.length, piece.episode.row - first_row))
            yield Batch(batch.length, {**batch.columns, **added})

    def reader_for(piece: Piece, last: BoundedReader | None = None) -> BoundedReader:
        episode, recording = piece.episode, piece.episode.recording
        if (reader := last) is None or reader.recording is not recording:
            reader = BoundedReader(recording, source.channel_ids(recording), source.camera_ids(recording))
        else:
            reader.keep_only(max(piece.start_ns, episode.start_ns) - _LOOK_BACK_NS, episode.end_ns)
        # The size of a piece is the user's or the planner's choice. Only rows that reach far past it are too large.
        reader.most_bytes = max(reader.most_bytes, 3 * piece.size // 2)
        return reader

    for remote, run in groupby(pieces, key=lambda piece: piece.episode.recording.remote):
        if remote:
            yield from _read_remote(lambda piece: read(piece, reader_for(piece)), run, source.growth)
            continue
        reader = None
        for piece in run:
            yield from read(piece, reader := reader_for(piece, reader))


def _read_remote(read: Callable[[Piece], Iterator[Batch]], pieces: Iterator[Piece], growth: float) -> Iterator[Batch]:
    """Reads the next pieces while one is used. A short file is a round trip or two, which would otherwise add up.

    The lead grows as pieces are used, so a reader that stops early wastes little.
    """
    first, most = next(pieces), _LEAD_BYTES / growth
    with thread_pool(_PIECES_AHEAD) as pool:
        ahead = ReadAhead(lambda piece: (piece.size, list(read(piece))), pieces, pool, lambda piece: piece.size)
        ahead.fill(_PIECES_AHEAD, min(_FIRST_LEAD_BYTES, most))
        yield from read(first)
        lead = _FIRST_LEAD_BYTES + first.size
        ahead.fill(1)
        while ahead:
            current = ahead.pop()
            ahead.fill(_PIECES_AHEAD, min(lead, most))
            ahead.fill(1)  # However large it is.
            yield from current.result()[1]
            lead += current.result()[0]
