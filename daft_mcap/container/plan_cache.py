"""Gives files' plans: those of an earlier run where the file is the same, and otherwise from the file."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress

from daft_mcap.container import plan_format, plan_store
from daft_mcap.container.file_plan import FilePlan
from daft_mcap.container.plan_format import channels_key_in, key_of
from daft_mcap.container.rebuild import warn_of_cut
from daft_mcap.container.records import Channel
from daft_mcap.container.settings import Settings
from daft_mcap.container.summary import read_index
from daft_mcap.container.unpacked import unpacked
from daft_mcap.errors import McapError
from daft_mcap.runtime import cache
from daft_mcap.runtime.release import RELEASE
from daft_mcap.storage import File
from daft_mcap.storage.listing import pin_versions
from daft_mcap.work import count


class PlanCache:
    """For a batch of files, which are looked up together. Threads may share it. `save` keeps what was learned."""

    def __init__(self, files: Collection[File], settings: Settings) -> None:
        self._settings = settings
        self._keys = file_keys(files, settings)
        self._stored = plan_store.get_many(self._keys.values())
        self._channels = _channels_by_key({channels_key_in(data) for data in self._stored.values()})
        self._learned: dict[bytes, FilePlan] = {}
        pin_versions(file for file in files if file.remote and self.has(file))

    def has(self, file: File) -> bool:
        """Whether it has a plan of some version of the file."""
        return self._keys.get(file.path) in self._stored

    def plan(self, file: File) -> FilePlan:
        """Raises, and warns, as reading the file's summary does."""
        settings, key = self._settings, self._keys.get(file.path)
        content, data = unpacked(file, settings.limits), self._stored.get(key or b"")
        # A local file is stamped before it is read. Reads of a remote one learn its version, and hold it to that.
        stamp = stamp_of(key, file) if key and (data or not file.remote) else b""
        if data and stamp == plan_format.stamp_in(data) and channels_key_in(data) in self._channels:
            plan = plan_format.decode_plan(data, content, self._channels[channels_key_in(data)])
            if plan.summary.cut_at is not None:
                warn_of_cut(content, plan.summary.cut_at, plan.span[1] - 1 if len(plan.chunks) else None, settings)
            return plan
        plan = FilePlan.of(read_index(content, settings))
        count("summaries")
        # What is passed over depends on `on_error`, and must be reported again.
        if not key or plan.summary.damaged or plan.summary.skipped:
            return plan
        if stamp := stamp_of(key, file) if file.remote else stamp:
            plan = self._learned[key] = FilePlan(*plan[:-1], stamp)
        return plan

    def save(self) -> None:
        plan_store.put_many(_plan_entries(self._learned))
        self._learned = {}


def file_keys(files: Collection[File], settings: Settings) -> dict[str, bytes]:
    """By path. A key is a hash, so the store holds no path or URL. Files that may not be kept have none."""
    if not files or plan_store.plan_folder() is None:
        return {}
    limits, keys = settings.limits, {}
    scope = f"{RELEASE} {limits.max_record_bytes} {limits.max_chunk_bytes} {limits.max_summary_bytes}"
    for file in files:
        try:
            origin = file.origin
        except McapError:
            break  # The store cannot be reached, as opening will say.
        if origin is not None:
            keys[file.path] = key_of(f"{scope}\0{origin}\0{file.path}".encode(errors="surrogateescape"))
    return keys


def kept_paths(files: Collection[File], settings: Settings) -> set[str]:
    """Of the files that have a plan of some version."""
    keys = file_keys(files, settings)
    kept = plan_store.keys_among(keys.values())
    return {path for path, key in keys.items() if key in kept}


def _plan_entries(plans: Mapping[bytes, FilePlan]) -> dict[bytes, bytes]:
    """What to store for plans, by their files' keys. The channels come last, so that they are dropped last."""
    entries, shared = {}, dict[bytes, bytes]()
    keys: dict[int, bytes] = {}
    for key, plan in plans.items():
        if id(channels := plan.summary.channels) not in keys:
            keys[id(channels)], own = plan_format.encode_channels(tuple(channels.values()))
            shared |= own
        entries[key] = plan_format.encode_plan(plan, keys[id(channels)])
    return entries | shared


def stamp_of(key: bytes, file: File) -> bytes:
    """Stands for this version of the file with this key. Empty where nothing may be kept of it."""
    validator = file.validator
    return b"" if validator is None else key_of(key + validator.encode(errors="surrogateescape"))


def _channels_by_key(keys: Collection[bytes]) -> dict[bytes, Mapping[int, Channel]]:
    kept = cache("recordings")
    found = {key: channels for key in keys if (channels := kept.get(key)) is not None}
    lists = plan_store.get_many([key for key in keys if key not in found])
    schemas = plan_store.get_many({key for listed in lists.values() for key in plan_format.schema_keys_in(listed)})
    for key, listed in lists.items():
        with suppress(KeyError):
            found[key] = kept.put(key, plan_format.decode_channels(listed, schemas), len(listed))
    return found
