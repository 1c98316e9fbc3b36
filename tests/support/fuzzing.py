"""Mutates recordings and reads them. The only outcomes allowed are rows and `McapError`.

For a long run under a cap on memory and time: `python -m tests.support.fuzzing SECONDS [FIRST_SEED]`.
"""

import faulthandler
import itertools
import os
import random
import resource
import struct
import sys
import tempfile
import time
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import zstandard

import daft_mcap as dm
from daft_mcap.container import Settings, locate
from daft_mcap.curate.examine import examine
from tests.support.cameras import ffmpeg_packet, foxglove, ros_compressed, ros_image, topic_of
from tests.support.pictures import CODECS, numbered, still
from tests.support.recordings import Topic, blobs, camera, write
from tests.support.transports import bars, compressed, rvl, theora, zstd

EDGES = [0, 1, 127, 128, 255, 2**15, 2**16 - 1, 2**31, 2**32 - 1, 2**40, 2**63 - 2, 2**63, 2**64 - 1]


def mutate(data, chance, within=None):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, how = chance.randrange(min(len(data), within or len(data)) or 1), chance.random()
        if how < 0.45 and data:
            data[at] ^= 1 << chance.randrange(8)
        elif how < 0.6:
            data[at : at + 1] = chance.randbytes(1)
        elif how < 0.88:
            number = struct.pack("<Q", chance.choice(EDGES))[: chance.choice([1, 2, 4, 8])]
            data[at : at + len(number)] = number
        elif how < 0.94:
            del data[at : at + chance.choice([1, 4, 1 << 20])]
        else:
            data[at:at] = data[chance.randrange(len(data) or 1) :][:16]
    return bytes(data)


def _container(path, chance):
    options = chance.choice(
        [{}, {"compression": "NONE"}, {"compression": "LZ4"}, {"use_chunking": False}, {"repeat_channels": False}]
    )
    extras = {"metadata": [("m", {"k": "v"})], "attachments": [("a", "text/plain", 1, b"data")]}
    topics = blobs("/a", 12, size=4), blobs("/b", 3, size=0), camera(numbered("vp9", 3))
    write(path, *topics, chunk_size=300, enable_crcs=False, **extras, **options)
    path.write_bytes(mutate(path.read_bytes(), chance))


@cache
def _camera_messages():
    jpeg, depth = numbered("jpeg", 1)[0][1], still(np.arange(24, dtype=np.uint16).reshape(4, 6), "png")
    raw = {"width": 6, "height": 4, "step": 12, "data": bytes(range(96))}
    found = []
    for encoding in ("protobuf", "cdr", "ros1", "flatbuffer", "json"):
        found.append((encoding, foxglove("CompressedImage", encoding, data=jpeg, format="bayer_rggb8; jpeg")))
        found += [
            (encoding, foxglove("RawImage", encoding, encoding=name, **raw))
            for name in ("nv12", "yuyv", "bayer_rggb16")
        ]
    for encoding in ("cdr", "ros1"):
        found.append((encoding, ros_compressed(encoding, bytes(12) + depth, "32FC1; compressedDepth")))
        found.append((encoding, ros_image(encoding, raw["data"], "16UC1", 4, 6, 12)))
        found.append((encoding, ffmpeg_packet(encoding, numbered("h264", 1)[0][1], "h264")))
    return found


def _payload(path, chance):
    encoding, (schema, payload) = chance.choice(_camera_messages())
    write(path, topic_of(encoding, [(schema, mutate(payload, chance, chance.choice([60, 250]))) for _ in range(4)]))


@cache
def _transported():
    """Each is a run of messages."""
    depth, colour = np.arange(48, dtype=np.uint16).reshape(6, 8) % 5 * 999, bars(8, 16)
    messages = [
        ros_compressed("cdr", bytes(12) + rvl(depth), "32FC1; compressedDepth rvl"),
        zstd("16UC1", depth),
        zstd("rgb8", colour, zstandard.compress),
        compressed("16UC1", depth, "tiff"),
        compressed("rgb8", colour, "tiff"),
        compressed("16UC3", colour.astype(np.uint16), "png"),
        ros_image("cdr", colour.tobytes(), "nv24", 8, 12, 12),
        ros_image("cdr", colour.tobytes(), "16SC2", 8, 10, 40),
        *(ros_compressed("cdr", still(colour, codec), codec) for codec in ("avif", "bmp")),
    ]
    videos = [
        [ffmpeg_packet("cdr", data, name, number) for number, data in numbered(codec, 4)]
        for codec, name in [("vp8", "vp8;yuv420p;mono8;bayer_rggb8"), ("h264", "h264;gray12le;mono16;mono16")]
    ]
    return [*([message] * 3 for message in messages), *videos, theora()[:8]]


def _transport(path, chance):
    messages = list(chance.choice(_transported()))
    for at in {chance.choice([0, chance.randrange(len(messages))]) for _ in range(2)}:
        messages[at] = messages[at][0], mutate(messages[at][1], chance, chance.choice([90, None]))
    write(path, topic_of("cdr", messages))


def _bitstream(path, chance):
    codec = chance.choice(CODECS)
    shape = chance.choice([(0, ""), (2, ""), (2, "open-gop=1")]) if codec.startswith("h") else (0, "")
    packets = list(numbered(codec, 14 if codec not in ("jpeg", "png") else 3, 7, *shape))
    for at in {chance.choice([0, chance.randrange(len(packets))]) for _ in range(2)}:
        packets[at] = at, mutate(packets[at][1], chance, chance.choice([12, 48, 200]))
    topic = camera(packets, numbered=chance.random() < 0.5)
    write(path, Topic(topic.name, topic.messages, topic.schema, topic.encoding))


TARGETS = {"container": _container, "payload": _payload, "transport": _transport, "bitstream": _bitstream}


def attempt(folder, target, seed):
    """Returns "rows" or "McapError"."""
    chance, path = random.Random(seed), Path(folder, f"{target}-{seed}.mcap")
    TARGETS[target](path, chance)
    video = dm.VideoOptions(fps=chance.choice([None, 10]), resize=chance.choice([None, (9, 7)]))
    window, on_error = chance.choice([None, dm.WindowSpec(0.1)]), chance.choice(["raise", "skip"])
    try:
        with warnings.catch_warnings(action="error"):
            warnings.simplefilter("ignore", dm.McapWarning)
            if seed % 4 == 0:
                examine(locate(str(path), Settings())[0], Settings(), True, int)
            for _ in dm.iter_windows(path, None, window, video, on_error=on_error):
                pass
        return "rows"
    except dm.McapError:
        return "McapError"
    finally:
        path.unlink()


if __name__ == "__main__":
    os.environ["SVT_LOG"] = "0"
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    outcomes, stop = Counter(), time.monotonic() + float(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        for seed in itertools.takewhile(lambda _: time.monotonic() < stop, itertools.count(int([*sys.argv, 0][2]))):
            for target in TARGETS:
                faulthandler.dump_traceback_later(20, exit=True)
                try:
                    outcomes[target, attempt(folder, target, seed)] += 1
                except Exception as error:
                    outcomes[target, "FAULT"] += 1
                    print(target, seed, repr(error)[:200], flush=True)
    print(dict(outcomes), f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")
    sys.exit(any(outcome == "FAULT" for _, outcome in outcomes))
