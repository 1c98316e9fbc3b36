"""Writes recordings with the `mcap` package, and reads them back with it."""

import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from mcap.reader import NonSeekingReader, make_reader
from mcap.writer import CompressionType, Writer

SECOND = 10**9
T0 = 1_700_000_000 * SECOND
"""A multiple of 1 s and of 3.2 s."""
CAMERA = "/camera"


@dataclass(eq=False)
class Topic:
    """One channel. Messages are `(log_time, payload)` or `(log_time, payload, sequence)`, written in this order."""

    name: str
    messages: list = field(default_factory=list)
    schema: str | None = "test/Blob"
    encoding: str = "blob"
    schema_data: bytes = b""
    schema_encoding: str = "text"


def write(path, *topics, order=None, chunk_size=4096, compression="ZSTD", metadata=(), attachments=(), **options):
    """Topics are interleaved by time, each in its own order. `order` rearranges the resulting list."""
    entries = []
    for topic in topics:
        reached = np.maximum.accumulate(np.array([message[0] for message in topic.messages], np.uint64)).tolist()
        entries += [(when, topic, message) for when, message in zip(reached, topic.messages, strict=True)]
    entries.sort(key=lambda entry: entry[0])
    with open(path, "wb") as stream:
        writer = Writer(stream, chunk_size=chunk_size, compression=CompressionType[compression], **options)
        writer.start()
        ids = {}
        for topic in topics:
            schema = (
                writer.register_schema(topic.schema, topic.schema_encoding, topic.schema_data) if topic.schema else 0
            )
            ids[topic] = writer.register_channel(topic.name, topic.encoding, schema)
        for _, topic, (log_time, payload, *sequence) in order(entries) if order else entries:
            writer.add_message(ids[topic], log_time, payload, max(log_time - 5, 0), *sequence)
        for name, values in metadata:
            writer.add_metadata(name, values)
        for name, media_type, log_time, data in attachments:
            writer.add_attachment(0, log_time, name, media_type, data)
        writer.finish()
    return str(path)


def blobs(name, count, period=SECOND // 100, start=T0, size=24):
    return Topic(name, [(start + n * period, f"{name}{n}".encode().ljust(size, b"."), n) for n in range(count)])


def time_of(number, fps=30):
    return T0 + -(-number * SECOND // fps)


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def proto(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def compressed_video(data, time=T0, name="h264"):
    stamp = proto(1, time // SECOND) + proto(2, time % SECOND)
    return proto(1, stamp) + proto(2, b"cam") + proto(3, data) + proto(4, name.encode())


def cdr(*values, big=False):
    """Strings, bytes, and `(struct code, number)` pairs."""
    order, body = ">" if big else "<", b""
    for value in values:
        data = value.encode() + b"\0" if isinstance(value, str) else value if isinstance(value, bytes) else b""
        code, number = value if isinstance(value, tuple) else ("I", len(data))
        body += b"\0" * (-len(body) % struct.calcsize(code)) + struct.pack(order + code, number) + data
    return bytes([0, not big, 0, 0]) + body


def ros1(*values):
    body = b""
    for value in values:
        data = value.encode() if isinstance(value, str) else value if isinstance(value, bytes) else b""
        code, number = value if isinstance(value, tuple) else ("I", len(data))
        body += struct.pack("<" + code, number) + data
    return body


def camera(packets, name=CAMERA, fps=30, stamps="decode", numbered=False):
    """Foxglove `CompressedVideo` from `(display number, bytes)`. `stamps` says which order log times follow."""
    messages = []
    for place, (number, data) in enumerate(packets):
        time = time_of(place if stamps == "decode" else number, fps)
        messages.append((time, compressed_video(data, time), place + 1 if numbered else 0))
    return Topic(name, messages, "foxglove.CompressedVideo", "protobuf", schema_encoding="protobuf")


def video_topic(timed, name=CAMERA):
    """From `(log_time, bytes)` or `(log_time, bytes, sequence)`."""
    messages = [(time, compressed_video(data, time), *rest) for time, data, *rest in timed]
    return Topic(name, messages, "foxglove.CompressedVideo", "protobuf", schema_encoding="protobuf")


def oracle_messages(*paths):
    """`(topic, log_time, publish_time, sequence, data)` in log-time order, with ties in file order."""
    found = []
    for path in paths:
        with open(path, "rb") as stream:
            for _, channel, message in NonSeekingReader(stream).iter_messages(log_time_order=False):
                found.append((channel.topic, message.log_time, message.publish_time, message.sequence, message.data))
    return sorted(found, key=lambda message: message[1])


def message_tuples(df):
    columns = df.select("topic", "log_time", "publish_time", "sequence", "data").to_pydict()
    return list(zip(*columns.values(), strict=True))


def frames_by_time(rows, topic=CAMERA):
    """From window rows that do not overlap. A time that comes twice is an error."""
    pairs = [
        (int(time), frame)
        for row in rows
        for time, frame in zip(row[f"frame_times:{topic}"], row[f"frames:{topic}"], strict=True)
    ]
    assert [time for time, _ in pairs] == sorted({time for time, _ in pairs})
    return dict(pairs)


def chunks_of(path):
    with open(path, "rb") as stream:
        return make_reader(stream).get_summary().chunk_indexes


def damage(path, time):
    """Spoils every chunk that holds this log time."""
    data = bytearray(Path(path).read_bytes())
    with open(path, "rb") as stream:
        for chunk in make_reader(stream).get_summary().chunk_indexes:
            if chunk.message_start_time <= time <= chunk.message_end_time:
                data[chunk.chunk_start_offset + chunk.chunk_length - 5] ^= 255
    Path(path).write_bytes(data)
    return path
