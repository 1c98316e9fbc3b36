"""The contenders of the typed-message suite. Each reads a tiny file first, so that start-up is not timed."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from benchmarking.typed_workloads import TOPIC, pose_class

_HEADER = ["header.stamp.sec", "header.stamp.nanosec", "header.frame_id"]
_VECTORS = {"orientation": "xyzw", "angular_velocity": "xyz", "linear_acceleration": "xyz"}
_POSE = ["timestamp.seconds", "timestamp.nanos", "frame_id", "position.x", "position.y", "position.z"]
_POSE += [f"orientation.{axis}" for axis in "xyzw"]
_FIELDS = {
    "JointState": [*_HEADER, "name", "position", "velocity", "effort"],
    "Imu": [
        *_HEADER,
        *(f"{name}_covariance" for name in _VECTORS),
        *(f"{name}.{axis}" for name, axes in _VECTORS.items() for axis in axes),
    ],
    "Protobuf": _POSE,
    "JSON": _POSE,
}


def _fields(workload: str) -> list[str]:
    return _FIELDS[workload.split()[0]]


def _warmed(read: Callable[[str], list[float]], path: str, tiny: str) -> Callable[[], list[float]]:
    read(tiny)
    return lambda: read(path)


def _digest(last_column: Any) -> list[float]:
    """The count of rows, and the sum of the last field."""
    if isinstance(last_column[0], float):
        return [len(last_column), float(np.sum(last_column))]
    return [len(last_column), float(np.concatenate(last_column).sum())]


def _arrow_digest(table: Any, workload: str) -> list[float]:
    import pyarrow.compute as pc

    top, *inner = _fields(workload)[-1].split(".")
    return [len(table), pc.sum(pc.struct_field(table[top], inner) if inner else pc.list_flatten(table[top])).as_py()]


def agree(outputs: Iterable[list[float]]) -> bool:
    (count, total), *others = outputs
    return all(other[0] == count and math.isclose(other[1], total) for other in others)


def _columns(rows: Iterable[tuple[Any, ...]]) -> list[float]:
    """The peers stop at a tuple for each field: turning those into arrays would only cost them more."""
    return _digest(list(zip(*rows, strict=True))[-1])


def _json_rows(payloads: Iterable[bytes]) -> Iterator[tuple[Any, ...]]:
    for payload in payloads:
        pose = json.loads(payload)
        yield *pose["timestamp"].values(), pose["frame_id"], *pose["position"].values(), *pose["orientation"].values()


def ours(workload: str, path: str, tiny: str) -> Callable[[], list[float]]:
    import daft_mcap as dm

    return _warmed(lambda path: _arrow_digest(dm.read_topic(path, TOPIC).to_arrow(), workload), path, tiny)


def with_rosbags(workload: str, path: str, tiny: str) -> Callable[[], list[float]]:
    from rosbags.highlevel import AnyReader

    get = attrgetter(*_fields(workload))

    def read(path: str) -> list[float]:
        with AnyReader([Path(path)]) as reader:
            return _columns(get(reader.deserialize(data, one.msgtype)) for one, _, data in reader.messages())

    return _warmed(read, path, tiny)


def with_mcap(workload: str, path: str, tiny: str) -> Callable[[], list[float]]:
    from mcap.reader import make_reader
    from mcap_protobuf.decoder import DecoderFactory as Protobuf
    from mcap_ros2.decoder import DecoderFactory as Ros2

    get = attrgetter(*_fields(workload))

    def read(path: str) -> list[float]:
        with open(path, "rb") as file:
            reader = make_reader(file, decoder_factories=[Ros2(), Protobuf()])
            if workload == "JSON":
                return _columns(_json_rows(message.data for _, _, message in reader.iter_messages()))
            return _columns(get(message) for _, _, _, message in reader.iter_decoded_messages())

    return _warmed(read, path, tiny)


def in_memory(workload: str, path: str, library: bool) -> Callable[[], list[float]]:
    """Decoding alone, of payloads that are already read."""
    from mcap.reader import make_reader

    with open(path, "rb") as file:
        records = [(schema, one, message.data) for schema, one, message in make_reader(file).iter_messages()]
    (schema, one, _), payloads = records[0], [record[2] for record in records]
    del records
    if library:
        get, parse = attrgetter(*_POSE), pose_class().FromString
        return lambda: _columns(_json_rows(payloads) if workload == "JSON" else map(get, map(parse, payloads)))

    import pyarrow as pa

    from daft_mcap import Limits
    from daft_mcap.container import Channel
    from daft_mcap.messages import open_decoder

    array = pa.array(payloads, pa.large_binary())
    channel = Channel(1, TOPIC, one.message_encoding, schema.name, schema.encoding, schema.data)
    decoder = open_decoder(channel, Limits(), array[:10])
    _arrow_digest(decoder.decode(array[:10]), workload)
    return lambda: _arrow_digest(decoder.decode(array), workload)
