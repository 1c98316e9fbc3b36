"""What the two conversions share: the files that they put in a folder, an episode at a time."""

from __future__ import annotations

from functools import partial
from typing import IO

from daft_mcap.errors import McapError
from daft_mcap.runtime import cores
from daft_mcap.storage import Folder

_UPLOAD_BYTES = 8 << 20


class UnfitError(McapError):
    """A recording has nothing that fits the dataset. `on_error="skip"` leaves it out."""


def upload(folder: Folder, name: str, file: IO[bytes]) -> None:
    file.seek(0)
    folder.put(name, iter(partial(file.read, _UPLOAD_BYTES), b""))


def copy_file(folder: Folder, name: str, target: str) -> None:
    file = folder.file(name)
    folder.put(target, (file.read(at, _UPLOAD_BYTES) for at in range(0, file.size, _UPLOAD_BYTES)))


def encoder_threads(episodes: int) -> int:
    """Episodes run side by side, a thread each. Where they are too few for that, an encoder takes every core."""
    return 1 if episodes >= cores() else cores()
