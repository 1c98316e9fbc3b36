"""The job's clips, with what the quality checks must know to blame only the recording."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from daft_mcap.container import Reader
from daft_mcap.dataframe.sample_columns import number_type, numbers
from daft_mcap.dataframe.sample_rows import SampleRows
from daft_mcap.samples.fields import offsets_ns
from daft_mcap.samples.sampler import Sampler
from daft_mcap.scan.episodes import Catalog
from daft_mcap.scan.rows import Batch, Piece
from daft_mcap.video.options import Framing
from daft_mcap.video.track import Cut, reload_track


def expected_column(name: str) -> str:
    """Shaped like the field's mask: whether each entry's time is inside the episode, so that it could be real."""
    return f"job:expected:{name}"


class ClipRows(SampleRows):
    def __init__(self, sampler: Sampler, catalog: Catalog, max_row_bytes: int, batch_scale: int) -> None:
        super().__init__(sampler, catalog, False, max_row_bytes, batch_scale)
        mask = number_type("bool").to_arrow_dtype()
        self.columns = {**self.columns, **{expected_column(name): mask for name in sampler.fields}}

    def read(self, piece: Piece, reader: Reader, columns: Collection[str]) -> Iterator[Batch]:
        sampler, episode = self.sampler, piece.episode
        for batch in super().read(piece, reader, columns):
            ticks = sampler.timetable.ticks(np.asarray(batch.columns["window_start"]), episode, reader)
            expected: dict[str, pa.Array] = {}
            for name, bound in sampler.fields.items():
                times = ticks.shifted(np.array(bound.field.offsets or [0]))[0] + (offsets_ns(bound.field) or 0)
                inside = (times >= episode.start_ns) & (times < episode.end_ns)
                expected[expected_column(name)] = numbers(inside.reshape(-1, *sampler.axes(name)), "bool")
            yield Batch(batch.length, {**batch.columns, **expected})


def enlargement(cut: Cut | None, framing: Framing) -> tuple[float, float]:
    """How many times `resize` multiplies the height and the width of a clip's first picture."""
    if cut is None or not framing.resize or cut.frames.max() < 0:
        return 1, 1
    track = reload_track(cut.track) if isinstance(cut.track, bytes) else cut.track
    if (header := track.picture(int(cut.frames[cut.frames >= 0][0])).header) is None:
        return 1, 1
    down, across = (new / old for new, old in zip(framing.resize, header.size, strict=True))
    if framing.fit == "stretch":
        return down, across
    both = max(down, across) if framing.fit == "crop" else min(down, across)
    return both, both
