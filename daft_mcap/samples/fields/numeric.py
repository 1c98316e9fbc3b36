"""`NumericField`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from daft_mcap.errors import McapError
from daft_mcap.messages import Decoder, FieldPath
from daft_mcap.samples.arguments import check_joint_names, check_number_type, check_selects, set_argument
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.entries import Found
from daft_mcap.samples.fields import BindContext, BoundField, Field, timing_identity
from daft_mcap.samples.fields.concat import Joined
from daft_mcap.samples.matching import Matches, RowRequest, Wanted
from daft_mcap.samples.parsing.joint_layouts import JointLayout
from daft_mcap.samples.parsing.joints import JointNames, Joints, RepeatedNameError, find_joint_names
from daft_mcap.samples.parsing.selects import Ragged, Select
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.samples.streams import DecodedMessages, Key, Readings, TimeSeries, TopicStream, as_objects
from daft_mcap.timeline.units import FOREVER, SECOND

_MOST_LABELS = 4096
_BY_NAME = 'Select one point, as in "points[0].positions", or use a TrajectoryField.'


@dataclass(frozen=True)
class NumericField(Field):
    """A vector of numbers from each message.

    It also takes the arguments of every `Field`.

    Args:
        topic: A topic with a schema, or JSON.
        select: Dotted field names with indexes and slices, such as `"pose.position"`, `"position[0:6]"` or
            `"points[0].positions"`, or a list of such, which are joined. A struct of numbers is a vector.
        names: The joints to take, in this order, where the messages name their joints. By default, those of the call's
            first recording, and any other joint is an error.
        dtype: A NumPy type of number.
    """

    topic: str | Sequence[str]
    select: str | Sequence[str]
    names: Sequence[str] | None = None
    dtype: Any = "float32"

    is_vector = True
    _matches = (*Field._matches, "linear")

    def __post_init__(self) -> None:
        super().__post_init__()
        set_argument(self, "select", check_selects(self.select))
        set_argument(self, "names", check_joint_names(self.names))
        set_argument(self, "dtype", check_number_type(self.dtype, floating=self.match == "linear"))

    def bind(self, context: BindContext) -> BoundField:
        texts = [self.select] if isinstance(self.select, str) else self.select
        parts = [_Numbers(self, Select.parse(text), context.clock.of(self.clock), context.probe) for text in texts]
        bound = parts[0] if len(parts) == 1 else Joined(self, parts, texts)
        if self.names is not None and not any(part.joints for part in parts):
            labels = f"The messages on {self.topic} name no joints, so names can only label their values,"
            own = [name.rpartition(".")[2] for name in bound.names or ()]
            if any(name in own and own[index : index + 1] != [name] for index, name in enumerate(self.names)):
                remedy = "To choose or reorder those, give select a list of them."
                raise ValueError(f"{labels} which are {list(bound.names or ())}. {remedy}")
            if all(part.shape == (len(self.names),) for part in parts) and len(parts) > 1:
                bound.names = tuple(f"{text}.{name}" for text in texts for name in self.names)
            elif bound.shape == (len(self.names),) or not any(part.has_values for part in parts):
                bound.names = tuple(self.names)
                bound.shape = bound.shape if context.probe.recordings else (len(self.names),)
            else:
                count = "a varying number" if bound.shape is None else sum(bound.shape)
                remedy = "To pick by index, select a slice."
                raise ValueError(f"{labels} of which there are {count}, but it has {len(self.names)}. {remedy}")
        return bound

    @property
    def given_names(self) -> tuple[str, ...] | None:
        return tuple(self.names) if self.names and (isinstance(self.select, str) or len(self.select) == 1) else None

    def with_joints(self, names: Sequence[str]) -> Self:
        return replace(self, names=names)


@dataclass(frozen=True)
class _ByIndex:
    select: Select
    members: list[str] | None = None
    """Of a selected struct, in the call's first recording."""
    order: tuple[str, ...] = ()
    """The joints that the call's first recording names, where the values cannot be matched to them."""
    labelled: bool = False
    """The names beside the values repeat, as those of detected objects do, and so are not joints'."""

    def paths(self, decoder: Decoder) -> list[FieldPath]:
        members = self.select.check(decoder.schema)
        if self.members not in (None, members):
            raise ValueError(
                f"{self.select.text!r} has the members {members}, but {self.members} in the first recording. "
                "Select the members one by one."
            )
        layout = JointLayout.of(self.select, decoder.schema)
        return [self.select.path, *([layout.names.path] if layout and layout.series else [])]

    def parse(self, decoded: DecodedMessages) -> Mapping[Key, Readings]:
        numbers, layout = self.select.take(decoded.batch.to_struct_array()), JointLayout.of(self.select, decoded.schema)
        if self.order and layout and layout.series:
            self._require_order(decoded, layout.names.take(decoded.batch.to_struct_array()))
        # A joint message leaves a list empty to say nothing of it. Elsewhere, as in an empty cloud, it is a value.
        keep = numbers.valid & ((numbers.counts > 0) | (layout is None or layout.nested or self.labelled))
        if not keep.any():
            return {}
        numbers = numbers.rows(keep)
        values = (
            numbers.matrix() if numbers.uniform else as_objects(np.split(numbers.flat, np.cumsum(numbers.counts)[:-1]))
        )
        return {None: Readings(np.flatnonzero(keep), values)}

    def _require_order(self, decoded: DecodedMessages, names: Ragged) -> None:
        listed, counts = names.flat.to_numpy(zero_copy_only=False), names.counts[names.counts > 0]
        if (counts != len(self.order)).any() or (listed.reshape(-1, len(self.order)) != self.order).any():
            raise McapError(
                f"{decoded.channel.topic} lists other joints than {list(self.order)}, or in another order, and "
                f"{self.select.text!r} takes its values by index. {_BY_NAME}",
                path=decoded.recording.path,
            )


