"""A row per message, with a frame on each camera row."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from daft_mcap.container import Reader
from daft_mcap.errors import McapError, format_bytes
from daft_mcap.scan.batches import batch_rows
from daft_mcap.scan.cameras import Cameras, cut_column
from daft_mcap.scan.message_rows import MessageRows
from daft_mcap.scan.rows import MAX_TASK_BYTES, Batch, Piece
from daft_mcap.video.reels import share_decoding
from daft_mcap.video.render import image_cut
from daft_mcap.video.track import Cut, Track

FRAME_CUT = cut_column("")


class FrameRows(MessageRows):
    def __init__(self, topics: Sequence[str], cameras: Cameras, max_row_bytes: int) -> None:
        super().__init__(topics, max_row_bytes)
        self._cameras = cameras
        self.columns = {**self.columns, FRAME_CUT: None}
        self.identity["video"] = cameras.plan.identity
        self.min_span_ns = cameras.min_span_ns
        self.default_task_bytes = MAX_TASK_BYTES

    def read(self, piece: Piece, reader: Reader, columns: Collection[str]) -> Iterator[Batch]:
        messages, recording, plan = self.messages(piece, reader), reader.recording, self._cameras.plan
        if not len(messages):
            return
        keep = np.ones(len(messages), bool)
        cuts: list[Cut | None] = [None] * len(messages)
        for topic in self._cameras.kinds if plan.rate or FRAME_CUT in columns else ():
            rows = np.flatnonzero(messages.mask(self._cameras.channel_ids(recording) & recording.channel_ids([topic])))
            if not len(rows):
                continue
            start_ns, end_ns = self.span(piece)
            # A slot's first exact frame may lie beyond the piece.
            track = self._cameras.track(
                topic, reader, start_ns, plan.rate.slot_end(end_ns - 1) if plan.rate else end_ns
            )
            frames = {int(track.positions[frame]): frame for frame in self._shown(track).tolist()}
            for row, position in zip(rows.tolist(), messages.position[rows].tolist(), strict=True):
                keep[row] = plan.rate is None or position in frames
                if position in frames and FRAME_CUT in columns:
                    cuts[row] = image_cut(track, frames[position], plan.framing)

        messages, cuts = messages[keep], [cut for cut, kept in zip(cuts, keep.tolist(), strict=True) if kept]
        sizes = [0 if cut is None else 3 * cut.size[0] * cut.size[1] for cut in cuts]
        if max(sizes, default=0) > self.max_row_bytes:
            raise McapError(
                f"a frame would take {format_bytes(max(sizes))}, over max_row_bytes "
                f"({format_bytes(self.max_row_bytes)}). Pass resize=, or raise the limit.",
                path=recording.path,
            )
        batches = batch_rows(sizes)
        cuts = share_decoding(cuts, batches)
        for part in batches:
            yield Batch(len(cuts[part]), {**self.arrays(messages[part], piece.episode, columns), FRAME_CUT: cuts[part]})

    def _shown(self, track: Track) -> np.ndarray:
        """With `fps`, each slot's first exact frame or, where it has none, its first."""
        if (rate := self._cameras.plan.rate) is None:
            return np.arange(len(track.times))
        exact, first = track.kept(rate), rate.firsts(track.times)
        return np.union1d(exact, first[~np.isin(rate.slots(track.times[first]), rate.slots(track.times[exact]))])
