"""Files and folders on any remote store."""

from __future__ import annotations

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from daft_mcap.errors import McapError
from daft_mcap.storage.base import Buffer, File, FileChangedError, Folder, MissingFileError
from daft_mcap.storage.prefetch import fetch_ahead


class FileVersion(NamedTuple):
    """Tells one version of a file from another."""

    size: int
    tag: str

    @classmethod
    def of(cls, size: int, tag: str) -> FileVersion:
        """Listings and downloads quote the same ETag in different ways."""
        return cls(size, tag.removeprefix("W/").strip('"'))


class Listing(NamedTuple):
    files: dict[str, FileVersion]
    folders: list[str]


class Store(ABC):
    """A bucket, a web server or a Hub repository. A small picklable value: connections belong to the process."""

    @abstractmethod
    def path(self, key: str) -> str:
        """The key's URL, free of secrets."""

    @abstractmethod
    def fetch(self, key: str, span: slice, known: FileVersion | None = None) -> tuple[bytes, FileVersion]:
        """`content[span]` and the version it is from. `span` is `[a:b]`, `[-n:]` or `[:]`; `a` is inside the file."""

    def file_name(self, key: str) -> str:
        """Of the key's file, within its folder."""
        return posixpath.basename(key)

    def server(self) -> str | None:
        """The server behind `path`. None where its tags may outlive a change, so that nothing is to be kept."""
        return None

    def beside(self, key: str, name: str) -> tuple[Store, str]:
        """The store and the key of another file in the key's folder."""
        return self, join(posixpath.dirname(key), name)

    def list(self, folder: str, *, deep: bool) -> Listing:
        """The keys in a folder. With `deep`, also those below it, and no folders."""
        raise McapError("a web server's folders cannot be listed. Pass the URLs of the files.", path=self.path(folder))

    def put(self, key: str, parts: Buffer | Iterable[Buffer]) -> None:
        raise self._read_only(key)

    def put_new(self, key: str, data: Buffer) -> bool:
        raise self._read_only(key)

    def delete(self, folder: str, keys: Sequence[str]) -> None:
        raise self._read_only(folder)

    def _read_only(self, key: str) -> McapError:
        return McapError(
            "this store is read-only. Write to a local folder, s3://, gs:// or az://.", path=self.path(key)
        )


def join(folder: str, name: str) -> str:
    return "/".join(part for part in (folder.rstrip("/"), name) if part)


class RemoteFile(File):
    remote = True

    def __init__(self, store: Store, key: str, version: FileVersion | None = None) -> None:
        self.path = store.path(key)
        self._store = store
        self._key = key
        # setdefault pins atomically, with no lock to pickle.
        self._pin = {} if version is None else {"version": version}

    def __repr__(self) -> str:
        return f"RemoteFile({self.path!r})"

    @property
    def name(self) -> str:
        return self._store.file_name(self._key)

    def beside(self, name: str) -> File:
        return RemoteFile(*self._store.beside(self._key, name))

    @property
    def size(self) -> int:
        return self._version().size

    @property
    def version(self) -> str:
        return "{}-{}".format(*self._version())

    @property
    def origin(self) -> str | None:
        return self._store.server()

    @property
    def validator(self) -> str | None:
        tag = self._version().tag
        # A time of last change, in whole seconds, stands in where the store gives no ETag.
        return None if not tag or tag.isdigit() or " " in tag else self.version

    @property
    def unpinned(self) -> tuple[Store, str] | None:
        """Its store and key, until a version is known."""
        return None if self._pin else (self._store, self._key)

    def pin(self, version: FileVersion) -> None:
        """For a version that a listing gave. One that is known already stays."""
        self._pin.setdefault("version", version)

    def read(self, offset: int, length: int) -> Buffer:
        if length <= 0:
            return b""
        if not self._pin:
            # This is how a store answers a range past the end, before any version is known.
            with suppress(FileChangedError):
                return self._fetch(slice(offset, offset + length))
        end = min(offset + length, self.size)
        return self._fetch(slice(offset, end)) if offset < end else b""

    def tail(self, length: int) -> Buffer:
        if self._pin or length <= 0:
            return super().tail(length)
        return self._fetch(slice(-length, None))

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> Generator[Buffer, None, None]:
        return fetch_ahead(self.read, ranges)

    def _version(self) -> FileVersion:
        if not self._pin:
            self._fetch(slice(-1, None))  # Not HEAD, which a URL signed for GET refuses.
        return self._pin["version"]

    def _fetch(self, span: slice) -> bytes:
        data, version = self._store.fetch(self._key, span, self._pin.get("version"))
        if self._pin.setdefault("version", version) != version:
            raise FileChangedError.of(self.path)
        return data


class RemoteFolder(Folder):
    remote = True

    def __init__(self, store: Store, key: str) -> None:
        self._store = store
        self._key = key.rstrip("/")
        self.path = store.path(self._key)

    def __repr__(self) -> str:
        return f"RemoteFolder({self.path!r})"

    def file(self, name: str) -> File:
        return RemoteFile(self._store, join(self._key, name))

    def get(self, name: str) -> bytes | None:
        with suppress(MissingFileError):
            return self._store.fetch(join(self._key, name), slice(None))[0]
        return None

    def put(self, name: str, parts: Buffer | Iterable[Buffer]) -> None:
        self._store.put(join(self._key, name), parts)

    def put_new(self, name: str, data: Buffer) -> bool:
        return self._store.put_new(join(self._key, name), data)

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        for key, version in self._store.list(join(self._key, prefix.strip("/")), deep=True).files.items():
            yield key[len(self._key) :].lstrip("/"), version.size

    def delete(self, names: Iterable[str]) -> None:
        if keys := [join(self._key, name) for name in names]:
            self._store.delete(self._key, keys)
