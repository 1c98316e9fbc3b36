"""Tells which files of a folder are the splits of one rosbag2 bag."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from daft_mcap.container import plan_store
from daft_mcap.container.plan_cache import PlanCache, file_keys, stamp_of
from daft_mcap.container.plan_format import key_of
from daft_mcap.container.settings import DamageError, Settings
from daft_mcap.container.splits import MCAP, Split, split_number, split_path
from daft_mcap.errors import McapError, SilentWarner
from daft_mcap.storage import File, UnavailableError, UnreadableFile
from daft_mcap.storage.base import MissingFileError, OutageError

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


class BagMetadata(NamedTuple):
    names: list[str] | None
    """Of the files that it lists. None where it is damaged."""


def read_metadata(metadata: File) -> BagMetadata | None:
    """None where the file is some other program's."""
    text = bytes(metadata.read(0, _MOST_METADATA_BYTES))
    if _BAG_KEY.encode() not in text:
        return None
    import yaml

    try:
        listed = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))[_BAG_KEY]["relative_file_paths"]
        # Up to version 3 each path begins with the bag's folder, and some writers store absolute ones.
        return BagMetadata([name.replace("\\", "/").rpartition("/")[2] for name in listed])
    except (yaml.YAMLError, LookupError, TypeError, AttributeError):
        return BagMetadata(None)


def is_absent(metadata: File, error: McapError) -> bool:
    """To a key that may not list, or a URL with no signature, a store refuses what is not there."""
    return isinstance(error, MissingFileError) or (metadata.remote and not isinstance(error, OutageError))


class KnownBags:
    """`read_metadata` through the plan cache, for files that are looked up together. Threads may share it."""

    def __init__(self, files: Sequence[File], settings: Settings) -> None:
        keys = file_keys(files, settings)
        self._keys = {path: key_of(key + b"bag") for path, key in keys.items()}
        self._stored, self._learned = plan_store.get_many(self._keys.values()), dict[bytes, bytes]()

    def read(self, file: File) -> BagMetadata | None:
        if not (key := self._keys.get(file.path)) or not (stamp := stamp_of(key, file)):
            return read_metadata(file)
        if (data := self._stored.get(key, b"")).startswith(stamp):
            kept = json.loads(data.removeprefix(stamp))
            return None if kept is None else BagMetadata(*kept)
        self._learned[key] = stamp + json.dumps(found := read_metadata(file)).encode()
        return found

    def save(self) -> None:
        plan_store.put_many(self._learned)


def listed_splits(bag: BagMetadata, metadata: File, members: Mapping[str, File], settings: Settings) -> list[File]:
    """The files that a bag's metadata lists, in the order of recording. A missing one is an `UnreadableFile`."""
    if (names := bag.names) is None:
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
    known = PlanCache([split.file for split in run[:2]], settings)
    try:
        first = known.plan(run[0].file)
        channels, counts = first.summary.channels.values(), first.summary.counts
        if not len(first.chunks) or not all(_QOS_KEY in dict(channel.metadata) for channel in channels):
            return False
        second = known.plan(run[1].file)
    except UnavailableError:
        raise
    except McapError:
        return False
    finally:
        known.save()
    start, last = first.span[0], first.span[1] - 1
    following = second.span[0] if len(second.chunks) else start
    interval = (last - start) // max(sum(counts.values()) - 1, 1) if counts else 0
    return -min(_SPLIT_GAP_NS, (last - start) // 2) <= following - last <= _SPLIT_GAP_NS + interval
