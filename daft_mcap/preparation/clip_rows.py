"""The job's clips, as a source for the scan."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from uuid import uuid4

import numpy as np
import pyarrow as pa

from daft_mcap.container import Reader
from daft_mcap.dataframe.sample_columns import number_type, numbers
from daft_mcap.dataframe.sample_rows import SampleRows
from daft_mcap.errors import McapError, reason_of
from daft_mcap.samples.fields import offsets_ns
from daft_mcap.samples.sampler import Sampler
from daft_mcap.samples.ticks import Timetable
from daft_mcap.scan.episodes import Catalog
from daft_mcap.scan.rows import Batch, Piece
from daft_mcap.storage import FileChangedError, MissingFileError, UnavailableError
from daft_mcap.timeline.units import SECOND
from daft_mcap.video.batches import shared_readers
from daft_mcap.video.options import Framing
from daft_mcap.video.track import FrameSelection, Track, reload_track

FAULT = "job:fault"
"""Why clips of a piece could not be read, in a row that stands for them and is no clip. Null in every clip."""
_SHORTEST_TASK_NS = 60 * SECOND
"""Each task decodes a lead-in. A task's batches are encoded on all cores, so a long one leaves none idle."""
_PRESUMED_GAP_NS = 120 * SECOND
_OF_THE_WHOLE_FILE = FileChangedError, MissingFileError, UnavailableError


def presumed_timetable(sampler: Sampler) -> Timetable:
    """One that seldom needs more than the summary. It may have windows in short silences."""
    return replace(sampler.timetable, max_gap_ns=max(sampler.timetable.max_gap_ns, _PRESUMED_GAP_NS))


def expected_column(name: str) -> str:
    """Shaped like the field's mask: whether each entry's time is inside the episode, so that it could be real."""
    return f"job:expected:{name}"


class ClipRows(SampleRows):
    """Adds what the quality checks must know to blame only the recording. One bad recording stops no other."""

    def __init__(self, sampler: Sampler, catalog: Catalog, max_row_bytes: int, batch_scale: int) -> None:
        super().__init__(sampler, catalog, False, max_row_bytes, batch_scale)
        if not all(camera.stills for camera in sampler.cameras.values()):
            self.min_span_ns = max(self.min_span_ns, _SHORTEST_TASK_NS)
        mask = number_type("bool").to_arrow_dtype()
        self.columns = {**self.columns, **{expected_column(name): mask for name in sampler.fields}}
        self.columns[FAULT] = pa.large_string()

    def read(self, piece: Piece, reader: Reader, columns: Collection[str]) -> Iterator[Batch]:
        """After a fault it goes on a clip at a time, so which clips fail does not depend on the piece's size."""
        rest, faults = piece, list[McapError]()
        try:
            for batch in self._clips(piece, reader, columns):
                rest = replace(piece, start_ns=int(np.asarray(batch.columns["window_start"])[-1]) + 1)
                yield batch
        except _OF_THE_WHOLE_FILE as error:
            faults.append(error)
        except McapError:
            for one in self._each_clip(rest, reader):
                try:
                    yield from self._clips(one, reader, columns)
                except McapError as error:
                    faults = faults or [error]
                    if isinstance(error, _OF_THE_WHOLE_FILE):
                        break
        for fault in faults:
            row = {"row_id": uuid4().hex, FAULT: f"{fault.path or piece.episode.recording.path}: {reason_of(fault)}"}
            yield Batch(1, {name: _one(row.get(name), kind) for name, kind in self.columns.items()})

    def _each_clip(self, piece: Piece, reader: Reader) -> list[Piece]:
        """Together they cover the piece, whatever its clips turn out to be."""
        cuts: list[int] = []
        with suppress(McapError):
            starts = presumed_timetable(self.sampler).rows(piece.episode, piece.start_ns, piece.end_ns, reader)
            cuts = starts[1:].tolist()
        return [replace(piece, start_ns=a, end_ns=b) for a, b in pairwise([piece.start_ns, *cuts, piece.end_ns])]

    def _clips(self, piece: Piece, reader: Reader, columns: Collection[str]) -> Iterator[Batch]:
        sampler, episode = self.sampler, piece.episode
        for batch in super().read(piece, reader, columns):
            ticks = sampler.timetable.ticks(np.asarray(batch.columns["window_start"]), episode, reader)
            expected: dict[str, pa.Array] = {}
            for name, bound in sampler.fields.items():
                times = ticks.shifted(np.array(bound.field.offsets or [0]))[0] + (offsets_ns(bound.field) or 0)
                inside = (times >= episode.start_ns) & (times < episode.end_ns)
                expected[expected_column(name)] = numbers(inside.reshape(-1, *sampler.axes(name)), "bool")
            yield Batch(batch.length, {**batch.columns, **expected, FAULT: pa.nulls(batch.length, pa.large_string())})


def _one(text: str | None, kind: pa.DataType | None) -> pa.Array | list[None]:
    if kind is None:
        return [None]
    return pa.nulls(1, kind) if text is None else pa.array([text], kind)


def decoded_together(selections: Sequence[FrameSelection | None]) -> list[slice]:
    """The parts of a camera's batch: a row each, unless rows have frames in common. Those share their GOPs' readers.

    One clip's pictures stay in the CPU's cache until they are encoded, and the next clip's take the same memory.
    """
    real = [one for one in selections if one is not None]
    wanted = [np.unique(one.frames[one.frames >= 0]).tolist() for one in real]
    track, *others = {one.track for one in real} or [None]
    if others or not isinstance(track, Track) or sum(map(len, wanted)) > len({*chain(*wanted)}):
        return [slice(None)] if selections else []
    unshared = [
        np.array([*set(frames) - one.readers.keys()], np.int64) for one, frames in zip(real, wanted, strict=True)
    ]
    for one, readers in zip(real, shared_readers(track, unshared), strict=True):
        one.readers = {**one.readers, **readers}
    return [slice(row, row + 1) for row in range(len(selections))]


def enlargement(selection: FrameSelection | None, framing: Framing) -> tuple[float, float]:
    """How many times `resize` multiplies the height and the width of a clip's first picture."""
    if selection is None or not framing.resize or selection.frames.max() < 0:
        return 1, 1
    track = reload_track(selection.track) if isinstance(selection.track, bytes) else selection.track
    if (header := track.picture(int(selection.frames[selection.frames >= 0][0])).header) is None:
        return 1, 1
    down, across = (new / old for new, old in zip(framing.resize, header.size, strict=True))
    if framing.fit == "stretch":
        return down, across
    both = max(down, across) if framing.fit == "crop" else min(down, across)
    return both, both
