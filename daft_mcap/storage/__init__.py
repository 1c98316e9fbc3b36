"""Bytes: listing and byte ranges, local or remote."""

# ruff: noqa: F401
from daft_mcap.storage.base import (
    STORAGE_ERRORS,
    Buffer,
    File,
    FileChangedError,
    Folder,
    MissingFileError,
    UnavailableError,
    UnreadableFile,
)
from daft_mcap.storage.file_list import FileList
from daft_mcap.storage.listing import list_beside, list_matches
from daft_mcap.storage.locations import is_url, open_file, open_folder
from daft_mcap.storage.options import StorageOptions
from daft_mcap.storage.ranges import join_ranges, read_joined
