"""Chooses the source of `read`'s rows from the topics that recordings have."""

from __future__ import annotations

import glob
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from daft_mcap.container import Channel, Recording
from daft_mcap.errors import McapError
from daft_mcap.messages.cameras.envelopes import is_camera
from daft_mcap.scan.cameras import Cameras
from daft_mcap.scan.frame_rows import FrameRows
from daft_mcap.scan.message_rows import MessageRows
from daft_mcap.scan.rows import RowSource
from daft_mcap.scan.topics import match_topics
from daft_mcap.scan.window_rows import WindowRows
from daft_mcap.timeline.windows import WindowSpec
from daft_mcap.video.camera import SAMPLED_RECORDINGS, camera_kind
from daft_mcap.video.options import VideoPlan

_REMEMBERED = 256


@dataclass(frozen=True)
class ReadArguments:
    """`patterns` are the call's `topics`, and `named` its `video_topics`."""

    patterns: Sequence[str] | None
    named: Sequence[str]
    window: WindowSpec | None
    video: VideoPlan | None
    max_row_bytes: int

    @property
    def may_add_cameras(self) -> bool:
        """Whether a topic that it does not name could be decoded."""
        return self.video is not None and (self.patterns is None or any(map(glob.has_magic, self.patterns)))

    def source(self, selected: Sequence[str], cameras: Cameras | None) -> RowSource:
        if self.window is not None:
            return WindowRows(selected, self.window, cameras, self.max_row_bytes)
        if cameras is None:
            return MessageRows(selected, self.max_row_bytes)
        return FrameRows(selected, cameras, self.max_row_bytes)


class Sources:
    """`source` suits the given recordings. Calling it gives the source for another, with the same columns."""

    def __init__(self, request: ReadArguments, recordings: Sequence[Recording]) -> None:
        self._request, self._seen = request, len(recordings)
        self._selected = match_topics(request.patterns, recordings)
        video = request.video
        self.cameras = None if video is None else Cameras.among(self._selected, request.named, recordings, video)
        self.source = request.source(self._selected, self.cameras)
        present = {channel.topic for recording in recordings for channel in recording.channels.values()}
        guessed = [topic for topic, kind in self.cameras.kinds.items() if kind.is_guess] if self.cameras else []
        holders = [sum(bool(one.channel_ids([topic])) for one in recordings) for topic in guessed]
        self.found_all = bool(present) and all(count >= SAMPLED_RECORDINGS for count in holders)
        """False where other recordings would have a say in a camera's type."""
        self._literal = present.intersection([*(request.patterns or ()), *request.named])
        self._known: dict[tuple[Channel, ...], RowSource] = {}

    def __call__(self, recording: Recording) -> RowSource:
        if (source := self._known.get(channels := tuple(recording.channels.values()))) is not None:
            return source
        present, request, cameras = {channel.topic for channel in channels}, self._request, self.cameras
        topics = present if request.patterns is None else self._matches(request.patterns, present)
        selected = [*self._selected, *sorted(topics.difference(self._selected))]
        if cameras is not None:
            own = {channel.topic for channel in channels if is_camera(channel)} | self._matches(request.named, present)
            if later := sorted((own & topics) - cameras.kinds.keys()):
                return self._with_cameras(later, selected, cameras, recording)
        source = self.source if len(selected) == len(self._selected) else request.source(selected, cameras)
        if len(self._known) < _REMEMBERED:
            self._known[channels] = source
        return source

    def _matches(self, patterns: Sequence[str], present: set[str]) -> set[str]:
        """As `match_topics` has it, a topic's own name is no pattern."""
        others = [pattern for pattern in patterns if pattern not in present and pattern not in self._literal]
        matched = {topic for pattern in others for topic in present if fnmatchcase(topic, pattern)}
        return matched | present.intersection(patterns)

    def _with_cameras(self, later: list[str], selected: list[str], cameras: Cameras, recording: Recording) -> RowSource:
        """A row per message has one column for all colour cameras. Any other camera needs one of its own."""
        kinds = dict(cameras.kinds)
        for topic in later:
            kinds[topic] = camera_kind([recording], topic)
            source = self._request.source(selected, Cameras(cameras.plan, kinds))
            if source.columns.keys() != self.source.columns.keys():
                raise McapError(
                    f"its camera {topic} has no column. With so many recordings the columns are settled at the call, "
                    f"from {self._seen} of them, and none of those has that camera. Add {topic!r} to video_topics, or "
                    "leave it out of topics. `list_topics` shows the cameras of all recordings.",
                    path=recording.path,
                )
        return source
