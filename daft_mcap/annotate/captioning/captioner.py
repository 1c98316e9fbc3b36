"""Captions clips with either back end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from daft_mcap.annotate.captioning.backend import Backend, Failure, Message
from daft_mcap.annotate.captioning.prompt import Prompt
from daft_mcap.annotate.captioning.schema import answer_schema
from daft_mcap.dataframe.footage import Footage, visible_frames
from daft_mcap.errors import McapError


@dataclass(frozen=True)
class Clip:
    cameras: Mapping[str, Footage | None]
    task: str | None


@dataclass(frozen=True)
class Captioner:
    backend: Backend
    prompt: Prompt
    schema: str
    frames_per_camera: int
    max_tokens: int

    def caption(self, clips: Sequence[Clip]) -> list[dict[str, Any]]:
        """A row for each clip: the schema's fields, and `error`."""
        questions = [self._question(clip) for clip in clips]
        messages = [question for question in questions if not isinstance(question, Failure)]
        answers = iter(self.backend.answer(messages, self.schema, self.max_tokens))
        schema = answer_schema(self.schema)
        return [schema.row(question if isinstance(question, Failure) else next(answers)) for question in questions]

    def _question(self, clip: Clip) -> Message | Failure:
        cameras = {}
        for name, footage in clip.cameras.items():
            try:
                if footage is not None and (frames := visible_frames(footage, self.frames_per_camera)).size:
                    cameras[name] = frames
            except McapError as error:
                return Failure(f"{name}: {error}")
        return self.prompt.message(cameras, clip.task) if cameras else Failure("No camera has a frame.")
