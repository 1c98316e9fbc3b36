"""Bytes: listing and byte ranges, local or remote."""

from daft_mcap.storage.base import Buffer, File, FileChangedError, Folder, MissingFileError, UnavailableError
from daft_mcap.storage.locations import list_files, open_file, open_folder
from daft_mcap.storage.options import StorageOptions

__all__ = [
    "Buffer",
    "File",
    "FileChangedError",
    "Folder",
    "MissingFileError",
    "StorageOptions",
    "UnavailableError",
    "list_files",
    "open_file",
    "open_folder",
]
