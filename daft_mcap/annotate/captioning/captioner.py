"""Captions clips with either back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from daft_mcap.annotate.captioning.backend import Backend, Failure, Message
from daft_mcap.annotate.captioning.prompt import Prompt
from daft_mcap.annotate.captioning.schema import answer_schema
from daft_mcap.dataframe.frame_data import FrameData, visible_frames
from daft_mcap.errors import McapError
from daft_mcap.runtime import cache

_FAILURES_IN_A_ROW = 16

Cameras = Mapping[str, FrameData | None]


@dataclass(frozen=True)
class Captioner:
    backend: Backend
    prompt: Prompt
    schema: str
    frames_per_camera: int
    max_tokens: int

    def caption(self, clips: Sequence[Cameras], tasks: Sequence[object]) -> list[dict[str, Any]]:
        """A row for each clip: the schema's fields, and `error`."""
        questions = list(map(self._question, clips, tasks))
        messages = [question for question in questions if not isinstance(question, Failure)]
        schema = answer_schema(self.schema)
        rows = [schema.row(answer) for answer in self.backend.answer(messages, self.schema, self.max_tokens)]
        self._stop_if_hopeless(rows, messages)
        answered = iter(rows)
        return [schema.row(question) if isinstance(question, Failure) else next(answered) for question in questions]

    def _stop_if_hopeless(self, rows: Sequence[dict[str, Any]], messages: Sequence[Message]) -> None:
        """A run of failures alone proves nothing, since a resumed job begins with the clips that failed before."""
        # The count is kept by the process, since one of Ray's tasks may have only a few clips.
        state = cache("caption_state")
        for row, message in zip(rows, messages, strict=True):
            failures = state.get(self, 0) + 1 if row["error"] else 0
            state.put(self, failures % _FAILURES_IN_A_ROW)
            if failures == _FAILURES_IN_A_ROW:
                [answer] = self.backend.answer([self.prompt.blank(message)], self.schema, self.max_tokens)
                if answer_schema(self.schema).row(answer)["error"]:
                    raise McapError(
                        f"{_FAILURES_IN_A_ROW} captions in a row failed, and so did one of blank pictures. "
                        f"The last clip's cause: {row['error']}"
                    )

    def _question(self, clip: Cameras, task: object) -> Message | Failure:
        cameras = {}
        for name, pictures in clip.items():
            try:
                if pictures is not None and (frames := visible_frames(pictures, self.frames_per_camera)).size:
                    cameras[name] = frames
            except McapError as error:
                return Failure(f"{name}: {error}")
        if not cameras:
            return Failure("No camera has a frame.")
        return self.prompt.message(cameras, "" if task is None else str(task))
