"""The cameras that a call decodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from daft_mcap.container import Reader, Recording
from daft_mcap.messages.cameras.envelopes import is_camera
from daft_mcap.scan.topics import match_topics
from daft_mcap.timeline.units import SECOND
from daft_mcap.video.camera import Camera, CameraKind, camera_channels, camera_kind
from daft_mcap.video.options import Framing, VideoPlan
from daft_mcap.video.select import select_clips
from daft_mcap.video.track import FrameSelection, Track

INTER_CODED_SPAN_NS = 13 * SECOND
"""In a task of this length, the lead-in of a two-second GOP costs 8% on average."""


def selection_column(topic: str) -> str:
    """The private column in which the scan hands a camera's packets to its UDF."""
    return f"daft_mcap:selection:{topic}"


@dataclass(frozen=True)
class Cameras:
    plan: VideoPlan
    kinds: Mapping[str, CameraKind]

    @staticmethod
    def among(topics: Sequence[str], named: Sequence[str], recordings: Sequence[Recording], plan: VideoPlan) -> Cameras:
        """`named` are the `video_topics`."""
        channels = {channel for recording in recordings for channel in recording.channels.values()}
        cameras = {channel.topic for channel in channels if is_camera(channel)} | {*match_topics(named, recordings)}
        return Cameras(plan, {topic: camera_kind(recordings, topic) for topic in topics if topic in cameras})

    @property
    def min_span_ns(self) -> int:
        return 0 if all(kind.stills for kind in self.kinds.values()) else INTER_CODED_SPAN_NS

    @property
    def of_values(self) -> list[str]:
        """The topics whose pictures an image column cannot hold unchanged."""
        return [topic for topic, kind in self.kinds.items() if kind.dtype != "uint8" or kind.channels]

    def framing(self, topic: str) -> Framing:
        return replace(self.plan.framing, channels=self.kinds[topic].channels)

    def channel_ids(self, recording: Recording) -> frozenset[int]:
        return frozenset(channel.id for topic in self.kinds for channel in camera_channels(recording, topic))

    def camera(self, recording: Recording, topic: str) -> Camera:
        return Camera(recording, topic, self.plan.max_lead_in_ns)

    def track(self, topic: str, reader: Reader, start_ns: int, end_ns: int) -> Track:
        """From the start of the first slot, whose first frame may lie before the span."""
        since = start_ns if self.plan.rate is None else self.plan.rate.slot_start(start_ns)
        return self.camera(reader.recording, topic).track(since, end_ns, reader)

    def clips(self, topic: str, reader: Reader, starts: np.ndarray, ends: np.ndarray) -> list[FrameSelection]:
        """The frames of each span."""
        track = self.track(topic, reader, int(starts.min()), int(ends.max()))
        size = self.camera(reader.recording, topic).frame_size(self.plan.framing, reader)
        return select_clips(track, self.plan.rate, starts, ends, size)
