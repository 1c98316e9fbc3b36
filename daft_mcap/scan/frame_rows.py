"""A row per message, with a frame on each camera row."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import compress

import numpy as np

from daft_mcap.container import Reader, Recording
from daft_mcap.limits import check_row_bytes
from daft_mcap.scan.cameras import Cameras, selection_column
from daft_mcap.scan.message_rows import MessageRows
from daft_mcap.scan.rows import MAX_TASK_BYTES, Batch, Piece, batch_rows
from daft_mcap.video.batches import frame_selection, image_selection, share_decoding
from daft_mcap.video.convert import frame_bytes
from daft_mcap.video.select import select_slots
from daft_mcap.video.track import FrameSelection

FRAME_SELECTION = selection_column("")


class FrameRows(MessageRows):
    def __init__(self, topics: Sequence[str], cameras: Cameras, max_row_bytes: int) -> None:
        super().__init__(topics, max_row_bytes)
        self._cameras = cameras
        self._selection_columns = [FRAME_SELECTION, *map(selection_column, cameras.of_values)]
        self.columns = {**self.columns, **dict.fromkeys(self._selection_columns)}
        self.identity["video"] = cameras.plan.identity
        self.min_span_ns = cameras.min_span_ns
        self.default_task_bytes = MAX_TASK_BYTES

    def camera_ids(self, recording: Recording) -> Collection[int]:
        return self._cameras.channel_ids(recording)

    def read(self, piece: Piece, reader: Reader, columns: Collection[str]) -> Iterator[Batch]:
        messages, recording, plan = self.messages(piece, reader), reader.recording, self._cameras.plan
        if not len(messages):
            return
        keep, names = np.ones(len(messages), bool), self._selection_columns
        selections: dict[str, list[FrameSelection | None]] = {name: [None] * len(messages) for name in names}
        sizes, blank = np.zeros(len(messages)), np.zeros(len(messages), bool)
        # An id tells whether its row is incomplete, whichever other columns are selected.
        for_ids = "row_id" in columns and (recording.settings.skip_errors or recording.ends_early)
        for topic, kind in self._cameras.kinds.items():
            as_image = FRAME_SELECTION in columns and kind.is_visible
            as_tensor = selection_column(topic) in columns
            rows = np.flatnonzero(messages.mask(self._cameras.channel_ids(recording) & recording.channel_ids([topic])))
            if not len(rows) or not (plan.rate or as_image or as_tensor or for_ids):
                continue
            start_ns, end_ns = self.span(piece)
            # A slot's first exact frame may lie beyond the piece.
            track = self._cameras.track(
                topic, reader, start_ns, plan.rate.slot_end(end_ns - 1) if plan.rate else end_ns
            )
            frames = {int(track.positions[frame]): frame for frame in select_slots(track, plan.rate).tolist()}
            for row, position in zip(rows.tolist(), messages.position[rows].tolist(), strict=True):
                keep[row] = plan.rate is None or position in frames
                blank[row] = position not in frames or not track.exact[frames[position]]
                if as_image and position in frames and (one := image_selection(track, frames[position], plan.framing)):
                    selections[FRAME_SELECTION][row] = one
                    sizes[row] += frame_bytes(one.size, "uint8")
                if as_tensor and position in frames and (one := frame_selection(track, frames[position], plan.framing)):
                    selections[selection_column(topic)][row] = one
                    sizes[row] += frame_bytes(one.size, kind.dtype, kind.channels)

        check_row_bytes(int(sizes.max()), self.max_row_bytes, "a frame", "Pass resize=", recording.path)
        incomplete = self.incomplete(messages[keep], reader, blank[keep])
        messages, batches = messages[keep], batch_rows(sizes[keep].astype(np.int64).tolist())
        selections = {name: share_decoding(list(compress(own, keep)), batches) for name, own in selections.items()}
        for part in batches:
            own = {name: column[part] for name, column in selections.items()}
            arrays = self.arrays(messages[part], piece.episode, columns, incomplete[part])
            yield Batch(len(own[FRAME_SELECTION]), {**arrays, **own})