@dataclass(frozen=True)
class _SampledVector:
    """What the first messages show of one `select`. `members`, `order` and `labelled` are those of `_ByIndex`."""

    members: list[str] | None = None
    order: tuple[str, ...] = ()
    labelled: bool = False
    joints: JointNames | None = None
    names: tuple[str, ...] | None = None
    shape: tuple[int, ...] | None = None
    has_values: bool = False


class _Numbers(BoundField):
    """One `select`: a key per joint, or else the one key None for the whole vector."""

    def __init__(self, field: NumericField, select: Select, clock: Clock, probe: TopicProbe) -> None:
        topic = probe.topic(field.one_topic)
        self.field, self.topics, self.dtype, self._text = field, frozenset([topic]), field.dtype, select.text
        stream = probe.stream(topic, clock, _ByIndex(select), floating=self.dtype.startswith("float"))
        find = partial(_sample_vector, field, select, stream)
        sampled = probe.learned(["vector", field.names], _SampledVector, find, stream)
        self.names, self.shape, self.has_values = sampled.names, sampled.shape, sampled.has_values
        self._keys: tuple[Key, ...] = (None,)
        if sampled.joints:
            self._keys = self.joints = sampled.joints.wanted
            stream = replace(stream, content=Joints(select, sampled.joints))
        else:
            stream = replace(stream, content=_ByIndex(select, sampled.members, sampled.order, sampled.labelled))
        self._stream = probe.check_clock(stream)
        self.identity = {
            "field": "numeric",
            "topic": topic,
            "select": select.identity,
            "names": self.joints or sampled.members or None,
            "dtype": self.dtype,
            **timing_identity(field, clock),
        }

    def find(self, request: RowRequest) -> Found:
        wanted = self.wanted(request)
        gathered = wanted.gather(self._stream, lambda _: self._keys)
        if absent := [key for key in self._keys if key not in gathered.by_key]:
            self._report_absent(absent, wanted)
            return Found.nothing(len(wanted), self.shape or (0,), self.dtype)

        columns, real, newest = [], wanted.possible, np.full(len(wanted), -FOREVER)
        timed, by_key = None, wanted.matches(self._stream, gathered, self._keys)
        if (
            self.joints
            and (first := by_key[self._keys[0]]).weights is None
            and all(one is first for one in by_key.values())
        ):
            # Joints that are sent together are taken as rows of one table.
            table = np.stack([gathered.by_key[key].values for key in by_key], axis=1)
            if np.dtype(self.dtype).kind == "f":
                table = self._cast(table, real, request)
            real, times = real & (first.indexes >= 0), gathered.by_key[self._keys[0]].times[first.indexes]
            return Found(self._cast(table.take(first.indexes, 0), real, request), real, np.maximum(newest, times))
        for key, matches in by_key.items():
            series = gathered.by_key[key]
            if matches is not timed:
                timed, newest = matches, np.maximum(newest, series.times[matches.indexes])
            column, found = _values(series, matches)
            columns.append(column)
            real = real & found
        values = columns[0] if self.joints is None else np.stack(columns, axis=1)
        return Found(self._cast(values, real, request), real, newest)

    def _report_absent(self, keys: list[Key], wanted: Wanted) -> None:
        """Tells of joints that a recording seems to lack, and not of those that are only late to start, or stale."""
        recording, topic, reach = wanted.request.episode.recording, self._stream.topic, wanted.reach()
        if self.joints is None or reach is None or reach.back < FOREVER or reach.last < recording.start_ns + SECOND:
            return
        ids = recording.channel_ids([topic])
        if reach.since <= recording.start_ns and len(recording.chunks_with(ids, reach.since, reach.last)):
            message = (
                f"{topic} has given no value for the joints {keys} by {reach.last}. The field is null until it does."
            )
            recording.settings.warner.warn(recording.path, f"absent joints on {topic}", message)

    def _cast(self, values: np.ndarray, real: np.ndarray, request: RowRequest) -> np.ndarray:
        if values.dtype == object:
            return as_objects([self._cast(one[None], real[[at]], request)[0] for at, one in enumerate(values)])
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(self.dtype, copy=False)
        if cast.dtype.kind != "f" and cast is not values and (wrong := (cast != values) & real[:, None]).any():
            raise McapError(
                f"{self._text!r} on {self._stream.topic} holds {values[wrong][0]}, "
                f'which {self.dtype} cannot. Pass a wider dtype, such as "float64".',
                path=request.episode.recording.path,
            )
        return cast


