"""Keeps what a caller learned of a recording, for as long as the plan cache would keep the recording's own plan."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from daft_mcap.container import plan_format, plan_store
from daft_mcap.container.plan_cache import file_keys
from daft_mcap.container.recording import Recording


def load_facts(pairs: Sequence[tuple[Recording, str]]) -> list[bytes | None]:
    """For each recording and name, what `save_facts` was given, if no split or sidecar has changed since.

    The name must cover all else that the bytes depend on, but for the package's code, which the stamp covers.
    """
    keys = [_key(recording, name) for recording, name in pairs]
    found = plan_store.get_many({key for key in keys if key})
    return [found.get(key) for key in keys]


def save_facts(items: Iterable[tuple[Recording, str, bytes]]) -> None:
    """Keeps nothing of a recording without a `stamp`."""
    plan_store.put_many({key: data for recording, name, data in items if (key := _key(recording, name))})


def export_plans(recordings: Sequence[Recording], facts: Iterable[tuple[Recording, str]] = ()) -> dict[bytes, bytes]:
    """The stored plans and facts, for `plan_store.put_many` on another machine. They hold no path and no secret."""
    parts = [part for recording in recordings for part in recording.parts]
    keys = file_keys([part.index.file for part in parts], recordings[0].settings).values() if parts else ()
    entries = plan_store.get_many({*keys, *(key for pair in facts if (key := _key(*pair)))})
    for channels in {id(part.index.channels): part.index.channels for part in parts}.values():
        entries |= plan_format.encode_channels(tuple(channels.values()))[1]
    return entries


def _key(recording: Recording, name: str) -> bytes:
    if not recording.stamp:
        return b""
    settings = recording.settings
    scope = f"{settings.skip_errors} {settings.limits.max_picture_pixels} {settings.limits.max_schema_depth}"
    return plan_format.key_of(recording.stamp + f"{scope}\0{recording.path}\0{name}".encode(errors="surrogateescape"))
