"""`CameraInfoField`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daft_mcap.messages import Decoder, FieldPath
from daft_mcap.samples.bound import Bound, timing_identity
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.fields import CameraInfoField
from daft_mcap.samples.selects import Select
from daft_mcap.samples.streams import Decoded, Key, Readings
from daft_mcap.samples.survey import Survey
from daft_mcap.samples.wanted import Request, Wanted
from daft_mcap.video.options import Framing

# sensor_msgs/CameraInfo calibrates the whole sensor. A picture is its region of interest, binned.
_REGION = ("roi.x_offset", "roi.y_offset", "roi.width", "roi.height", "binning_x", "binning_y")


@dataclass(frozen=True)
class _Calibration:
    framing: Framing

    def paths(self, decoder: Decoder) -> list[FieldPath]:
        names = decoder.schema.names
        if not {"width", "height"} <= set(names) or not {"k", "K"} & set(names):
            raise ValueError(
                "the messages are not calibrations, such as sensor_msgs/CameraInfo or foxglove.CameraCalibration. "
                f"They have: {', '.join(names)}."
            )
        selects = self._selects(names)
        for select in selects:
            select.check(decoder.schema)
        return [select.path for select in selects]

    def parse(self, decoded: Decoded) -> Mapping[Key, Readings]:
        messages = decoded.batch.to_struct_array()
        matrix, *sizes = (select.take(messages) for select in self._selects(decoded.schema.names))
        whole = matrix.valid & (matrix.counts == 9)
        numbers = np.zeros((len(messages), 9 + 2 + len(_REGION)))
        numbers[whole, :9] = matrix.rows(whole).flat.reshape(-1, 9)
        numbers[:, 9 : 9 + len(sizes)] = np.stack([size.flat for size in sizes], 1)
        sound = np.isfinite(numbers).all(1) & (numbers[:, 0] != 0)
        if self.framing.resize:
            sound &= (numbers[:, 9:11] > 0).all(1)
        if not sound.all():
            message = f"a calibration on {decoded.channel.topic} is empty, as from a camera that was never calibrated."
            decoded.warn("empty calibration", f"{message} Such messages are left out.")
        distinct, places = np.unique(numbers[sound], axis=0, return_inverse=True)
        adjusted = np.array([self._adjusted(one) for one in distinct], np.float32).reshape(-1, 3, 3)
        return {None: Readings(np.flatnonzero(sound), adjusted[places.reshape(-1)])}

    def _selects(self, names: list[str]) -> list[Select]:
        region = _REGION if {"roi", "binning_x", "binning_y"} <= set(names) else ()
        return [Select.parse(text) for text in ("k" if "k" in names else "K", "width", "height", *region)]

    def _adjusted(self, numbers: np.ndarray) -> np.ndarray:
        matrix, (full, corner, region, binning) = numbers[:9].reshape(3, 3), numbers[9:].reshape(4, 2)
        binning = np.maximum(binning, 1)
        matrix = _rescaling(1 / binning, -corner / binning) @ matrix
        if self.framing.resize:
            size = np.maximum((region if region.all() else full) // binning, 1)
            placement = self.framing.place((int(size[1]), int(size[0])))
            matrix = _rescaling(placement.scaled[::-1] / size, np.array(placement.offset[::-1])) @ matrix
        return matrix


def _rescaling(scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Both are (x, y). A picture is scaled about its outer corner, which is half a pixel from the first centre."""
    shift = shift + (scale - 1) / 2
    return np.array([[scale[0], 0, shift[0]], [0, scale[1], shift[1]], [0, 0, 1]])


class Intrinsics(Bound):
    dtype = "float32"
    shape = (3, 3)

    def __init__(self, field: CameraInfoField, clock: Clock, survey: Survey) -> None:
        topic, framing = survey.topic(field.topic), Framing(field.resize, field.fit)
        self.field, self.topics = field, frozenset([topic])
        self._stream = survey.stream(topic, clock, _Calibration(framing), floating=True, latched=True)
        self.identity = {
            "field": "camera_info",
            "topic": topic,
            "resize": field.resize and [*field.resize, field.fit],
            **timing_identity(field, clock),
        }

    def resolve(self, request: Request, axes: tuple[int, ...]) -> Entries:
        return Entries.held(Wanted.of(self.field, request).find(self._stream, (3, 3), self.dtype), axes)
