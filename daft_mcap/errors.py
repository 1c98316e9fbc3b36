"""What the package tells users when something is wrong."""

from __future__ import annotations

import importlib
import os
import warnings
from collections import OrderedDict
from dataclasses import dataclass, field
from types import ModuleType
from uuid import uuid4


class McapError(Exception):
    """A recording, dataset or output folder cannot be used. The message names it, the cause and the way out.

    Its attribute `path` is the file or folder concerned, or None.
    """

    def __init__(self, message: str, *, path: str | os.PathLike[str] | None = None) -> None:
        self.path = None if path is None else os.fspath(path)
        self.args = (message if path is None else f"{self.path}: {message}",)


def as_raised(error: McapError) -> McapError:
    """Ray wraps a worker's error in one of the same class, whose message is the worker's traceback."""
    while isinstance(inner := getattr(error, "cause", None), McapError):
        error = inner
    return error


def reason_of(error: McapError) -> str:
    """The message without the path that it begins with."""
    error = as_raised(error)
    return str(error) if error.path is None else str(error).removeprefix(f"{error.path}: ")


class McapWarning(UserWarning):
    """Something was left out or looks wrong. Given once per file and cause."""


class MissingExtraError(McapError, ImportError):
    """An optional dependency is not installed."""


_REMEMBERED = 65_536
# A forked child inherits this, so as not to warn again. It has no lock, which the fork could leave held.
_given: OrderedDict[tuple[str, str, str], object] = OrderedDict()


@dataclass(frozen=True)
class Warner:
    """Gives the warnings of one call, once per file and cause in each process. Pickled copies count as the same."""

    call: str = field(default_factory=lambda: uuid4().hex)

    def first(self, path: str, cause: str) -> bool:
        """True only the first time it is asked: for a message that is costly to word."""
        mark = object()
        first = _given.setdefault((self.call, path, cause), mark) is mark
        if len(_given) > _REMEMBERED:
            _given.popitem(last=False)
        return first

    def warn(self, path: str, cause: str, message: str) -> None:
        if self.first(path, cause):
            self.emit(path, message, cause)

    def emit(self, path: str, message: str, cause: str = "") -> None:
        warnings.warn(f"{path}: {message}", McapWarning, stacklevel=3)


@dataclass(frozen=True)
class NotingWarner(Warner):
    """Notes what there was to warn of, and in which files, also where the warning has been given before."""

    causes: set[str] = field(default_factory=set, compare=False)
    paths: set[str] = field(default_factory=set, compare=False)

    def first(self, path: str, cause: str) -> bool:
        self.causes.add(cause)
        self.paths.add(path)
        return super().first(path, cause)


class SilentWarner(Warner):
    """For a look at a file that the user did not ask to read."""

    def first(self, path: str, cause: str) -> bool:
        return False

    def emit(self, path: str, message: str, cause: str = "") -> None:
        pass


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed. In a checkout of daft-mcap, run: pip install '.[{extra}]'"
        ) from error


def format_bytes(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{round(count, 1):g} {unit}"
        count /= 1024
    return f"{round(count, 1):g} TiB"
