"""The local file system."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from uuid import uuid4

from daft_mcap.errors import McapError
from daft_mcap.storage.base import Buffer, File, FileChangedError, Folder, MissingFileError

_PARTIAL = ".partial"


@contextmanager
def _named(path: str, doing: str) -> Iterator[None]:
    try:
        yield
    except McapError:
        raise
    except FileNotFoundError as error:
        raise MissingFileError("no such file or folder. Check the path.", path=path) from error
    except OSError as error:
        raise McapError(f"cannot {doing}: {error.strerror}. Fix that and run again.", path=path) from error


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class LocalFile(File):
    remote = False

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)

    @cached_property
    def _pinned(self) -> tuple[int, int]:
        with _named(self.path, "read it"):
            return _identity(os.stat(self.path))

    @property
    def size(self) -> int:
        return self._pinned[0]

    @property
    def version(self) -> str:
        return "{}-{}".format(*self._pinned)

    def read(self, offset: int, length: int) -> Buffer:
        length = min(length, self.size - offset)
        if length <= 0:
            return b""
        with _named(self.path, "read it"), open(self.path, "rb") as stream:
            stream.seek(offset)
            data = stream.read(length)
            if _identity(os.fstat(stream.fileno())) != self._pinned:
                raise FileChangedError.of(self.path)
        return data


class LocalFolder(Folder):
    remote = False

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)

    def file(self, name: str) -> File:
        return LocalFile(os.path.join(self.path, name))

    def get(self, name: str) -> bytes | None:
        path = os.path.join(self.path, name)
        with _named(path, "read it"), suppress(FileNotFoundError), open(path, "rb") as stream:
            return stream.read()
        return None

    def put(self, name: str, parts: Buffer | Iterable[Buffer]) -> None:
        with self._written(name, parts) as (partial, path):
            os.replace(partial, path)

    def put_new(self, name: str, data: Buffer) -> bool:
        with self._written(name, data) as (partial, path), suppress(FileExistsError):
            os.link(partial, path)
            return True
        return False

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        for path in _walk(os.path.join(self.path, prefix)):
            if not path.endswith(_PARTIAL):
                with suppress(FileNotFoundError):
                    yield os.path.relpath(path, self.path).replace(os.sep, "/"), os.path.getsize(path)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            path = os.path.join(self.path, name)
            with _named(path, "delete it"), suppress(FileNotFoundError):
                os.unlink(path)

    def sweep(self, prefix: str = "", *, deep: bool) -> None:
        leftovers = Path(self.path, prefix).glob(f"{'**/' * deep}.*{_PARTIAL}")
        self.delete([str(path.relative_to(self.path)) for path in leftovers])

    @contextmanager
    def _written(self, name: str, parts: Buffer | Iterable[Buffer]) -> Iterator[tuple[str, str]]:
        path = os.path.join(self.path, name)
        partial = os.path.join(os.path.dirname(path), f".{uuid4().hex}{_PARTIAL}")
        try:
            with _named(path, "write it"):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(partial, "wb") as stream:
                    stream.writelines([parts] if isinstance(parts, bytes | memoryview) else parts)
                    stream.flush()
                    os.fsync(stream.fileno())
                yield partial, path
        finally:
            with suppress(OSError):
                os.unlink(partial)


def _walk(folder: str) -> Iterator[str]:
    for parent, _, names in os.walk(folder):
        for name in names:
            yield os.path.join(parent, name)


def list_local(location: str) -> list[File] | None:
    if os.path.isdir(location):
        matches = [location]
    elif glob.has_magic(location) and not os.path.exists(location):
        matches = glob.glob(location, recursive=True)
    else:
        return None
    paths = {path for match in matches for path in (_walk(match) if os.path.isdir(match) else [match])}
    return [LocalFile(path) for path in sorted(paths)]
