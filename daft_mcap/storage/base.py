"""What every store offers. Failures are `McapError`s that name the path."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import ClassVar

from daft_mcap.errors import McapError

Buffer = bytes | memoryview


class LocationError(McapError, ValueError):
    """A path or URL is malformed."""


class MissingFileError(McapError, FileNotFoundError):
    """There is nothing at the path."""


class UnavailableError(McapError):
    """The store refused or failed the request. That says nothing about the file itself."""


class OutageError(UnavailableError):
    """The store gave no answer, however often it was asked."""


class FileChangedError(McapError):
    """The file is no longer the version that was first seen."""

    @classmethod
    def of(cls, path: str) -> FileChangedError:
        return cls("the file changed while it was being read. Run again once it is final.", path=path)


STORAGE_ERRORS = (MissingFileError, UnavailableError, FileChangedError)
"""None of them says anything of what a file holds."""


class File(ABC):
    """One version of one file. It holds no open handle, so it can be pickled, forked and shared by threads.

    The version is pinned by the first look at the file. A read after the file was replaced is an error.
    """

    remote: ClassVar[bool]
    path: str
    """Absolute, and free of secrets: fit for rows and messages."""

    @property
    def real_path(self) -> str:
        """The same by whichever symbolic links the file was reached."""
        return self.path

    @property
    def name(self) -> str:
        """Within its folder."""
        return self.path.rpartition(os.sep)[2]

    def beside(self, name: str) -> File:
        """The file of this name in its folder, which need not exist. Costs no I/O."""
        return UnreadableFile(name, MissingFileError("no such file.", path=name))

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def version(self) -> str:
        """Changes when the content does."""

    @property
    def origin(self) -> str | None:
        """The server behind `path`. None where nothing may be kept of the file from one run to the next."""
        return None

    @property
    def validator(self) -> str | None:
        """Stricter than `version`: it differs after any later change. None where that cannot be promised."""
        return None

    @abstractmethod
    def read(self, offset: int, length: int) -> Buffer:
        """The bytes of a range; fewer only where the file ends."""

    def tail(self, length: int) -> Buffer:
        """The last bytes. On a remote store, this one request also learns `size` and `version`."""
        return self.read(max(0, self.size - length), length)

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> Generator[Buffer, None, None]:
        """Each `(offset, length)` in turn. Remote stores join neighbours and fetch ahead, within a memory budget."""
        for offset, length in ranges:
            yield self.read(offset, length)


class UnreadableFile(File):
    """What a listing met and could not look into. Any use raises the error, so a reader's `on_error` decides."""

    remote = False

    def __init__(self, path: str, error: McapError) -> None:
        self.path, self.error = path, error

    @property
    def size(self) -> int:
        raise self.error

    @property
    def version(self) -> str:
        raise self.error

    def read(self, offset: int, length: int) -> Buffer:
        raise self.error


class Folder(ABC):
    """A place to keep named files, such as a job's output. Names are relative and use `/`. Picklable."""

    remote: ClassVar[bool]
    path: str

    @abstractmethod
    def file(self, name: str) -> File:
        """Costs no I/O; the file need not exist."""

    @abstractmethod
    def get(self, name: str) -> bytes | None:
        """The whole file, or None where there is none."""

    @abstractmethod
    def put(self, name: str, parts: Buffer | Iterable[Buffer]) -> None:
        """Writes a file that appears whole or not at all, replacing any of that name."""

    @abstractmethod
    def put_new(self, name: str, data: Buffer) -> bool:
        """As `put`, but only where the name is free. Of two racing writers, one gets True."""

    @abstractmethod
    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        """The name and size of every file below the sub-folder `prefix`, in no set order."""

    @abstractmethod
    def delete(self, names: Iterable[str]) -> None:
        """Removes those that exist."""

    def sweep(self, prefix: str = "", *, deep: bool) -> None:  # noqa: B027
        """Removes what killed writers left in a sub-folder or, with `deep`, below it. None may be writing."""
