"""`PoseField`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daft_mcap.argument_checks import check_choice
from daft_mcap.samples import poses
from daft_mcap.samples.arguments import check_number_type, check_selects, set_argument
from daft_mcap.samples.entries import Found
from daft_mcap.samples.fields import BindContext, BoundField, Field, timing_identity, unlimited_identity
from daft_mcap.samples.matching import Matches, RowRequest
from daft_mcap.samples.parsing.pose_messages import Poses
from daft_mcap.samples.parsing.selects import parse_selects
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.samples.rotations import ROTATIONS, pose_names, write_poses
from daft_mcap.samples.streams import TimeSeries


@dataclass(frozen=True)
class PoseField(Field):
    """A pose from each message: x, y, z, and a rotation in the format that the policy wants.

    It also takes the arguments of every `Field`. `match="linear"` follows the shortest arc.

    Args:
        topic: A topic with a schema, or JSON.
        select: Where the pose is: a struct with a position and an orientation or a translation and a rotation, 7
            numbers (x, y, z, qx, qy, qz, qw), a 4×4 matrix, or a list of the position and the quaternion. The default
            finds it in ROS's and Foxglove's pose, transform and odometry messages.
        rotation: `"quaternion"`: x, y, z, w, with w ≥ 0 at a row's first entry and no flip of sign within the row.
            `"rot6d"`: the matrix's first two rows. `"matrix"`: all three. `"axis_angle"`: the axis times the angle.
            `"euler"`: extrinsic xyz. Angles are in radians.
        dtype: `"float32"` or `"float64"`.
    """

    topic: str | Sequence[str]
    select: str | Sequence[str] = "pose"
    rotation: str = "quaternion"
    dtype: Any = "float32"

    is_vector = True
    _matches = (*Field._matches, "linear")

    def __post_init__(self) -> None:
        super().__post_init__()
        set_argument(self, "select", check_selects(self.select))
        check_choice("rotation", self.rotation, tuple(ROTATIONS))
        set_argument(self, "dtype", check_number_type(self.dtype, floating=True))

    def bind(self, context: BindContext) -> BoundField:
        return _BoundPose(self, context)

    @property
    def pose_rotation(self) -> str:
        return self.rotation


class _BoundPose(BoundField):
    field: PoseField

    def __init__(self, field: PoseField, context: BindContext) -> None:
        probe, clock, content = context.probe, context.clock.of(field.clock), Poses(parse_selects(field.select))
        topic = probe.topic(field.one_topic)
        self.field, self.topics, self.dtype = field, frozenset([topic]), field.dtype
        self.names = pose_names(field.rotation)
        self.shape = (len(self.names),)
        stream = probe.stream(topic, clock, content, floating=True)

        def order_and_frame(probe: TopicProbe) -> tuple[bool, str]:
            for recording, messages in probe.samples(topic):
                if (decoded := next(stream.decode(probe.thinned(messages), recording), None)) is not None:
                    own = replace(content, by_column=content.check(decoded))
                    return own.by_column, next((one.values["parent"][0] for one in own.parse(decoded).values()), "")
            return False, ""

        by_column, self.frame = probe.learned("pose", tuple[bool, str], order_and_frame, stream)
        content = replace(content, by_column=by_column)
        self._stream = probe.check_clock(replace(stream, content=content))
        self.identity = {
            "field": "pose",
            "topic": topic,
            "select": [select.identity for select in content.selects],
            "by_column": content.by_column,
            "rotation": field.rotation,
            "dtype": self.dtype,
            **timing_identity(field, clock),
            **unlimited_identity(field),
        }

    def find(self, request: RowRequest) -> Found:
        wanted = self.wanted(request)
        gathered = wanted.gather(self._stream, lambda _: [None])
        if None not in gathered.by_key:
            return Found.nothing(len(wanted), self.shape or (), self.dtype)
        matches = wanted.matches(self._stream, gathered, [None])[None]
        links, times, real = matched_links(gathered.by_key[None], matches, slice(None))
        return found_poses(links, real, times, self.field.rotation, self.dtype)


def matched_links(
    series: TimeSeries, matches: Matches, entries: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For some entries the `LINK`, its time, and whether there is one. Nothing lies between two parents."""
    indexes = matches.indexes[entries]
    links, real = series.values[indexes], indexes >= 0
    if matches.after is not None and matches.weights is not None:
        after = series.values[matches.after[entries]]
        links["pose"] = poses.interpolate(links["pose"], after["pose"], matches.weights[entries])
        real &= links["parent"] == after["parent"]
    return links, series.times[indexes], real


def found_poses(links: np.ndarray, real: np.ndarray, times: np.ndarray, rotation: str, dtype: str) -> Found:
    values = write_poses(links["pose"], rotation, dtype)
    return Found(values, real, times, quaternions=(3,) if rotation == "quaternion" else (), links=links)
