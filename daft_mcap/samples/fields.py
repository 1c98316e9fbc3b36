"""The fields that users ask for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from daft_mcap.samples.selects import Select
from daft_mcap.timeline.units import FOREVER, SECOND, duration_ns, exact
from daft_mcap.video.options import VideoOptions

CLOCKS = ("log", "publish", "header")
_SHARED = ("offsets_s", "offsets", "match", "max_staleness_s", "clock")


@dataclass(frozen=True, kw_only=True)
class Field:
    """The arguments that every field takes.

    Args:
        offsets_s: One value for each of these distances from the tick, in seconds. Adds an axis.
        offsets: The same, in ticks.
        match: Which message stands for a wanted time. `"previous"`: the latest at or before it. `"nearest"`: the
            closest. `"slot"`: the first from it up to the next tick. `"linear"`: interpolated between its neighbours.
        max_staleness_s: A message further than this from the wanted time does not count. `math.inf` is no limit. None
            is 0.5 for video. For numbers, poses and custom values it is 10 of the topic's periods, and at least 0.5,
            unless the topic is latched, rare or sent in bursts. Calibrations and trajectories hold.
        clock: `"log"`, `"publish"` or `"header"`, where it differs from the call's.
    """

    offsets_s: Sequence[float] | None = None
    offsets: Sequence[int] | None = None
    match: str = "previous"
    max_staleness_s: float | None = None
    clock: str | None = None

    _matches: ClassVar[tuple[str, ...]] = ("previous", "nearest", "slot")
    _default_staleness_ns: ClassVar[int | None] = None
    """None follows the cadence of the messages."""

    def __post_init__(self) -> None:
        if self.offsets is not None and self.offsets_s is not None:
            raise ValueError("Give offsets (in ticks) or offsets_s (in seconds), not both.")
        if self.offsets_s is not None:
            _set(self, "offsets_s", _items("offsets_s", self.offsets_s, "numbers"))
            offsets_ns(self)
        if self.offsets is not None:
            offsets = _items("offsets", self.offsets, "whole numbers")
            if not all(isinstance(one, Integral) and not isinstance(one, bool) for one in offsets):
                raise TypeError(f"offsets are whole numbers of ticks, not {self.offsets!r}. offsets_s takes seconds.")
            if max(map(abs, offsets)) > SECOND:
                raise ValueError(f"offsets are in ticks, and {max(offsets, key=abs)} is over a billion.")
            _set(self, "offsets", tuple(map(int, offsets)))
        check_choice(f"match of a {type(self).__name__}", self.match, self._matches)
        if self.clock is not None:
            check_choice("clock", self.clock, CLOCKS)
        staleness_ns(self)


@dataclass(frozen=True)
class VideoField(Field):
    """Frames of a camera: uint8 `(height, width, 3)`, or for depth uint16 or float32 `(height, width, 1)`.

    It also takes `offsets_s`, `offsets`, `match`, `max_staleness_s` and `clock`, as every field does. For a camera that
    runs at the ticks' own rate, `match="dejitter"` gives each frame a tick of its own.

    Args:
        topic: Any camera topic.
        resize: `(height, width)`.
        fit: `"stretch"`, `"crop"` (centre) or `"pad"` (black bars).
        max_lead_in_s: The longest look back for a keyframe.
        output_format: `"rgb24"`, or for the PyTorch datasets `"yuv420p"`.
    """

    topic: str
    resize: tuple[int, int] | None = None
    fit: str = "stretch"
    max_lead_in_s: float = 10
    _: KW_ONLY
    output_format: str = "rgb24"

    _matches: ClassVar[tuple[str, ...]] = (*Field._matches, "dejitter")
    _default_staleness_ns: ClassVar[int | None] = SECOND // 2

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_text("topic", self.topic)
        _set(self, "resize", VideoOptions(resize=self.resize, fit=self.fit, max_lead_in_s=self.max_lead_in_s).resize)
        check_choice("output_format", self.output_format, ("rgb24", "yuv420p"))


@dataclass(frozen=True)
class NumericField(Field):
    """A vector of numbers from each message.

    It also takes `offsets_s`, `offsets`, `match`, `max_staleness_s` and `clock`, as every field does.

    Args:
        topic: A topic with a schema, or JSON.
        select: Dotted field names with indexes and slices, such as `"pose.position"`, `"position[0:6]"` or
            `"points[0].positions"`, or a list of such, which are joined. A struct of numbers is a vector.
        names: The joints to take, in this order, where the messages name their joints. By default, those of the call's
            first recording, and any other joint is an error.
        dtype: A NumPy type of number.
    """

    topic: str
    select: str | Sequence[str]
    names: Sequence[str] | None = None
    dtype: Any = "float32"

    _matches: ClassVar[tuple[str, ...]] = (*Field._matches, "linear")

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_text("topic", self.topic)
        if not isinstance(self.select, str):
            _set(self, "select", _items("select", self.select, "field names"))
        for text in [self.select] if isinstance(self.select, str) else self.select:
            Select.parse(_check_text("select", text))
        _set(self, "names", _joint_names(self.names))
        _set(self, "dtype", _number_type(self.dtype, floating=self.match == "linear"))


@dataclass(frozen=True)
class TrajectoryField(Field):
    """The positions that `JointTrajectory` messages command at each time.

    It follows `header.stamp` and `time_from_start`, interpolates linearly, and holds the last point. A newer message
    replaces the older from its own start. It also takes `offsets_s`, `offsets`, `clock` and `max_staleness_s`, which
    counts from a trajectory's last point. `match` changes nothing.

    Args:
        topic: `trajectory_msgs/JointTrajectory`.
        names: The joints to take, in this order. By default, those of the call's first recording.
        dtype: `"float32"` or `"float64"`.
    """

    topic: str
    names: Sequence[str] | None = None
    _: KW_ONLY
    dtype: Any = "float32"

    _matches: ClassVar[tuple[str, ...]] = (*Field._matches, "linear")
    _default_staleness_ns: ClassVar[int | None] = FOREVER

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_text("topic", self.topic)
        _set(self, "names", _joint_names(self.names))
        _set(self, "dtype", _number_type(self.dtype, floating=True))


@dataclass(frozen=True)
class TransformField(Field):
    """The pose of `source_frame` in `target_frame`: x, y, z, qx, qy, qz, qw.

    It maps a point in the source frame to the target frame, as tf2's `lookup_transform(target, source)` does. It also
    takes `offsets_s`, `offsets`, `match`, `max_staleness_s` and `clock`, which apply to each moving link on the way.

    Args:
        target_frame: The frame that the pose is given in.
        source_frame: The frame whose pose is wanted.
        topic: Links that move: `tf2_msgs/TFMessage`, or Foxglove's `FrameTransform` or `FrameTransforms`.
        static_topic: Links that hold for the whole recording, however late they are logged.
        dtype: `"float32"` or `"float64"`.
    """

    target_frame: str
    source_frame: str
    _: KW_ONLY
    topic: str = "/tf"
    static_topic: str = "/tf_static"
    dtype: Any = "float32"

    _matches: ClassVar[tuple[str, ...]] = (*Field._matches, "linear")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("target_frame", "source_frame", "topic", "static_topic"):
            _check_text(name, getattr(self, name))
        if self.target_frame.lstrip("/") == self.source_frame.lstrip("/"):
            raise ValueError(f"target_frame and source_frame are both {self.target_frame!r}.")
        _set(self, "dtype", _number_type(self.dtype, floating=True))


@dataclass(frozen=True, init=False)
class ConcatField(Field):
    """Vectors joined end to end, such as two arms and two grippers as one state. An entry is real where all are.

    Args:
        *fields: `NumericField`s, `TrajectoryField`s, `TransformField`s or `ConcatField`s, with the same offsets.
        **shared: `offsets_s`, `offsets`, `match`, `max_staleness_s` or `clock`, set on each of the fields.
    """

    fields: tuple[NumericField | TrajectoryField | TransformField, ...]

    def __init__(self, *fields: NumericField | TrajectoryField | TransformField | ConcatField, **shared: Any) -> None:
        if unknown := set(shared) - set(_SHARED):
            raise TypeError(f"ConcatField has no argument {min(unknown)!r}. It takes {', '.join(_SHARED)}.")
        if not fields:
            raise ValueError("ConcatField needs at least one field.")
        for one in fields:
            if not isinstance(one, NumericField | TrajectoryField | TransformField | ConcatField):
                raise TypeError(
                    f"ConcatField joins NumericFields, TrajectoryFields and TransformFields, as in (a, b), not {one!r}."
                )
        shared = {name: value for name, value in shared.items() if value is not None}
        if offsets := {name: _items(name, shared[name], "numbers") for name in _SHARED[:2] if name in shared}:
            shared |= {"offsets_s": None, "offsets": None, **offsets}
        flat = [part for one in fields for part in (one.fields if isinstance(one, ConcatField) else [one])]
        parts = tuple(replace(part, **shared) for part in flat)
        if len({(part.offsets, offsets_ns(part)) for part in parts}) > 1:
            raise ValueError("The fields of a ConcatField need the same offsets. Give them to the ConcatField itself.")
        _set(self, "fields", parts)
        for name in _SHARED:
            _set(self, name, getattr(parts[0], name))


@dataclass(frozen=True)
class CameraInfoField(Field):
    """A camera's 3×3 intrinsics, as float32, for the pictures of a `VideoField` with the same `resize` and `fit`.

    The centre of the top-left pixel is (0, 0), as in OpenCV. It also takes `offsets_s`, `offsets`, `match`,
    `max_staleness_s` and `clock`, as every field does.

    Args:
        topic: `sensor_msgs/CameraInfo` or Foxglove's `CameraCalibration`.
        resize: `(height, width)`.
        fit: `"stretch"`, `"crop"` or `"pad"`.
        rectified: True gives the left 3×3 of `P`, for rectified pictures, and False gives `K`. None follows the call's
            camera in the same namespace: it is True where that is an `image_rect` topic.
    """

    topic: str
    resize: tuple[int, int] | None = None
    fit: str = "stretch"
    rectified: bool | None = None

    _default_staleness_ns: ClassVar[int | None] = FOREVER

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.rectified, bool | None):
            raise TypeError(f"rectified must be True, False or None, not {self.rectified!r}.")
        _check_text("topic", self.topic)
        _set(self, "resize", VideoOptions(resize=self.resize, fit=self.fit).resize)


@dataclass(frozen=True)
class CustomField(Field):
    """Any value, made from a message by your function.

    It also takes `offsets_s`, `offsets`, `match`, `max_staleness_s` and `clock`. Offsets and windows give lists.

    Args:
        topic: A topic with a schema, or JSON.
        decode: Gets a message as nested dicts, and returns its value, or None to pass it over. It may be called on a
            message any number of times, on any thread. Its exceptions reach you.
        dtype: The type of one value: a `daft.DataType`, an Arrow or NumPy type, or `str`, `int`, `float`, `bool` or
            `bytes`.
        version: Goes into `row_id`. Change it when `decode` changes, so that finished work is not mistaken for new.
    """

    topic: str
    decode: Callable[[Any], Any]
    dtype: Any
    version: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_text("topic", self.topic)
        if not callable(self.decode):
            raise TypeError(f"decode must be a function of one message, not {self.decode!r}.")
        if not isinstance(self.version, str | int | None):
            raise TypeError(f"version must be text or a whole number, not {self.version!r}.")


def offsets_ns(field: Field) -> tuple[int, ...] | None:
    if field.offsets_s is None:
        return None
    offsets = tuple(round(exact("Each of offsets_s", seconds) * SECOND) for seconds in field.offsets_s)
    if max(map(abs, offsets)) > SECOND**2:
        raise ValueError(f"offsets_s is in seconds, and {max(field.offsets_s, key=abs)!r} is over 30 years.")
    return offsets


def stale_by_cadence(field: Field) -> bool:
    return field.max_staleness_s is None and field._default_staleness_ns is None


def staleness_ns(field: Field) -> int:
    """The limit that is known without a look at the messages."""
    if field.max_staleness_s is None:
        return field._default_staleness_ns or FOREVER
    if field.max_staleness_s == math.inf:
        return FOREVER
    return duration_ns("max_staleness_s", field.max_staleness_s, allow_zero=True)


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        quoted = [f'"{choice}"' for choice in choices]
        raise ValueError(f"{name} must be {', '.join(quoted[:-1])} or {quoted[-1]}, not {value!r}.")


def _set(field: Field, name: str, value: object) -> None:
    object.__setattr__(field, name, value)


def _check_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {value!r}.")
    if not value:
        raise ValueError(f"{name} must not be empty.")
    return str(value)


def _items(name: str, values: object, what: str) -> tuple[Any, ...]:
    if isinstance(values, str | bytes | set | frozenset) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list of {what}, not {values!r}.")
    if not (items := tuple(values)):
        raise ValueError(f"{name} must not be empty.")
    return items


def _joint_names(names: Sequence[str] | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    names = tuple(_check_text("Each of names", name) for name in _items("names", names, "joint names"))
    if len(set(names)) < len(names):
        raise ValueError(f"names has a joint twice: {list(names)}.")
    return names


def _number_type(dtype: Any, floating: bool) -> str:
    try:
        kind = np.dtype(dtype)
    except TypeError:
        raise TypeError(f'dtype must be a NumPy type such as "float32", not {dtype!r}.') from None
    if kind.name not in ("float32", "float64") and (floating or kind.kind not in "biu"):
        allowed = "for poses and interpolation" if floating else 'or a type of whole number, or "bool"'
        raise ValueError(f'dtype must be "float32" or "float64" {allowed}, not {dtype!r}.')
    return kind.name
