"""Where temporary files go, and their names, so that they can be removed when the process ends without unwinding."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

TEMPORARY_PREFIX = f"daft-mcap-{os.urandom(6).hex()}-"
_LARGE_FILES = {"/tmp": "/var/tmp"}
"""Where systems that keep a temporary folder in memory want large files instead."""


def folder_for_large_files() -> str:
    """On a disk, where there is such a one."""
    other = _LARGE_FILES.get(usual := tempfile.gettempdir(), usual)
    return other if is_in_memory(usual) and os.access(other, os.W_OK) else usual


def is_in_memory(folder: str) -> bool:
    """A file there counts against the job's memory, whatever free space the folder reports."""
    import psutil

    path, mounts = Path(folder).resolve(), psutil.disk_partitions(all=True)
    kinds = {mount.mountpoint: mount.fstype for mount in mounts if path.is_relative_to(mount.mountpoint)}
    return bool(kinds) and kinds[max(kinds, key=len)] in ("tmpfs", "ramfs")


def remove_temporary_files() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{TEMPORARY_PREFIX}*"):
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
