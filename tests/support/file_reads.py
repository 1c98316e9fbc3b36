"""Notes the reads of local recordings."""

import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from daft_mcap.storage.local import LocalFile


@contextmanager
def noted_reads(before=lambda path: None):
    """Yields the bytes read, by the file's name. `before` is called ahead of each read."""
    read, noted = LocalFile.read, Counter()

    def noting(file, offset, length):
        before(file.path)
        noted[Path(file.path).name] += len(data := read(file, offset, length))
        return data

    with mock.patch.object(LocalFile, "read", noting):
        yield noted


def settle():
    """The plan cache keeps nothing of a file that has only just been written."""
    time.sleep(0.06)
