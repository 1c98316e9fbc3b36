"""Tells which files of a folder are the splits of one rosbag2 bag."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from daft_mcap.container.settings import DamageError, Settings
from daft_mcap.container.splits import MCAP, Split, split_number, split_path
from daft_mcap.container.summary import read_index
from daft_mcap.container.unpacked import unpacked
from daft_mcap.errors import McapError, SilentWarner
from daft_mcap.storage import File, UnavailableError, UnreadableFile

METADATA = "metadata.yaml"
_BAG_KEY = "rosbag2_bagfile_information"
_MOST_METADATA_BYTES = 64 << 20
_IS_MCAP = re.compile(rf"{MCAP}$", re.IGNORECASE)
_QOS_KEY = "offered_qos_profiles"
_SPLIT_GAP_NS = 10**9


def is_mcap(name: str) -> bool:
    # macOS leaves a "._name" beside each file that it copies to a foreign disk.
    return bool(_IS_MCAP.search(name)) and not name.startswith("._")


def forms_of(name: str) -> tuple[str, str]:
    """Playing a compressed bag leaves its unpacked files beside it, and so does a recorder that dies compressing."""
    plain = name.removesuffix(".zstd")
    return plain, plain + ".zstd"


def read_metadata(metadata: File) -> bytes | None:
    """None where the file is some other program's."""
    text = bytes(metadata.read(0, _MOST_METADATA_BYTES))
    return text if _BAG_KEY.encode() in text else None


def listed_splits(text: bytes, metadata: File, members: Mapping[str, File], settings: Settings) -> list[File]:
    """The files that a bag's metadata lists, in the order of recording. A missing one is an `UnreadableFile`."""
    import yaml

    try:
        listed = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))[_BAG_KEY]["relative_file_paths"]
        # Up to version 3 each path begins with the bag's folder, and some writers store absolute ones.
        names = [name.replace("\\", "/").rpartition("/")[2] for name in listed]
    except (yaml.YAMLError, LookupError, TypeError, AttributeError):
        damage = DamageError("it does not list the bag's files; `ros2 bag reindex` writes it anew.", path=metadata.path)
        settings.skip_or_raise(metadata.path, "metadata", damage, "Every MCAP file beside it counts as a split")
        names = sorted(filter(is_mcap, members))
    splits = []
    for forms, name in {forms_of(name): name for name in names}.items():
        path = metadata.path[: len(split_path(metadata.path)[0]) + 1] + name
        missing = UnreadableFile(path, DamageError(f"{METADATA} lists {name}, which is missing.", path=path))
        splits.append(next((members[form] for form in forms if form in members), missing))
    return sorted(splits, key=split_number)


def recorded_as_one(run: Sequence[Split], settings: Settings) -> bool:
    """Whether files that are named as a bag's splits are one, where no metadata says so.

    People name separate episodes in the same way. So rosbag2 must have written the first, and the second must begin
    as the first ends.
    """
    settings = replace(settings, skip_errors=True, warner=SilentWarner())
    try:
        first = read_index(unpacked(run[0].file, settings.limits), settings)
        if not first.chunks or not all(_QOS_KEY in dict(channel.metadata) for channel in first.channels.values()):
            return False
        second = read_index(unpacked(run[1].file, settings.limits), settings)
    except UnavailableError:
        raise
    except McapError:
        return False
    start, last = min(chunk.start for chunk in first.chunks), max(chunk.last for chunk in first.chunks)
    following = min((chunk.start for chunk in second.chunks), default=start)
    interval = (last - start) // max(sum((first.counts or {}).values()) - 1, 1) if first.counts else 0
    return -min(_SPLIT_GAP_NS, (last - start) // 2) <= following - last <= _SPLIT_GAP_NS + interval
