"""Bytes: listing and byte ranges, local or remote."""

from daft_mcap.storage.base import (
    Buffer,
    File,
    FileChangedError,
    Folder,
    MissingFileError,
    UnavailableError,
    UnreadableFile,
)
from daft_mcap.storage.listing import list_beside, list_files, list_matches, open_beside
from daft_mcap.storage.locations import open_file, open_folder
from daft_mcap.storage.options import StorageOptions

__all__ = [
    "Buffer",
    "File",
    "FileChangedError",
    "Folder",
    "MissingFileError",
    "StorageOptions",
    "UnavailableError",
    "UnreadableFile",
    "list_beside",
    "list_files",
    "list_matches",
    "open_beside",
    "open_file",
    "open_folder",
]
