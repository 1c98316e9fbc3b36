"""The pose that a message holds, as a struct, as 7 numbers or as a 4×4 matrix."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from daft_mcap.container import Channel
from daft_mcap.errors import McapError
from daft_mcap.messages import Decoder, FieldPath, schema_of
from daft_mcap.samples.parsing.selects import Ragged, Select, Step, element_type
from daft_mcap.samples.parsing.transform_links import LINK, frame_codes
from daft_mcap.samples.rotations import read_poses
from daft_mcap.samples.streams import DecodedMessages, Key, Readings

_HALVES = (("position", "orientation"), ("translation", "rotation"), ("position", "rotation"))
_WRAPPERS = ("pose", "transform")
_FRAMES = (("header", "frame_id"), ("parent_frame_id",), ("frame_id",))
_LAST_ROW = np.array([0.0, 0.0, 0.0, 1.0])
# A matrix that was printed with three decimals is still a rotation.
_TOLERANCE = 0.01


@dataclass(frozen=True)
class _PosePaths:
    """`numbers` are joined in turn. `named` says that each is one of x, y, z, qx, qy, qz, qw."""

    numbers: tuple[Select, ...]
    named: bool
    frame: Select | None

    @staticmethod
    def of(selects: tuple[Select, ...], schema: pa.Schema) -> _PosePaths:
        message, first = pa.struct(schema), selects[0]
        # The default also finds the pose of a Pose, a Transform or a TransformStamped, which have no such member.
        steps = () if first.steps == ("pose",) and "pose" not in schema.names else first.steps
        halves = _halves(message, steps) if len(selects) == 1 else tuple(one.steps for one in selects)
        if halves and len(halves) == 2:
            axes = [(*half, axis) for half, own in zip(halves, ("xyz", "xyzw"), strict=True) for axis in own]
            named = all(_type_at(message, one) is not None for one in axes)
            selects = tuple(Select(first.text, one) for one in (axes if named else halves))
        for select in selects:
            if members := select.check(schema):
                raise ValueError(
                    f"{select.text!r} is not a pose: it has {', '.join(members)}. Select a struct with a position and "
                    'an orientation, 7 numbers, a 4×4 matrix, or two parts, as in ["position", "quaternion"].'
                )
        above = selects[0].steps
        frames = ((*above[:depth], *name) for depth in reversed(range(len(above))) for name in _FRAMES)
        frame = next((Select("frame", one) for one in frames if _type_at(message, one) == pa.large_string()), None)
        return _PosePaths(selects, len(selects) == 7 and len(halves or ()) == 2, frame)

    def take(self, decoded: DecodedMessages) -> Ragged:
        """Of the messages that have a pose, `valid` is true."""
        messages = decoded.batch.to_struct_array()
        parts = [select.take(messages) for select in self.numbers]
        numbers = Ragged.join(parts)
        if self.named and decoded.channel.message_encoding != "json":
            # Protobuf and FlatBuffers leave out what is zero.
            return Ragged(numbers.flat, numbers.counts, np.any([part.valid for part in parts[3:]], 0))
        return Ragged(numbers.flat, numbers.counts, numbers.valid & (numbers.counts > 0))


def _type_at(kind: pa.DataType, steps: tuple[Step, ...]) -> pa.DataType | None:
    for step in steps:
        if isinstance(step, int):
            kind = element_type(kind)
        elif isinstance(step, str) and pa.types.is_struct(kind) and step in kind.names:
            kind = kind.field(step).type
        else:
            return None
        if kind is None:
            return None
    return kind


def _halves(message: pa.DataType, steps: tuple[Step, ...]) -> tuple[tuple[Step, ...], ...] | None:
    """The position and the rotation of a struct, or of one inside it, as in `Odometry`."""
    if (kind := _type_at(message, steps)) is None or not pa.types.is_struct(kind):
        return None
    if halves := next((pair for pair in _HALVES if set(pair) <= set(kind.names)), None):
        return tuple((*steps, half) for half in halves)
    return next(filter(None, (_halves(message, (*steps, name)) for name in _WRAPPERS)), None)


@dataclass(frozen=True)
class Poses:
    """The one key None, with a `LINK` for each message: its pose, and the frame that it is given in, or ""."""

    selects: tuple[Select, ...]
    by_column: bool = False
    """How a matrix with no translation is read. Any other shows its order by where 0, 0, 0, 1 stands."""
    _by_schema: dict[Channel, _PosePaths] = field(default_factory=dict, compare=False, repr=False)

    def paths(self, decoder: Decoder) -> list[FieldPath]:
        paths = self._paths_in(decoder.channel, decoder.schema)
        return [select.path for select in (*paths.numbers, paths.frame) if select]

    def check(self, decoded: DecodedMessages) -> bool:
        """Raises ValueError unless some of the messages hold poses. True where they are matrices, column by column."""
        numbers = self._paths_in(decoded.channel, decoded.schema).take(decoded)
        if len(counts := numbers.counts[numbers.valid]) and not np.isin(counts, (7, 16)).any():
            raise ValueError(f"{decoded.recording.path}: {self._wrong_count(decoded, counts[0])}")
        if not len(matrices := numbers.rows(numbers.valid & (numbers.counts == 16)).flat.reshape(-1, 4, 4)):
            return False
        if matrices.any() and not _from_matrices(matrices, False)[:, 3:].any():
            raise ValueError(
                f"{decoded.recording.path}: the 16 numbers of {self._what(decoded)} are not a rotation and a "
                "translation over 0, 0, 0, 1. NumericField reads them as they are."
            )
        by_row, by_column = _orders(matrices)
        return bool(by_column.sum() > by_row.sum())

    def parse(self, decoded: DecodedMessages) -> Mapping[Key, Readings]:
        paths = self._paths_in(decoded.channel, decoded.schema)
        numbers = paths.take(decoded)
        poses = np.zeros((len(numbers.counts), 7))
        for count in set(numbers.counts[numbers.valid].tolist()):
            own = numbers.valid & (numbers.counts == count)
            given = numbers.rows(own).matrix()
            if count in (7, 16):
                poses[own] = given if count == 7 else _from_matrices(given.reshape(-1, 4, 4), self.by_column)
            else:
                recording = decoded.recording
                error = McapError(self._wrong_count(decoded, count), path=recording.path)
                recording.settings.skip_or_raise(recording.path, self._what(decoded), error, "It is left out")
        norms = np.linalg.norm(poses[:, 3:], axis=1)
        sound = np.isfinite(poses).all(1) & (norms > 0)
        if (numbers.valid & ~sound).any():
            message = f"a pose on {decoded.channel.topic} has NaN, or a rotation that is none, such as all zeros."
            decoded.warn("unsound poses", f"{message} Such poses are left out.")
        if not len(rows := np.flatnonzero(sound)):
            return {}
        poses, links = poses[rows], np.empty(len(rows), LINK)
        poses[:, 3:] /= norms[rows, None]
        links["pose"], links["parent"] = poses, ""
        if paths.frame is not None:
            frames = paths.frame.take(decoded.batch.to_struct_array())
            codes, names = frame_codes(frames.flat)
            links["parent"] = names[codes[np.cumsum(frames.counts)[rows] - 1]]
        return {None: Readings(rows, links)}

    def _paths_in(self, channel: Channel, schema: pa.Schema) -> _PosePaths:
        if (key := schema_of(channel)) not in self._by_schema:
            self._by_schema[key] = _PosePaths.of(self.selects, schema)
        return self._by_schema[key]

    def _what(self, decoded: DecodedMessages) -> str:
        return f"{' and '.join(repr(select.text) for select in self.selects)} on {decoded.channel.topic}"

    def _wrong_count(self, decoded: DecodedMessages, count: int) -> str:
        return (
            f"{self._what(decoded)} has {count} numbers, and a pose has 7 (x, y, z, qx, qy, qz, qw) or 16 (a 4×4 "
            'matrix). Select a slice, such as "data[0:7]", or use a NumericField.'
        )


def _orders(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each could be written row by row, and column by column."""
    return (np.abs(matrices[:, 3] - _LAST_ROW) < 1e-6).all(1), (np.abs(matrices[:, :, 3] - _LAST_ROW) < 1e-6).all(1)


def _from_matrices(matrices: np.ndarray, by_column: bool) -> np.ndarray:
    """Zeros for a matrix that is not rigid."""
    rows, columns = _orders(matrices)
    matrices = np.where((columns & (by_column | ~rows))[:, None, None], matrices.swapaxes(1, 2), matrices)
    turns, poses = matrices[:, :3, :3].astype(np.float64), np.zeros((len(matrices), 7))
    with np.errstate(invalid="ignore", over="ignore"):
        rigid = (np.abs(turns @ turns.swapaxes(1, 2) - np.eye(3)) < _TOLERANCE).all((1, 2))
        rigid &= (rows | columns) & (np.linalg.det(turns) > 0)
    # Two rows settle the rotation, and spare a singular value decomposition of each matrix.
    poses[rigid] = read_poses(np.hstack([matrices[rigid, :3, 3], turns[rigid, :2].reshape(-1, 6)]), "rot6d")
    return poses
