"""A small topic is read alone out of uncompressed chunks."""

import random
import struct
from pathlib import Path

import daft
import numpy as np
import pytest
import zstandard
from daft import col

import daft_mcap as dm
from daft_mcap.container import Reader, Settings, locate, open_recording
from daft_mcap.container.message_index import indexed_times
from daft_mcap.runtime import cache
from daft_mcap.storage.local import LocalFile
from daft_mcap.work import measure
from tests.support.pictures import number_of, numbered
from tests.support.recordings import (
    CAMERA,
    SECOND,
    T0,
    Topic,
    blobs,
    camera,
    cdr,
    chunks_of,
    message_tuples,
    oracle_messages,
    time_of,
    write,
)
from tests.support.robot_topics import joints, json_topic
from tests.support.web_server import WebServer

AS_ROSBAG2 = {"compression": "NONE", "enable_crcs": False, "chunk_size": 768 << 10}
STATE = {"state": dm.NumericField("/joints", "position")}


def topics():
    steps = [(T0 + n * SECOND // 10, {"lift": float(n)}) for n in range(80)]
    return (
        blobs("/lidar", 80, SECOND // 10, size=250_000),
        joints("/joints", steps),
        json_topic("/status", [(time, at) for time, at in steps[::4]]),
        camera(numbered("h264", 40), fps=5),
    )


def forget():
    for name in ("local_chunks", "remote_chunks", "chunk_spans", "cadences", "camera_recordings"):
        cache(name).clear()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("partial")
    write(folder / "plain.mcap", *topics(), **AS_ROSBAG2)
    write(folder / "checked.mcap", *topics(), **AS_ROSBAG2 | {"enable_crcs": True})
    return folder


@pytest.fixture
def reads(monkeypatch):
    """The length of each read of a local file."""
    lengths, read = [], LocalFile.read
    monkeypatch.setattr(LocalFile, "read", lambda *arguments: lengths.append(arguments[2]) or read(*arguments))
    forget()
    return lengths


def opened(path):
    return open_recording(locate(str(path), Settings())[0], Settings())


def found_in(path, *names):
    recording = opened(path)
    messages = Reader(recording).between(recording.channel_ids(names), 0, 2 * T0)
    rows = zip(messages.rows.tolist(), messages.views(), strict=True)
    return [(recording.channels[row[7]].topic, row[0], row[1], row[6], bytes(data)) for row, data in rows]


def written(path, *names):
    return [message for message in oracle_messages(path) if message[0] in names]


def frames(path, **options):
    rows = daft.from_pydict({"path": [path] * 8, "time": [time_of(number, 5) for number in range(0, 40, 5)]})
    found = rows.select(dm.decode_frame(col("path"), col("time"), CAMERA, **options).alias("frame"))
    return [number_of(frame) for frame in found.to_pydict()["frame"]]


def from_dataset(kind, path, **options):
    import daft_mcap.torch

    dataset = getattr(daft_mcap.torch, kind)(path, STATE, 10, **options)
    samples = [dataset[at] for at in range(len(dataset))] if kind == "McapMapDataset" else dataset
    return sorted(sample["state"].item() for sample in samples)


ROUTES = {
    "read": (
        lambda path, **options: dm.read(path, ["/joints"], **options).to_pydict()["log_time"],
        [T0 + n * SECOND // 10 for n in range(80)],
    ),
    "windows": (
        lambda path, **options: [
            *map(len, dm.read(path, ["/joints"], dm.WindowSpec(1), **options).to_pydict()["data"])
        ],
        [10] * 8,
    ),
    "read_topic": (
        lambda path, **options: dm.read_topic(path, "/joints", **options).to_pydict()["position"],
        [[n] for n in range(80)],
    ),
    "read_topic of JSON": (
        lambda path, **options: dm.read_topic(path, "/status", **options).to_pydict()["lift"],
        list(range(0, 80, 4)),
    ),
    "read_samples": (
        lambda path, **options: np.ravel(dm.read_samples(path, STATE, 10, **options).to_pydict()["state"]).tolist(),
        list(range(80)),
    ),
    "map": (lambda path, **options: from_dataset("McapMapDataset", path, **options), list(range(80))),
    "iterable": (lambda path, **options: from_dataset("McapIterableDataset", path, **options), list(range(80))),
    "decode_frame": (frames, list(range(0, 40, 5))),
}


@pytest.mark.parametrize(("route", "expected"), ROUTES.values(), ids=ROUTES)
def test_a_small_topic_costs_under_a_tenth_of_the_file(folder, reads, route, expected):
    size = (folder / "plain.mcap").stat().st_size
    assert route(str(folder / "plain.mcap")) == expected
    assert sum(reads) < size / 10
    reads.clear()
    assert route(str(folder / "checked.mcap"), limits=dm.Limits(check_every_crc=False)) == expected
    assert sum(reads) < size / 10
    with WebServer(folder) as server:
        assert route(f"{server.url}/plain.mcap") == expected
        assert server.bytes_sent < size / 10
        assert len(server.requests) < size / (100 << 10)


def test_rows_and_their_ids_are_those_of_whole_chunks(folder, reads):
    with measure() as work:
        alone = dm.read(folder / "plain.mcap", ["/joints", "/status"]).to_pylist()
    assert work["chunks in part"] >= len(chunks_of(folder / "plain.mcap")) - 1
    everything = dm.read(folder / "plain.mcap").where(col("topic").is_in(["/joints", "/status"]))
    assert alone == everything.to_pylist()
    assert message_tuples(everything) == written(folder / "plain.mcap", "/joints", "/status")


@pytest.mark.filterwarnings("ignore::daft_mcap.McapWarning")
def test_by_default_a_chunk_that_has_a_crc_is_still_checked(folder, tmp_path):
    data = bytearray((folder / "checked.mcap").read_bytes())
    data[data.index(struct.pack("<d", 41.0)) + 6] ^= 1
    (path := tmp_path / "x.mcap").write_bytes(data)
    with pytest.raises(dm.McapError, match="CRC does not match"):
        list(dm.iter_windows(path, ["/joints"]))
    assert 70 < len(list(dm.iter_windows(path, ["/joints"], on_error="skip"))) < 80
    with pytest.raises(TypeError, match="check_every_crc must be True or False"):
        dm.Limits(check_every_crc="no")


def crowded(path, rng):
    """Indexes take a tenth of this file. The wanted messages vary in size, and some are compressed one by one."""
    payloads = [cdr(rng.randbytes(rng.choice([0, 20, 2000]))) for _ in range(24)]
    rare = [(T0 + n * SECOND // 4, zstandard.compress(data) if n % 5 == 0 else data) for n, data in enumerate(payloads)]
    rare = Topic("/rare", rare, "std_msgs/msg/String", "cdr")
    write(path, blobs("/imu", 12_000, SECOND // 2000, size=100), rare, **AS_ROSBAG2 | {"chunk_size": 200_000})
    return payloads


def test_among_many_small_messages_only_the_topics_own_indexes_are_read(tmp_path, reads):
    payloads = crowded(path := tmp_path / "x.mcap", random.Random(0))
    recording = opened(path)
    reads.clear()
    ids = recording.channel_ids(["/rare"])
    assert list(map(bytes, Reader(recording).between(ids, 0, 2 * T0).views())) == payloads
    assert sum(reads) < path.stat().st_size / 20
    reads.clear()
    times = indexed_times(recording, range(len(recording.chunks)), ids)
    assert [time for own in times.values() for one in own.values() for time in one] == [
        message[1] for message in written(path, "/rare")
    ]
    assert sum(reads) < 1000


@pytest.mark.parametrize("seed", range(12))
def test_any_layout_gives_the_messages_that_were_written(tmp_path, seed):
    rng = random.Random(seed)

    def topic(name, count, most):
        return Topic(name, [(T0 + rng.randrange(50), rng.randbytes(rng.randrange(most)), n) for n in range(count)])

    small = topic("/a", rng.choice([1, 30, 300]), rng.choice([1, 40, 900])), topic("/b", 20, 60)
    others = topic("/large", 20, 100_000), topic("/many", rng.choice([0, 3000]), 9)
    options = AS_ROSBAG2 | {"chunk_size": 200_000, "order": lambda all_: rng.sample(all_, len(all_))}
    path = write(tmp_path / "x.mcap", *small, *others, **options)
    with measure() as work:
        for names in (["/b"], ["/a"], ["/a", "/b"]):
            assert found_in(path, *names) == written(path, *names)
    assert work["chunks in part"]


@pytest.mark.parametrize("all_indexes", [True, False])
def test_a_changed_byte_of_an_index_or_a_head_gives_what_the_whole_chunk_gives(tmp_path, monkeypatch, all_indexes):
    monkeypatch.setattr("daft_mcap.container.message_index._LARGE_FILE_BYTES", 1 << 30 if all_indexes else 0)
    many, rare = blobs("/many", 200, SECOND // 100, size=200), blobs("/rare", 6, SECOND // 3)
    path = Path(write(tmp_path / "x.mcap", many, rare, **AS_ROSBAG2 | {"chunk_size": 25_000}))
    sound, chunk, expected = path.read_bytes(), chunks_of(path)[1], written(path, "/rare")
    index = chunk.message_index_offsets[2]
    message = chunk.chunk_start_offset + 49 + int.from_bytes(sound[index + 23 : index + 31], "little")

    def outcome():
        forget()
        try:
            return found_in(path, "/rare")
        except dm.McapError as error:
            return str(error)

    with measure() as work:
        assert (outcome(), work["chunks"]) == (expected, 0)
    assert work["chunks in part"] == 2
    for start, length in (index, 47), (chunk.chunk_start_offset, 49), (message, 31):
        for at in range(start, start + length):
            path.write_bytes(sound[:at] + bytes([sound[at] ^ 16]) + sound[at + 1 :])
            in_part = outcome()
            with monkeypatch.context() as patched:
                patched.setattr("daft_mcap.container.reader.read_in_part", lambda *_: {})
                assert in_part == outcome()
            assert start != index or in_part == expected


def test_a_large_topic_is_read_in_whole_chunks_after_one_look_at_the_indexes(folder, reads):
    recording = opened(folder / "plain.mcap")
    reads.clear()
    assert len(Reader(recording).between(recording.channel_ids(["/lidar"]), 0, 2 * T0)) == 80
    assert len(reads) <= len(recording.chunks) + 6


def test_a_reader_that_expects_other_topics_reads_each_chunk_for_all_at_once(folder, reads):
    recording = opened(folder / "plain.mcap")
    reader = Reader(recording)
    reader.expect(recording.channel_ids(["/joints", "/status"]))
    assert len(reader.between(recording.channel_ids(["/joints"]), 0, 2 * T0)) == 80
    reads.clear()
    assert (len(reader.between(recording.channel_ids(["/status"]), 0, 2 * T0)), reads) == (20, [])
    assert len(reader.between(recording.channel_ids(["/lidar", "/joints"]), 0, 2 * T0)) == 160
