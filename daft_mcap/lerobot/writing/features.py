"""How the fields of a call become a dataset's features."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from daft_mcap.dataframe.sample_columns import custom_type
from daft_mcap.errors import McapError
from daft_mcap.lerobot.info import LANGUAGE_TYPES, OWN_COLUMNS
from daft_mcap.samples.dtypes import is_number, numpy_dtype
from daft_mcap.samples.fields import Field, ValueType
from daft_mcap.samples.sampler import Sampler
from daft_mcap.timeline.slots import Rate
from daft_mcap.video.encode import VideoEncoding

TASK = "task"
_USUAL_KEYS = {"state": "observation.state", "actions": "action"}


@dataclass(frozen=True)
class FeatureColumn:
    """A feature to be written. `shape` is that of one frame's value, with `(1,)` for a single one."""

    dtype: str
    shape: tuple[int, ...]
    names: Any = None

    def to_arrow(self, values: np.ndarray) -> pa.Array:
        if self.dtype == "string":
            return pa.array(values.reshape(-1), pa.string())
        array = pa.array(values.reshape(-1))
        if len(self.shape) == 1:
            return array if self.shape == (1,) else pa.FixedSizeListArray.from_arrays(array, self.shape[0])
        for side in reversed(self.shape):
            array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, side, dtype=np.int32), array)
        return array


TEXT = FeatureColumn("string", (1,))


@dataclass(frozen=True)
class DatasetSchema:
    """What a dataset's episodes share. `extras` are further entries of `meta/info.json`."""

    columns: dict[str, FeatureColumn]
    fps: Fraction
    encoding: VideoEncoding
    extras: dict[str, Any]

    @property
    def rate(self) -> Rate:
        return Rate.of("fps", float(self.fps))

    @property
    def videos(self) -> list[str]:
        return [key for key, column in self.columns.items() if column.dtype == "video"]


def keyed(fields: Mapping[str, Field]) -> dict[str, Field]:
    """By the names that LeRobot's policies look for. A name with a dot is taken as it is."""
    found: dict[str, Field] = {}
    for name, field in fields.items():
        is_camera = field.value_type is ValueType.PICTURES
        key = f"observation.images.{name}" if is_camera and "." not in name else _USUAL_KEYS.get(name, name)
        if key in (*OWN_COLUMNS, TASK) or not re.fullmatch(r"\w[\w.-]*", key):
            raise ValueError(
                f"A LeRobot feature cannot be named {name!r}. Use letters, digits, _, - and dots, and none of "
                f"{', '.join(OWN_COLUMNS)} or task. The task's text has the argument task=."
            )
        if key in LANGUAGE_TYPES:
            raise ValueError(f"LeRobot keeps the name {key} for its own annotations. Rename the field.")
        if key in found:
            raise ValueError(f"Two fields would both be the feature {key}. Rename {name!r}.")
        if field.value_type is not ValueType.NUMBERS and len(field.offsets or field.offsets_s or ()) > 1:
            raise ValueError(
                f"The field {name!r} has several offsets, and a LeRobot frame holds one such value. Leave them out, "
                "and pass delta_timestamps when the dataset is loaded."
            )
        found[key] = field
    return found


def column_of(key: str, sampler: Sampler, path: str) -> FeatureColumn:
    """`path` is the call's first recording."""
    bound = sampler.fields[key]
    if bound.field.value_type is ValueType.OBJECTS:
        return FeatureColumn(_custom_dtype(key, bound.object_type), (1,))
    if bound.shape is None or not all(bound.shape):
        raise McapError(
            f"{', '.join(sorted(bound.topics))} gives {key} no value of a fixed size, which LeRobot needs. "
            'Select a slice, such as "position[0:6]", or leave the field out.',
            path=path,
        )
    if key not in sampler.cameras:
        axes = () if bound.axes == (1,) else bound.axes
        return FeatureColumn(bound.dtype, (*axes, *bound.shape), None if axes else bound.names)
    if not sampler.cameras[key].kind.is_visible:
        raise ValueError(
            f"{key} holds depth or other measurements, which cannot be written as video. Leave the field out."
        )
    height, width = bound.shape[:2]
    if height % 2 or width % 2:
        raise ValueError(
            f"{key} is {height}×{width}, and 4:2:0 video needs even sides. "
            f"Give its field resize=({height + height % 2}, {width + width % 2})."
        )
    return FeatureColumn("video", (height, width, 3), ("height", "width", "channels"))


def _custom_dtype(key: str, dtype: Any) -> str:
    # LeRobot's policies take float32.
    kind = pa.float32() if dtype is float else custom_type(key, dtype).to_arrow_dtype()
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return "string"
    if is_number(kind):
        return numpy_dtype(kind).name
    raise ValueError(f"{key} has the dtype {kind}. In a LeRobot dataset a CustomField gives text or one number.")