def _values(series: TimeSeries, matches: Matches) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's value, and whether it is real."""
    before, real = series.values[matches.indexes], matches.indexes >= 0
    if matches.weights is None:
        return before, real
    after = series.values[matches.after]
    if before.dtype != object:
        return _between(before, after, matches.weights.reshape(-1, *[1] * (before.ndim - 1))), real
    alike = np.array([len(one) == len(other) for one, other in zip(before, after, strict=True)])
    entries = zip(before, np.where(alike, after, before), matches.weights, strict=True)
    return as_objects([_between(*entry) for entry in entries]), real & alike


def _between(before: np.ndarray, after: np.ndarray, weights: np.ndarray) -> np.ndarray:
    before = before.astype(np.float64, copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(before == after, before, before + (after - before) * weights)


def _sample_vector(field: NumericField, select: Select, stream: TopicStream, probe: TopicProbe) -> _SampledVector:
    for recording, messages in probe.samples(stream.topic):
        if (decoded := next(stream.decode(probe.thinned(messages), recording), None)) is not None:
            members, layout = select.check(decoded.schema), JointLayout.of(select, decoded.schema)
            stream, labelled = replace(stream, content=_ByIndex(select, members)), False
            try:
                joints = _find_joints(field, select, layout, stream, probe) if layout else None
            except RepeatedNameError:
                joints, labelled = None, True
            if layout and joints:
                names = layout.labels(joints.wanted)
                return _SampledVector(members, joints=joints, names=names, shape=(len(joints.wanted),))
            order = () if layout is None else _unmatched_joints(field, select, layout, stream, probe)
            stream = replace(stream, content=_ByIndex(select, members, order, labelled))
            return _measured(_SampledVector(members, order, labelled), select, stream, probe)
    return _SampledVector()


def _measured(vector: _SampledVector, select: Select, stream: TopicStream, probe: TopicProbe) -> _SampledVector:
    recording, messages = next(probe.samples(stream.topic))
    for decoded in stream.decode(probe.thinned(messages), recording):
        for readings in _ByIndex(select, labelled=vector.labelled).parse(decoded).values():
            vector = replace(vector, has_values=True)
            if readings.values.dtype != object:
                vector = replace(vector, shape=readings.values.shape[1:])
                if readings.values.shape[1] <= _MOST_LABELS:
                    names = select.labels(decoded.batch.to_struct_array()[readings.rows[0] :])
                    vector = replace(vector, names=tuple(names))
            return vector
    message = f"no sampled message on {stream.topic} has a value for {select.text!r}, so the field may be null."
    recording.settings.warner.warn(recording.path, f"empty {select.text} on {stream.topic}", message)
    return vector


def _find_joints(
    field: NumericField, select: Select, layout: JointLayout, stream: TopicStream, probe: TopicProbe
) -> JointNames | None:
    """None where the messages of the first recordings name no joints, and `names` does not name every value."""
    if layout.series:
        return None
    what = f"a value for {select.text!r}"
    every = replace(stream, content=Joints(select, may_repeat=field.names is not None))
    joints = find_joint_names(every, probe, field.names, what, layout.nested)
    if joints is None:
        if field.names is None or layout.pick is not None or layout.nested:
            return None
        sampled = probe.decoded(stream)
        widths = {width for one in sampled for width in select.take(one.batch.to_struct_array()).counts.tolist()}
        if widths - {0}:
            _unmatched_joints(field, select, layout, stream, probe)
        return JointNames(tuple(field.names), tuple(field.names)) if widths <= {0, len(field.names)} else None
    if not (wanted := layout.picked(joints.wanted)):
        raise ValueError(f"{select.text!r} selects none of the joints on {stream.topic}: {', '.join(joints.order)}.")
    return replace(joints, wanted=wanted)


def _unmatched_joints(
    field: NumericField, select: Select, layout: JointLayout, stream: TopicStream, probe: TopicProbe
) -> tuple[str, ...]:
    """The joints that the first messages name beside values that are taken by index. `names` cannot choose those."""
    for decoded in probe.decoded(replace(stream, content=Joints(select))):
        names = layout.names.take(decoded.batch.to_struct_array())
        if len(names.flat):
            order = tuple(names.flat[: names.counts[names.counts > 0][0]].to_pylist())
            if field.names is not None:
                raise ValueError(
                    f"{stream.topic} names the joints {list(order)}, but {select.text!r} does not have an entry for "
                    f"each, so names cannot choose among them. {_BY_NAME if layout.series else 'Leave names out.'}"
                )
            return order
    return ()
