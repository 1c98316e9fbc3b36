"""From a path or URL, as users type it, to the store that serves it."""

from __future__ import annotations

import os
from urllib.parse import unquote, urlparse

from daft_mcap.storage.base import File, Folder
from daft_mcap.storage.local import LocalFile, LocalFolder, list_local
from daft_mcap.storage.options import StorageOptions


def _local_path(location: str) -> str:
    return unquote(urlparse(location).path) if location.startswith("file://") else os.path.expanduser(location)


def open_file(location: str, options: StorageOptions) -> File:
    """Costs no I/O."""
    return LocalFile(_local_path(location))


def open_folder(location: str, options: StorageOptions) -> Folder:
    """Costs no I/O."""
    return LocalFolder(_local_path(location))


def list_files(location: str, options: StorageOptions) -> list[File] | None:
    """Every file below a folder or matching a glob, sorted by path. None where `location` names one file."""
    return list_local(_local_path(location))
