"""Keeps opened chunks in a temporary file, so that those of a store need be neither held nor fetched again."""

from __future__ import annotations

import io
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from daft_mcap.container.fetch import fetch_chunks
from daft_mcap.container.messages import Messages
from daft_mcap.container.recording import Recording
from daft_mcap.storage.ranges import read_range
from daft_mcap.temporary import folder_for_large_files, is_in_memory

_LEFT_FREE_BYTES = 1 << 30


class ChunkSpill:
    """For one recording, and any threads. The file has no name, and goes when the last reader or track lets go of this.

    A chunk is not kept where the recording is local, or there is no disk with room. It is then fetched again.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._kept: dict[int, tuple[np.ndarray, int, int]] = {}
        self._file: io.FileIO | None = None
        self._lock = threading.Lock()

    def __contains__(self, number: int) -> bool:
        return number in self._kept

    @cached_property
    def _folder(self) -> str | None:
        return None if is_in_memory(folder := folder_for_large_files()) else folder

    def keep(self, number: int, messages: Messages) -> None:
        """`messages` are all of the chunk's."""
        if not self.recording.remote or number in self._kept:
            return
        content = messages.chunks[number]
        with self._lock, suppress(OSError):
            if self._folder is None or shutil.disk_usage(self._folder).free < len(content) + _LEFT_FREE_BYTES:
                return
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
                weakref.finalize(self, self._file.close).atexit = False
            offset = self._file.seek(0, io.SEEK_END)
            if self._file.write(content) == len(content):
                self._kept[number] = messages.rows, offset, len(content)

    def fetch(self, numbers: Sequence[int]) -> Iterator[tuple[int, Messages | None]]:
        """As `fetch_chunks`."""
        others = []
        for number in numbers:
            if self._file is None or number not in self._kept:
                others.append(number)
                continue
            rows, offset, length = self._kept[number]
            with self._lock:
                content = memoryview(read_range(self._file, offset, length))
            yield number, Messages(rows, {number: content})
        yield from fetch_chunks(self.recording, others)
