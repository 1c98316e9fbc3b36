"""How many threads and how much memory a process uses, and who gets what share of it."""

from __future__ import annotations

import os
from multiprocessing import parent_process

from daft_mcap.runtime.process import per_process

_MIB = 1 << 20
_LEAST_MEMORY = 16 * _MIB

_BYTES = {
    "buffers": 256 * _MIB,  # Pixels, points and large chunks between uses.
    "prefetch": 256 * _MIB,  # Byte ranges that are fetched or on their way, and not yet asked for.
    "local_chunks": 64 * _MIB,  # The chunks at the edges of tasks, which neighbouring tasks share.
    "remote_chunks": 128 * _MIB,
    "cadences": 32 * _MIB,
    "rare_messages": 16 * _MIB,  # All of a recording's texts on a topic.
    "sample_pages": 64 * _MIB,
    "mp4_indexes": 256 * _MIB,
    "parquet_footers": 128 * _MIB,
    "parquet_row_groups": 256 * _MIB,
}
# Caches of small things, which count entries. They grow and shrink with the rest.
_ENTRIES = {
    "recordings": 4_000_000,  # Chunk indexes of recordings that a worker has opened again.
    "camera_recordings": 2_000_000,  # The same, for `decode_frame` and `decode_clip`.
    "chunk_spans": 100_000,  # When chunks that overlap many others really have messages.
    "tail_sizes": 256,
    "stream_properties": 65_536,
    "frame_phases": 100_000,
    "empty_spans": 200_000,  # Where a key was looked for in vain.
    "static_transforms": 100_000,
    "packed_values": 16 * _MIB,  # Bytes of the episodes and labels that a dataset's process has unpacked.
}
DEFAULT_MEMORY = sum(_BYTES.values())


@per_process
def cores() -> int:
    """The threads that compute: `DAFT_MCAP_THREADS`, or the smaller of the affinity and the container's CPU quota."""
    if not (text := os.environ.get("DAFT_MCAP_THREADS", "").strip()):
        import loky

        return int(loky.cpu_count())
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"DAFT_MCAP_THREADS must be a whole number of at least 1, not {text!r}.")
    return int(text)


@per_process
def memory() -> int:
    """The bytes that caches and pools may keep in all: `DAFT_MCAP_MEMORY`."""
    if not (text := os.environ.get("DAFT_MCAP_MEMORY", "").strip()):
        return DEFAULT_MEMORY
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        size = int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        size = 0
    if size < _LEAST_MEMORY:
        raise ValueError(f"DAFT_MCAP_MEMORY must be a size of at least 16MiB, such as 512MiB or 2GB, not {text!r}.")
    return size


def is_worker() -> bool:
    """Whether this process is one of several that already fill the cores, such as a DataLoader's worker."""
    return parent_process() is not None


@per_process
def budget(name: str) -> int:
    """What the cache or pool of that name may hold."""
    shares = {own: max(share * memory() // DEFAULT_MEMORY, 1) for own, share in (_BYTES | _ENTRIES).items()}
    # About one for each thread that decodes. A worker has one thread, for a few cameras.
    per_thread = 6 if is_worker() else min(max(2 * cores(), 6), 32)
    return {
        **shares,
        # About as many local tasks run as there are cores, and each needs six chunks of its neighbours.
        "local_chunks": min(6 * _MIB * (cores() + 1), shares["local_chunks"]),
        "decoders": per_thread,
        "scalers": max(per_thread, 16),  # A dataset takes each camera's in turn, for every sample.
        "caption_models": 2,
        "caption_state": 64,  # What each server accepts, and how many captions in a row have failed.
        "landmarkers": 1024,  # Never more than the threads that have used one at the same time.
        "bucket_clients": 64,
        "bucket_regions": 4096,
        "web_hosts": 256,
        "redirects": 4096,
        "unpacked_files": 8 << 30,  # Bytes on disk, as are the next.
        "downloads": 4 << 30,
    }[name]
