"""Writes bags as rosbag2 does."""

import functools

import yaml
import zstandard
from mcap.writer import Writer

from tests.support.pictures import numbered
from tests.support.recordings import CAMERA, T0, camera

FRAMES_PER_SPLIT = 15
"""A keyframe comes every 20, so a split read alone loses its first frames."""


def classic(prefix, counter):
    return f"{prefix}_{counter}.mcap"


def lyrical(prefix, counter):
    """The seconds go down as the counter goes up, and the hour steps back once, as in autumn."""
    return f"{counter}_{prefix}_2026_10_25-{3 if counter < 1 else 2:02d}_{counter:02d}_{59 - counter:02d}.mcap"


@functools.cache
def _stream(splits):
    return camera(numbered("h264", splits * FRAMES_PER_SPLIT, gop=20))


def write_split(path, messages, qos=True):
    with open(path, "wb") as stream:
        writer = Writer(stream, chunk_size=2000)
        writer.start(profile="ros2")
        schema = writer.register_schema("foxglove.CompressedVideo", "protobuf", b"")
        channel = writer.register_channel(CAMERA, "protobuf", schema, {"offered_qos_profiles": ""} if qos else {})
        for time, data, *_ in messages:
            writer.add_message(channel, time, data, time)
        writer.finish()


def write_metadata(folder, names, version=9):
    listed = {"version": version, "storage_identifier": "mcap", "relative_file_paths": list(names)}
    (folder / "metadata.yaml").write_text(yaml.safe_dump({"rosbag2_bagfile_information": listed}))


def write_bag(folder, splits=3, *, name=classic, prefix=None, first=0, metadata=True, start=T0, pause=0, qos=True):
    """The splits' paths. `pause` is the time from one split's last frame to the next one's first, less a period."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / name(prefix or folder.name, first + number) for number in range(splits)]
    for number, path in enumerate(paths):
        share = _stream(splits).messages[number * FRAMES_PER_SPLIT :][:FRAMES_PER_SPLIT]
        write_split(path, [(time - T0 + start + number * pause, data) for time, data, _ in share], qos)
    if metadata:
        write_metadata(folder, [path.name for path in paths])
    return paths


def compress(path):
    packed = path.with_name(path.name + ".zstd")
    packed.write_bytes(zstandard.compress(path.read_bytes()))
    path.unlink()
    return packed
