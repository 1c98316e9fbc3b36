"""When a camera's frames count on a clock, and how they lie among the ticks."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

import numpy as np

from daft_mcap.container import Reader, Recording
from daft_mcap.runtime import cache
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.probe import has_topic
from daft_mcap.samples.streams import TopicStream, packet_stamps
from daft_mcap.timeline.dejitter import PHASE_FRAMES, phase_of
from daft_mcap.timeline.slots import Rate
from daft_mcap.timeline.units import SECOND
from daft_mcap.video.camera import Camera
from daft_mcap.video.track import Track

_SAMPLED_RECORDINGS = 3
_PARSED_MESSAGES = 16
_USUAL_LEAD_IN_NS = 10 * SECOND


def frames_on_clock(track: Track, reader: Reader, stream: TopicStream) -> tuple[np.ndarray, np.ndarray]:
    """The frames that count, in the order of the stream's clock, and their times on it."""
    recording, clock = reader.recording, stream.clock
    if clock.name == "log":
        return np.arange(len(track.times)), track.times
    if clock.stamp_path:
        messages = reader.between(recording.channel_ids([stream.topic]), track.start_ns, track.end_ns)
        if (series := stream.read(messages, recording).get(None)) is None:
            return track.times[:0], track.times[:0]
        _, frames, own = np.intersect1d(track.positions, series.positions, return_indices=True)
        return frames[np.argsort(own)], series.times[np.sort(own)]
    if clock.name == "publish":
        times = np.array([packet.publish_time for packet in track.packets], np.int64)
    else:
        times = packet_stamps(track.packets)
    frames = np.flatnonzero(clock.believed(times, track.times, recording, track.source.topic))
    frames = frames[np.argsort(times[frames], kind="stable")]
    return frames, times[frames]


def phase_in(
    camera: Camera, stream: TopicStream, rate: Rate, delay_ns: int = 0, like: Reader | None = None
) -> float | None:
    """How far after their ticks the camera's first frames come, in periods. None where they come at another rate."""
    recording = camera.recording

    def measure() -> float | None:
        reader = camera.reader() if like is None else like.fresh()
        for start in reader.after(recording.channel_ids([camera.topic]), 0).log_time.tolist():
            track = camera.track(start, start + PHASE_FRAMES * rate.span // rate.count, reader)
            return phase_of(frames_on_clock(track, reader, stream)[1] - delay_ns, rate)
        return None

    return cache("frame_phases").load((recording.key, camera.topic, stream.clock, rate, delay_ns), measure)


def runs_at(recordings: Sequence[Recording], topic: str | Sequence[str], fps: float) -> bool:
    """Whether a camera comes at `fps` in any of the first recordings that have it, so that `"dejitter"` suits it."""
    topics, rate = [topic] if isinstance(topic, str) else topic, Rate.of("fps", fps)
    firsts = ((one, next((own for own in topics if has_topic(one, own)), None)) for one in recordings)
    cameras = islice((Camera(one, own, _USUAL_LEAD_IN_NS) for one, own in firsts if own), _SAMPLED_RECORDINGS)
    possible = (camera for camera in cameras if not _is_far_faster(camera, rate))
    return any(phase_in(camera, TopicStream(camera.topic, Clock()), rate) is not None for camera in possible)


def _is_far_faster(camera: Camera, rate: Rate) -> bool:
    """Where each of the first messages is a frame, the times of the others tell that with none of them parsed."""
    reader, ids = camera.reader(), camera.recording.channel_ids([camera.topic])
    start, period = int(reader.after(ids, 0).log_time.max(initial=0)), rate.span // rate.count
    times = reader.between(ids, start, start + PHASE_FRAMES * period).log_time
    if len(times) <= 2 * _PARSED_MESSAGES:
        return False
    first, later = times[:_PARSED_MESSAGES], times[_PARSED_MESSAGES:]
    steps = np.median(np.diff(times)), np.median(later - times[: len(later)]) / _PARSED_MESSAGES
    return max(steps) < 0.75 * period and np.array_equal(camera.track(start, int(first[-1]) + 1, reader).times, first)
