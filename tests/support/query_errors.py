"""Queries that fail while they run, each by another route. For either runner."""

from pathlib import Path

import daft
from daft import col
from daft.exceptions import DaftCoreException
from mcap.reader import make_reader

import daft_mcap as dm
from tests.support.recordings import SECOND, T0, write
from tests.support.robot_topics import joints

TOPIC = "/joints"


def damage_a_chunk(path, number=-2):
    """The summary stays sound, so only reading the chunk finds it."""
    with open(path, "r+b") as file:
        chunk = make_reader(file).get_summary().chunk_indexes[number]
        file.seek(chunk.chunk_start_offset + chunk.chunk_length - chunk.compressed_size)
        file.write(b"\xff" * 8)


def damaged_recording(path):
    write(path, joints(TOPIC, [(T0 + n * SECOND // 50, {"lift": n}) for n in range(200)]), chunk_size=2000)
    damage_a_chunk(path)
    return str(path)


def _in_a_udf(path):
    @daft.func.batch(return_dtype=daft.DataType.int64())
    def refuse(numbers):
        raise dm.McapError("this is damaged.", path=path)

    return daft.from_pydict({"n": [1]}).select(refuse(col("n"))).collect()


_FIELDS = {"state": dm.NumericField(TOPIC, "position")}
ROUTES = {
    "collect": lambda path: dm.read(path).collect(),
    "to_pydict": lambda path: dm.read_topic(path, TOPIC, sample_messages=1).to_pydict(),
    "show": lambda path: dm.read(path).show(200),
    "iter_rows": lambda path: list(dm.read_samples(path, _FIELDS, 10).iter_rows()),
    "aggregate": lambda path: dm.read(path).groupby("topic").agg(col("data").count()).collect(),
    "compute_stats": lambda path: dm.compute_stats(path, _FIELDS, 10),
    "write_webdataset": lambda path: dm.write_webdataset(
        dm.read_samples(path, _FIELDS, 10), Path(path).with_suffix(".shards"), {"state.npy": "state"}
    ),
    "udf": _in_a_udf,
}


def caught(route, path):
    """The error's path and message, and whether it is Daft's too."""
    try:
        ROUTES[route](path)
    except dm.McapError as error:
        return error.path, str(error), isinstance(error, DaftCoreException)
    raise AssertionError(f"{route} raised nothing")
