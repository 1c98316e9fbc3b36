"""`TrajectoryField`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daft_mcap.messages import Decoder, FieldPath
from daft_mcap.messages.stamps import find_stamp, to_nanoseconds
from daft_mcap.samples.arguments import check_joint_names, check_number_type, set_argument
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.entries import Found
from daft_mcap.samples.fields import BindContext, BoundField, Field, timing_identity
from daft_mcap.samples.matching import RowRequest, Wanted
from daft_mcap.samples.parsing.joints import JointNames, find_joint_names
from daft_mcap.samples.parsing.selects import Select
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.samples.search import Reach, gather
from daft_mcap.samples.streams import DecodedMessages, Key, Readings, TimeSeries
from daft_mcap.timeline.spans import Spans, touched
from daft_mcap.timeline.ticks import indexes_in_runs
from daft_mcap.timeline.trajectories import Trajectories
from daft_mcap.timeline.units import FOREVER, SECOND

_POINT = np.dtype([("stamp", "i8"), ("from_start", "i8"), ("position", "f8")])
_NAMES, _POSITIONS = Select.parse("joint_names"), Select.parse("positions")
_OTHER_CLOCK_NS = 600 * SECOND
_STOP = -FOREVER


@dataclass(frozen=True)
class TrajectoryField(Field):
    """The positions that `JointTrajectory` messages command at each time.

    It follows `header.stamp` and `time_from_start`, interpolates linearly, and holds the last point. A newer message
    replaces the older from its own start. It also takes the arguments of every `Field`. `max_staleness_s`
    counts from a trajectory's last point. `match` changes nothing.

    Args:
        topic: `trajectory_msgs/JointTrajectory`.
        names: The joints to take, in this order. By default, those of the call's first recording.
        dtype: `"float32"` or `"float64"`.
    """

    topic: str | Sequence[str]
    names: Sequence[str] | None = None
    _: KW_ONLY
    dtype: Any = "float32"

    is_vector = True
    _matches = (*Field._matches, "linear")
    _default_staleness_ns = FOREVER

    def __post_init__(self) -> None:
        super().__post_init__()
        set_argument(self, "names", check_joint_names(self.names))
        set_argument(self, "dtype", check_number_type(self.dtype, floating=True))

    def bind(self, context: BindContext) -> BoundField:
        return Trajectory(self, context.clock.of(self.clock), context.probe)

    @property
    def given_names(self) -> tuple[str, ...] | None:
        return tuple(self.names) if self.names else None

    def with_joints(self, names: Sequence[str]) -> Self:
        return replace(self, names=names)


@dataclass(frozen=True)
class _Points:
    """A key per joint, and a reading per point. Without `joints`, every joint that is seen."""

    joints: JointNames | None = None

    def paths(self, decoder: Decoder) -> list[FieldPath]:
        if not {"joint_names", "points"} <= set(decoder.schema.names):
            raise ValueError(
                "the messages are not trajectories, such as trajectory_msgs/JointTrajectory. "
                f"They have: {', '.join(decoder.schema.names)}. NumericField reads numbers from any message."
            )
        for text in ("points.positions", "points.time_from_start"):
            Select.parse(text).check(decoder.schema)
        paths = [("joint_names",), ("points", "positions"), ("points", "time_from_start")]
        return [*paths, *filter(None, [decoder.stamp_field])]

    def parse(self, decoded: DecodedMessages) -> Mapping[Key, Readings]:
        messages = decoded.batch.to_struct_array()
        names, lists = _NAMES.take(messages), messages.field("points")
        points, owners = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
        positions = _POSITIONS.take(points)
        values = np.zeros(len(points), _POINT)
        values["stamp"] = decoded.stamps(decoded.stamp_field or find_stamp(decoded.schema))[owners]
        values["from_start"] = (
            to_nanoseconds(pa.RecordBatch.from_struct_array(points), ("time_from_start",)).fill_null(0).to_numpy()
        )

        odd = (names.counts[owners] == 0) | ((positions.counts > 0) & (positions.counts != names.counts[owners]))
        odd[1:] |= (np.diff(owners) == 0) & (np.diff(values["from_start"]) <= 0)
        if odd.any():
            decoded.warn(
                "refused trajectories",
                f"a trajectory on {decoded.channel.topic} has no position for each joint name, or times that do not "
                "rise. Such messages are left out, as a controller refuses them.",
            )
        sound = ~np.isin(owners, owners[odd])
        encoded = names.flat.fill_null("").dictionary_encode()
        codes, seen = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
        name_owners = np.repeat(np.arange(len(messages)), names.counts)
        name_indexes = indexes_in_runs(names.counts)
        firsts, flat = np.cumsum(positions.counts) - positions.counts, np.r_[positions.flat, np.nan]

        found: dict[Key, Readings] = {}
        for code, name in enumerate(seen):
            indexes = np.full(len(messages), -1)
            indexes[name_owners[codes == code]] = name_indexes[codes == code]
            if len(own := np.flatnonzero(sound & (indexes[owners] >= 0))):
                # A point of velocities alone commands a position that the message does not tell.
                readings = values[own]
                readings["position"] = flat[np.where(positions.counts[own] > 0, firsts[own] + indexes[owners[own]], -1)]
                found[name] = Readings(owners[own], readings)
        if self.joints is None:
            return found
        self.joints.check(decoded, found)
        # ROS 1's controller stops at a trajectory with no points. ROS 2's refuses it.
        if decoded.channel.message_encoding == "ros1" and len(stops := np.setdiff1d(np.arange(len(messages)), owners)):
            found = {name: _with_stops(found.get(name), stops) for name in self.joints.wanted}
        return {name: found[name] for name in self.joints.wanted if name in found}


def _with_stops(readings: Readings | None, rows: np.ndarray) -> Readings:
    values = np.full(len(rows), np.array((0, _STOP, np.nan), _POINT))
    if readings is not None:
        rows, values = np.r_[readings.rows, rows], np.concatenate([readings.values, values])
    order = np.argsort(rows, kind="stable")
    return Readings(rows[order], values[order])


class Trajectory(BoundField):
    def __init__(self, field: TrajectoryField, clock: Clock, probe: TopicProbe) -> None:
        topic = probe.topic(field.one_topic)
        self.field, self.topics, self.dtype = replace(field, match="previous"), frozenset([topic]), field.dtype
        stream = probe.stream(topic, clock, _Points(), floating=True, latched=True)
        find = partial(find_joint_names, stream, names=field.names, what="a trajectory")
        joints = probe.learned(["joints", field.names], JointNames | None, find, stream)
        if joints is None and field.names is None and probe.recordings:
            raise ValueError(f"No trajectory on {topic} in the first recordings names a joint. Pass names=.")
        joints = joints or JointNames(tuple(field.names or ()), tuple(field.names or ()))
        self._stream = replace(stream, content=_Points(joints))
        self.names, self.shape = joints.wanted or None, (len(joints.wanted),)
        self.identity = {
            "field": "trajectory",
            "topic": topic,
            "names": self.names,
            "dtype": self.dtype,
            **timing_identity(self.field, clock),
        }

    def find(self, request: RowRequest) -> Found:
        wanted, names = self.wanted(request), self.names or ()
        reach, depth = wanted.reach(), 2
        while reach is not None and names:
            reach = replace(reach, back=FOREVER, depth=depth)
            gathered = gather(self._stream, request.reader, reach, lambda _: names)
            if any(name not in gathered.by_key for name in names):
                wanted.note_damage(touched(gathered.lost, 0 * wanted.times, wanted.times))
                break
            parts = [_follow(gathered.by_key[name], gathered.lost, wanted, reach) for name in names]
            if len(found := [part for part in parts if part is not None]) == len(parts):
                return Found.joined(np.stack([part.values for part in found], 1).astype(self.dtype), found)
            depth *= 8
        return Found.nothing(len(wanted), (len(names),), self.dtype)


def _follow(series: TimeSeries, lost: Spans, wanted: Wanted, reach: Reach) -> Found | None:
    """One joint's entries, or None where they depend on more than `reach.depth` earlier trajectories."""
    earlier = np.unique(series.times[series.times <= reach.first])
    complete = len(earlier) < reach.depth
    if not complete:
        series = series[series.times >= earlier[-reach.depth]]
    firsts = np.flatnonzero(np.diff(series.positions, prepend=-1))
    stamps, from_start = series.values["stamp"], series.values["from_start"]
    # A stamp of zero means "now". One from another clock, such as a simulator's, can only be read in the same way.
    stamps = np.where((stamps == 0) | (np.abs(stamps - series.log_times) > _OTHER_CLOCK_NS), series.times, stamps)
    arrivals, bounds = series.times[firsts], np.r_[firsts, len(series)]
    starts, times = np.maximum(stamps[firsts], arrivals), np.where(from_start == _STOP, FOREVER, stamps + from_start)
    follows_loss = touched(lost, np.r_[arrivals[:1], arrivals[:-1]] + 1, arrivals - 1)
    commanded = Trajectories(starts, follows_loss, bounds, times, series.values["position"]).at(wanted.times)
    if not complete and (commanded.needs_earlier & wanted.possible).any():
        return None
    lasts = times[bounds[1:] - 1]
    ends = np.where(lasts == FOREVER, starts, np.maximum(lasts, starts))[commanded.trajectories]
    real = wanted.possible & commanded.known & (wanted.times - ends <= wanted.staleness_ns)
    sent = arrivals[commanded.trajectories]
    unsure = touched(lost, sent + 1, wanted.times)
    wanted.note_damage(unsure | (~commanded.known & touched(lost, 0 * sent, wanted.times)))
    return Found(commanded.positions, real & ~unsure, sent)
