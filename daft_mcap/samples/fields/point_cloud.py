"""`PointCloudField`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from daft_mcap.argument_checks import check_count
from daft_mcap.errors import McapError
from daft_mcap.runtime import buffers
from daft_mcap.samples import poses
from daft_mcap.samples.arguments import check_items, check_number_type, check_text, set_argument
from daft_mcap.samples.entries import Found
from daft_mcap.samples.fields import BindContext, BoundField, Field, timing_identity, unlimited_identity
from daft_mcap.samples.fields.transform import Transform, TransformField
from daft_mcap.samples.matching import RowRequest, Wanted
from daft_mcap.samples.parsing.clouds import Cloud, Clouds, check_cloud
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.samples.streams import TopicStream
from daft_mcap.timeline.units import SECOND

_POSITION = ("x", "y", "z")
_NORMAL = ("normal_x", "normal_y", "normal_z")
_SMALL_ENTRY_BYTES = 256 << 10


@dataclass(frozen=True)
class PointCloudField(Field):
    """The points of a `sensor_msgs/PointCloud2` or a `foxglove.PointCloud`, as `(max_points, channels)`.

    A point with NaN or infinity in its position or in one of `channels` is left out. A larger cloud is thinned evenly,
    the same way on every run, and a smaller one is padded with zeros: `count:<name>` gives the real points. It also
    takes the arguments of every `Field`.

    Args:
        topic: The topic of the clouds.
        channels: The cloud's fields to take, in this order. A packed `rgb` also gives `r`, `g` and `b`, from 0 to 255.
        max_points: The number of points in every entry.
        frame: Moves the points and their normals into this frame, by the transforms at the cloud's own time.
        min_range: Leaves out points that are nearer to the sensor, in metres. Some lidars write a miss as 0, 0, 0.
        tf_topic: The transforms that move, for `frame`.
        static_topic: The transforms that do not.
        dtype: `"float32"` or `"float64"`.
    """

    topic: str | Sequence[str]
    channels: Sequence[str] = _POSITION
    max_points: int = 4096
    frame: str | None = None
    _: KW_ONLY
    min_range: float = 0.0
    tf_topic: str = "/tf"
    static_topic: str = "/tf_static"
    dtype: Any = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        channels = check_items("channels", self.channels, "names")
        set_argument(self, "channels", tuple(check_text("Each of channels", name) for name in channels))
        if len(set(channels)) < len(channels):
            raise ValueError(f"channels has a name twice: {list(channels)}.")
        set_argument(self, "max_points", check_count("max_points", self.max_points))
        for name in ("tf_topic", "static_topic", *["frame"] * (self.frame is not None)):
            check_text(name, getattr(self, name))
        if not isinstance(self.min_range, Real) or not 0 <= self.min_range < math.inf:
            raise ValueError(f"min_range must be a distance of 0 or more, not {self.min_range!r}.")
        set_argument(self, "min_range", float(self.min_range))
        set_argument(self, "dtype", check_number_type(self.dtype, floating=True))

    def bind(self, context: BindContext) -> BoundField:
        return _PointCloud(self, context)

    @property
    def given_names(self) -> tuple[str, ...]:
        return tuple(self.channels)


class _PointCloud(BoundField):
    field: PointCloudField

    def __init__(self, field: PointCloudField, context: BindContext) -> None:
        probe, clock = context.probe, context.clock.of(field.clock)
        topic = probe.topic(field.one_topic)
        self.field, self.topics, self.dtype, self._name = field, frozenset([topic]), field.dtype, context.name
        self.shape, self.extras = (field.max_points, len(field.channels)), {"count": "int64"}
        # Starting a task costs as much as several clouds. But Daft holds the rows of ten tasks, which must be small.
        self.min_span_ns = 3 * SECOND if self.entry_bytes <= _SMALL_ENTRY_BYTES else SECOND
        self._target = field.frame and field.frame.lstrip("/")
        self._transform: Transform | None = None
        stream = replace(probe.stream(topic, clock, Clouds()), bulk_field="data")

        def checked_frame(probe: TopicProbe) -> str | None:
            if (cloud := _first_cloud(stream, probe)) is None:
                return None
            try:
                check_cloud(cloud, tuple(field.channels))
            except ValueError as cause:
                raise ValueError(f"The field {self._name!r} cannot be read: the cloud on {topic} {cause}") from None
            return cloud.frame

        frame = probe.learned(["cloud", field.channels], str | None, checked_frame, stream)
        if frame is not None and self._target not in (None, frame):
            self._transform = self._bind_transform(frame, context)
            self.side_topics = self._transform.topics
        self._stream = probe.check_clock(replace(stream, content=Clouds(tuple(field.channels))))
        self.identity = {
            "field": "point_cloud",
            "topic": topic,
            "channels": field.channels,
            "max_points": field.max_points,
            "frame": self._target and [self._target, field.tf_topic, field.static_topic],
            "min_range": field.min_range,
            "dtype": self.dtype,
            **timing_identity(field, clock),
            **unlimited_identity(field),
        }

    def _bind_transform(self, source: str, context: BindContext) -> Transform:
        field = self.field
        try:
            if not source:
                raise ValueError("Its clouds have no frame_id, so leave frame out.")
            link = TransformField(field.frame or "", source, topic=field.tf_topic, static_topic=field.static_topic)
            return Transform(link, replace(context.clock.of(field.clock), stamp=None), context.probe)
        except ValueError as cause:
            raise ValueError(f"The field {self._name!r} cannot be moved into {field.frame!r}. {cause}") from None

    @property
    def entry_bytes(self) -> int:
        return math.prod(self.shape or ()) * np.dtype(self.dtype).itemsize

    def find(self, request: RowRequest) -> Found:
        wanted = self.wanted(request)
        matched = wanted.find(self._stream, (), object)
        values, counts = buffers.empty((len(wanted), *(self.shape or ())), self.dtype), np.zeros(len(wanted), np.int64)
        # Offsets and neighbouring rows share clouds, each of which is unpacked once.
        users: dict[int, list[int]] = {}
        for entry in np.flatnonzero(matched.real).tolist():
            users.setdefault(id(matched.values[entry]), []).append(entry)
        firsts = np.array([entries[0] for entries in users.values()], np.int64)
        moves, real = self._moves(matched, firsts, wanted), matched.real.copy()
        for first, entries in zip(firsts.tolist(), users.values(), strict=True):
            if first in moves and moves[first] is None:
                real[entries] = False
            else:
                counts[entries] = self._unpack(matched.values[first], moves.get(first), values[first])
                if len(entries) > 1:
                    values[entries[1:]] = values[first]
        for entry, count in zip(values, counts.tolist(), strict=True):
            entry[count:] = 0
        return Found(values, real, matched.times, extras={"count": counts})

    def _moves(self, matched: Found, entries: np.ndarray, wanted: Wanted) -> dict[int, np.ndarray | None]:
        """For those of some entries whose cloud is in another frame: that frame's pose, or None where tf has none."""
        moves: dict[int, np.ndarray | None] = {}
        frames = np.array([cloud.frame for cloud in matched.values[entries]], object)
        for frame in set(frames) - {self._target} if self._target else ():
            if self._transform is None:
                raise McapError(
                    f"a cloud on {self._stream.topic} is in the frame {frame!r}, and those of the first recording need "
                    f"no transform into {self._target!r}. List this recording first.",
                    path=wanted.request.episode.recording.path,
                )
            own = entries[frames == frame]
            # A cloud was taken before its message by the delay, and the transforms have none.
            request, times = replace(wanted.request, delay_ns=0), matched.times - wanted.request.delay_ns
            possible = np.isin(np.arange(len(wanted)), own)
            found = self._transform.at(frame, replace(wanted, request=request, times=times, possible=possible))
            moves |= {entry: found.values[entry] if found.real[entry] else None for entry in own.tolist()}
        return moves

    def _unpack(self, cloud: Cloud, move: np.ndarray | None, out: np.ndarray) -> int:
        field, channels = self.field, tuple(self.field.channels)
        if cloud.origin is not None:
            move = cloud.origin if move is None else poses.compose(move[None], cloud.origin[None])[0]
        if move is None:
            return cloud.unpack(channels, field.min_range, out)
        # Each axis of a moved vector depends on all three. One that the cloud lacks, as a flat scan may, is zero.
        vectors = [axes for axes in (_POSITION, _NORMAL) if set(axes) & set(channels)]
        names = tuple(
            dict.fromkeys([*channels, *(axis for axes in vectors for axis in axes if axis in cloud.channels)])
        )
        points = np.empty((len(out), len(names)))
        points = points[: cloud.unpack(names, field.min_range, points)]
        turn = poses.rotate(move[None, 3:], np.eye(3))
        for axes in vectors:
            held = [index for index, axis in enumerate(axes) if axis in names]
            columns = [names.index(axes[index]) for index in held]
            points[:, columns] = (points[:, columns] @ turn[held] + move[:3] * (axes is _POSITION))[:, held]
        out[: len(points)] = points[:, : len(channels)]
        return len(points)


def _first_cloud(stream: TopicStream, probe: TopicProbe) -> Cloud | None:
    """That has points, since an empty one may list no channels."""
    for recording, messages in probe.samples(stream.topic):
        for at in range(len(messages)):
            for decoded in stream.decode(messages[at : at + 1], recording):
                for readings in Clouds().parse(decoded).values():
                    if all(readings.values[0].shape):
                        return readings.values[0]
    return None
